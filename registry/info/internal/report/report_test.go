package report

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

func init() {
	f := registry.New[int](registry.Spec{Name: "transport", Version: 1})
	f.Register(registry.Component[int]{
		Name: "near", Synonyms: []string{"local"}, Priority: 50, Abilities: []registry.Ability{"attach"},
		Params: []params.Decl{params.Size("transport_near_limit", 4096, 64, 1<<20, "Largest message.")},
		Notes:  func(*params.Set) []string { return []string{"cma is denied: EPERM"} },
	})
	f.Register(registry.Component[int]{Name: "far", Priority: 10})
	f.Register(registry.Component[int]{Name: "card", Check: func(*params.Set) error { return errors.New("no device") }})
	params.Declare(params.String("secret", "", "", params.Secret()), params.Bool("transport_verbose", false, ""))
}

func collect(t *testing.T, list, framework, component string) (*Report, error) {
	t.Helper()
	set, err := params.Load(params.Isolated(), params.Flag("btl", list), params.Flag("btl_local_limit", "8k"),
		params.With("secret", "hunter2"), params.With("secert", "hunter2"))
	require.NoError(t, err)
	return Collect(set, framework, component)
}

func TestText(t *testing.T) {
	r, err := collect(t, "^far", "", "")
	require.NoError(t, err)
	var out strings.Builder
	require.NoError(t, r.WriteText(&out))
	for _, want := range []string{
		"transport  near       50        available; cma is denied: EPERM\n",
		"transport  far        10        left out by the parameter transport\n",
		"transport  card       0         cannot run here: no device\n",
		"abilities: attach\n",
		"transport_near_limit = 8KiB  (from --mca; default 4KiB)\n        Largest message.\n        size: 64 to 1MiB (also ",
		"general\n  secret = ********",
		"unknown parameter secert; did you mean secret?",
	} {
		assert.Contains(t, out.String(), want)
	}
	assert.NotContains(t, out.String(), "hunter2")
}

func TestJSON(t *testing.T) {
	r, err := collect(t, "", "", "")
	require.NoError(t, err)
	var out strings.Builder
	require.NoError(t, r.WriteJSON(&out))
	assert.NotContains(t, out.String(), "hunter2")
	assert.NotContains(t, out.String(), "null")

	var back Report
	require.NoError(t, json.Unmarshal([]byte(out.String()), &back))
	assert.Equal(t, "transport_verbose", back.Frameworks[0].Parameters[1].Name)
	assert.Equal(t, Parameter{
		Name: "transport_near_limit", Type: "size", Value: "8KiB", Source: "flag", Origin: "--mca",
		Default: "4KiB", Range: "64 to 1MiB", Help: "Largest message.",
		Synonyms: []string{"transport_local_limit", "btl_near_limit", "btl_local_limit"},
	}, back.Frameworks[0].Components[0].Parameters[1])
}

func TestNarrowing(t *testing.T) {
	r, err := collect(t, "", "BTL", "local")
	require.NoError(t, err)
	require.Len(t, r.Frameworks[0].Components, 1)
	assert.Equal(t, "near", r.Frameworks[0].Components[0].Name)
	assert.Empty(t, r.Parameters)

	r, err = collect(t, "", "general", "")
	require.NoError(t, err)
	assert.Empty(t, r.Frameworks)
	assert.Len(t, r.Parameters, 2)

	r, err = collect(t, "", "near", "")
	require.NoError(t, err)
	assert.Equal(t, "near", r.Frameworks[0].Components[0].Name)

	_, err = collect(t, "", "nosuch", "")
	assert.EqualError(t, err, `no framework, component or parameter is named "nosuch"; try one of: transport, general`)
	_, err = collect(t, "", "transport", "x")
	assert.EqualError(t, err, `no transport component is named "x"; there are: near, far, card`)
}

func TestABadListStillGivesAReport(t *testing.T) {
	r, err := collect(t, "openib", "", "")
	require.NoError(t, err)
	assert.Len(t, r.Frameworks[0].Components, 3)
	assert.Contains(t, r.Frameworks[0].Error, `no transport component is named "openib"`)
}
