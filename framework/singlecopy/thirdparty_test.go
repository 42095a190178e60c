package singlecopy_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/singlecopy"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

func init() {
	singlecopy.Register(singlecopy.Component{Name: "mine", New: func(env singlecopy.Env) (singlecopy.Mechanism, error) {
		if env.Forced {
			return nil, errors.New("mine was forced")
		}
		return nil, registry.ErrUnavailable
	}})
}

func TestAThirdPartysMechanismCanBeForced(t *testing.T) {
	forcing := func(name string) *params.Set {
		set, err := params.Load(params.Isolated(), params.With("single_copy_mechanism", name))
		require.NoError(t, err)
		return set
	}
	_, err := singlecopy.Open(transport.Env{Params: forcing("Mine")})
	require.ErrorContains(t, err, "mine was forced")
	for _, name := range []string{"mine", "AUTO", "none", "3"} {
		require.NoError(t, registry.CheckSelections(forcing(name)))
	}
	require.ErrorContains(t, registry.CheckSelections(forcing("magic")), `is named "magic"`)
}
