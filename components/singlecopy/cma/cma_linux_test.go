package cma

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/testsuite/singlecopytest"
)

func needCMA(t *testing.T) {
	if err := errors.Join(checkSystem(), probe()); err != nil {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "%v", err)
		t.Skip(err)
	}
}

func TestConformance(t *testing.T) {
	needCMA(t)
	singlecopytest.Run(t, "cma")
}

var target = []byte("mine")

func TestARecycledPIDIsNotThePeer(t *testing.T) {
	needCMA(t)
	other := process{pid: os.Getpid(), identity: identity()}
	other.identity[1]++
	require.ErrorIs(t, other.read(address(target), make([]byte, 4)), transport.ErrGone)
	require.ErrorIs(t, other.write(address(target), []byte("ours")), transport.ErrGone)
	require.Equal(t, "mine", string(target))
}

func TestAnUnseenPeerIsIndirect(t *testing.T) {
	err := new(process).reachable()
	require.ErrorIs(t, err, transport.ErrIndirect)
	require.ErrorContains(t, err, "PID namespace")
}
