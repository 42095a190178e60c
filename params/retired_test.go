package params

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARetiredNameIsIgnoredEvenUnderStrict(t *testing.T) {
	decls, owners := slices.Clone(table.decls), maps.Clone(table.owners)
	t.Cleanup(func() { table.decls, table.owners = decls, owners })
	sibling := Int("transport_vader_fbox_max", 1, 0, 9, "") // so the program seems to have vader
	Declare(sibling)
	emptyMachine(t)
	logged := captureWarnings(t)
	t.Setenv("GOMCA_CONFIG", tempFile(t, "params.conf", "btl_vader_pull_min = 1M\nbtl_vader_fbox_max = 3"))
	t.Setenv("GOMCA_TRANSPORT_VADER_PULL_MIN", "256k")

	require.NoError(t, load(t).Validate())
	assert.Empty(t, logged.String())
	s := load(t, With("strict", "on"))
	require.NoError(t, s.Validate())
	assert.Equal(t, 3, sibling.Get(s))
	require.Len(t, s.Unused(), 2)
	for _, u := range s.Unused() {
		assert.Contains(t, u.String(), "_vader_pull_min no longer has any effect")
	}
}
