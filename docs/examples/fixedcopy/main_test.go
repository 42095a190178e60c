package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/components/registrar/iouring/miniring"
)

// source writes a file of random bytes, where there is an io_uring to copy it.
func source(t *testing.T, size int) (path string, data []byte) {
	t.Helper()
	ring, err := miniring.New()
	if err != nil {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "%v", err)
		t.Skip(err)
	}
	require.NoError(t, ring.Close())

	path, data = filepath.Join(t.TempDir(), "source"), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path, data
}

func requireContents(t *testing.T, path string, want []byte) {
	t.Helper()
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "%s differs", path)
}

func TestCopyPinsOnce(t *testing.T) {
	t.Setenv("GOMCA_LEAVE_PINNED", "1")
	for _, size := range []int{0, 1, chunk, 5*chunk + 17} {
		from, data := source(t, size)
		to := from + ".copy"
		require.NoError(t, os.WriteFile(to, []byte("older and longer"), 0o600))

		var out strings.Builder
		require.NoError(t, run(&out, from, to))
		requireContents(t, to, data)
		hits := 2 * ((size + chunk - 1) / chunk)
		require.Equal(t, fmt.Sprintf("copied %d bytes; registrations: 1 pinned, %d from the cache\n", size, hits), out.String())
	}
}

func TestWithoutLeavePinnedEveryRequestPins(t *testing.T) {
	t.Setenv("GOMCA_LEAVE_PINNED", "0")
	from, data := source(t, 2*chunk)
	var out strings.Builder
	require.NoError(t, run(&out, from, from+".copy"))
	requireContents(t, from+".copy", data)
	require.Contains(t, out.String(), "5 pinned, 0 from the cache")
}

func TestRefusedCopiesDestroyNothing(t *testing.T) {
	path, data := source(t, 100)
	var out strings.Builder
	require.ErrorContains(t, run(&out, path, path), "same file")
	require.ErrorContains(t, run(&out, filepath.Dir(path), path), "not a regular file")
	require.ErrorIs(t, run(&out, path+".absent", path), os.ErrNotExist)
	requireContents(t, path, data)
}
