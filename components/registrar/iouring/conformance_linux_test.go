package iouring_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/registrar"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/registrartest"
)

func TestConformance(t *testing.T) {
	r, err := registrar.Open(new(params.Set), "iouring")
	if err != nil {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "%v", err)
		t.Skip(err)
	}
	require.NoError(t, registrar.Close(r))
	registrartest.Run(t, "iouring")
}
