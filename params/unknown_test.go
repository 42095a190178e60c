package params

import (
	"bytes"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func captureWarnings(t *testing.T) *bytes.Buffer {
	var logged bytes.Buffer
	warned.Clear()
	log.SetOutput(&logged) // where slog's default handler writes
	t.Cleanup(func() { log.SetOutput(os.Stderr) })
	return &logged
}

func TestUnusedNamesAreToldApart(t *testing.T) {
	for name, want := range map[string]Unused{
		"pool_demo_lable":          {Nearest: "pool_demo_label"},
		"mpool_demo_lable":         {Nearest: "mpool_demo_label"},
		"gomca_demo_limit":         {Nearest: "demo_limit"},
		"ompi_mca_mpool":           {Nearest: "mpool"},
		"pool_hosts":               {Nearest: "pool_demo_hosts"},
		"stritc":                   {Nearest: "strict"},
		"wholly_different":         {},
		"pml":                      {Kind: ForOpenMPI},
		"mpool_hugepage_page_size": {Kind: ForOpenMPI},
		"rank":                     {Kind: NotLinked},
		"secret":                   {Kind: NotLinked},
		"btl":                      {Kind: NotLinked},
		"transport_sm_eager_limit": {Kind: NotLinked},
		"pool_rdma_rcache_name":    {Kind: NotLinked},
		"comm_anything_whatsoever": {Kind: NotLinked},
		"pool_dmeo_label":          {Nearest: "pool_demo_label"},
		"pool_demo_everything":     {},
	} {
		want.Name, want.Origin = name, Origin{Source: SourceFlag}
		assert.Equal(t, []Unused{want}, load(t, Isolated(), Flag(name, "1"), Flag("demo_limit", "1")).Unused())
	}
}

func TestAnUnknownNameWarnsOnce(t *testing.T) {
	emptyMachine(t)
	logged := captureWarnings(t)
	t.Setenv("GOMCA_CONFIG", tempFile(t, "mca-params.conf", "pml = ob1\nbtl_tcp_if_include = eth0"))
	t.Setenv("GOMCA_RANK", "0")
	t.Setenv("GOMCA_DEMO_LIMT", "1")
	s := load(t)
	assert.Empty(t, logged.String(), "plugins may yet declare it")
	require.NoError(t, s.Validate())
	require.NoError(t, load(t).Validate())
	assert.Contains(t, logged.String(), "GOMCA_DEMO_LIMT: unknown parameter demo_limt; did you mean demo_limit?")
	assert.Equal(t, 1, strings.Count(logged.String(), "\n"))

	err := load(t, With("strict", "on")).Validate()
	require.ErrorContains(t, err, "demo_limt")
	assert.ErrorContains(t, err, "mca-params.conf:1: parameter pml is meant for Open MPI")
	assert.NotContains(t, err.Error(), "GOMCA_RANK")
}

func TestAParameterMayBeDeclaredAfterLoad(t *testing.T) {
	decls, owners := slices.Clone(table.decls), maps.Clone(table.owners)
	t.Cleanup(func() { table.decls, table.owners = decls, owners })
	logged := captureWarnings(t)

	good, bad := load(t, Isolated(), With("late", "3")), load(t, Isolated(), With("late", "30"))
	late := Int("late", 1, 0, 9, "")
	Declare(late)
	require.NoError(t, good.Validate())
	assert.Equal(t, 3, late.Get(good))
	assert.ErrorContains(t, bad.Validate(), "want a whole number, 0 to 9")
	assert.Empty(t, logged.String())
}

func TestAVariableInOpenMPIsStyleGetsItsRightName(t *testing.T) {
	emptyMachine(t)
	logged := captureWarnings(t)
	t.Setenv("GOMCA_MCA_mpool", "demo")
	t.Setenv("GOMCA_MCA_btl", "tcp")
	require.NoError(t, load(t).Validate())
	assert.Contains(t, logged.String(), "GOMCA_MCA_mpool: unknown parameter mca_mpool; did you mean mpool? Its variable is GOMCA_MPOOL")
	assert.Contains(t, logged.String(), "Its variable is GOMCA_BTL")
}
