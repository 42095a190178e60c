package params

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTuneFilesAreRead(t *testing.T) {
	const text = "-x PATH --mca demo_limit 4k\t-mca pool_demo_label 'a # b' # why\npool_demo_pin = 3\n --mca pool_demo_hosts a,b\n"
	s := load(t, Isolated(), File(tempFile(t, "tune", text)))
	assert.Equal(t, 4096, limit.Get(s))
	assert.Equal(t, "a # b", label.Get(s))
	assert.Equal(t, 3, pin.Get(s))
	assert.Equal(t, []string{"a", "b"}, hosts.Get(s))

	for line, want := range map[string]string{
		"--mca secret":          "--mca name value",
		"--mca secret a hidden": "quotes",
		"--mca secret 'hidden":  "no closing quote",
		"--mca a=hidden b":      "a name is",
		"-x A=hidden":           "export it",
	} {
		_, err := Load(Isolated(), File(tempFile(t, "tune", line)))
		require.ErrorContains(t, err, want)
		assert.Contains(t, err.Error(), "tune:1")
		assert.NotContains(t, err.Error(), "hidden")
	}
}

func TestOpenMPIsOwnNamesAreNoMistakes(t *testing.T) {
	known := []string{"transport_tcp", "btl_tcp_port_min_v4", "btl_tcp_port_range_v4", "btl_tcp_eager_limit", "coll_sm_priority"}
	for _, name := range []string{"threads", "if_base_retain_loopback", "btl_tcp_port_min_v6", "btl_tcp_port_range_v6", "btl_uct_eager_limit"} {
		assert.Equal(t, ForOpenMPI, classify(entry{Name: name}, known).Kind, name)
	}
	assert.Equal(t, Unknown, classify(entry{Name: "btl_tcp_port_mni_v4"}, known).Kind)
}

func FuzzOptions(f *testing.F) {
	f.Add(`--mca a "b c" -x D # e`)
	f.Fuzz(func(t *testing.T, line string) {
		entries, _ := parseOptions(Origin{}, line)
		for _, e := range entries {
			require.Contains(t, line, e.Text)
		}
	})
}
