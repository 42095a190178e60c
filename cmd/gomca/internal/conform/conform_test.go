package conform

import (
	"encoding/json"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/transporttest"
)

// blind is a cache that finds no overlap.
type blind struct{ *cache.Cache }

func (blind) Overlaps(dst []cache.Entry, _ cache.Range) ([]cache.Entry, error) { return dst, nil }

func TestMain(m *testing.M) {
	cache.Register(cache.Component{Name: "blind", Help: "broken on purpose", New: func(set *params.Set) (cache.Driver, error) {
		inner, err := cache.Open(set, "vb")
		return blind{inner}, err
	}})
	key := params.String("transport_locked_key", "", "must be sesame", params.Secret())
	transport.Register(transport.Component{
		Name: "locked", Help: "sm behind a key", Params: []params.Decl{key}, Abilities: []registry.Ability{transport.Processes},
		New: func(env transport.Env) (transport.Transport, error) {
			if key.Get(env.Params) != "sesame" {
				return nil, os.ErrPermission
			}
			sm, err := transport.Lookup(env.Params, "sm")
			if err != nil {
				return nil, err
			}
			return sm.New(env)
		},
	})
	transporttest.ServePeer()
	m.Run()
}

func run(t *testing.T, request Request) (string, error) {
	var out strings.Builder
	err := Run(t.Context(), &out, request)
	return out.String(), err
}

func TestReportShowsPassesAndSkips(t *testing.T) {
	out, err := run(t, Request{Component: "BTL/self", Run: "HeadersArrive|GetReads"})
	require.NoError(t, err)
	require.Regexp(t, `^pass  HeadersArriveIntact +[\d.]+s
skip  GetReadsThePeersMemory +transport self does not declare the ability "processes"

transport/self: 1 passed, 0 failed, 1 skipped in `, out)
}

func TestFailureIsShownAndReturned(t *testing.T) {
	request := Request{Component: "cache/blind", Run: "StartsEmpty|MissesNothing"}
	out, err := run(t, request)
	require.ErrorIs(t, err, conformance.ErrFailed)
	require.NotErrorAs(t, err, &notRunError{})
	require.Regexp(t, `FAIL  OverlapsMissesNothing .*\n      .*returned 0 entries`, out)

	request.JSON = true
	out, err = run(t, request)
	require.ErrorIs(t, err, conformance.ErrFailed)
	var got report
	require.NoError(t, json.Unmarshal([]byte(out), &got))
	require.Equal(t, []int{1, 1, 0}, []int{got.Passed, got.Failed, got.Skipped})
	require.Equal(t, "fail", got.Cases[1].Status)
	require.NotEmpty(t, got.Cases[1].Messages)
}

func TestParametersReachBothProcesses(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("sm needs Linux")
	}
	request := Request{Component: "transport/locked", Run: "ParkedProcessIsWoken"}
	_, err := run(t, request)
	require.ErrorIs(t, err, conformance.ErrFailed)

	request.Params = []params.Option{params.Flag("btl_locked_key", "sesame")}
	out, err := run(t, request)
	require.NoError(t, err, out)
	require.Contains(t, out, "1 passed")

	t.Setenv("GOMCA_TRANSPORT_LOCKED_KEY", "sesame")
	request.Params = nil
	out, err = run(t, request)
	require.NoError(t, err, out)
}

func TestBadRequestRunsNothing(t *testing.T) {
	for says, request := range map[string]Request{
		"needs a component.*cache/vb.*pool/rdma.*transport/self": {},
		`"vader" names no.*transport/vader`:                      {Component: "vader"},
		`"device/mlock" names no`:                                {Component: "device/mlock"},
		`"tree".*vb`:                                             {Component: "cache/tree"},
		`"huge".*rdma`:                                           {Component: "pool/huge"},
		`"openib".*self`:                                         {Component: "transport/openib"},
		"--run: error parsing":                                   {Component: "cache/vb", Run: "("},
		"no case.*StartsEmpty":                                   {Component: "cache/vb", Run: "Nonsense"},
		"pool_debug":                                             {Component: "pool/rdma", Params: []params.Option{params.Flag("pool_debug", "maybe")}},
	} {
		out, err := run(t, request)
		require.ErrorAs(t, err, &notRunError{}, says)
		require.Regexp(t, says, err.Error())
		require.Empty(t, out)
	}
}
