package sysfile

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/childtest"
)

func TestAnAbsentFileIsEmpty(t *testing.T) {
	var files Reader
	require.Empty(t, files.Read(t.TempDir(), "absent"))
	require.NoError(t, files.Err)
}

func TestOnceKeepsNothingThatWasReadWithoutADescriptor(t *testing.T) {
	path := filepath.Join(t.TempDir(), "setting")
	require.NoError(t, os.WriteFile(path, []byte("first"), 0o600))
	setting := Once(func(files *Reader) string { return files.Read(path) })

	allow := childtest.DenyDescriptors(t)
	_, err := setting()
	allow()
	require.ErrorIs(t, err, syscall.EMFILE)

	for range 2 {
		text, err := setting()
		require.NoError(t, err)
		require.Equal(t, "first", text)
		require.NoError(t, os.WriteFile(path, []byte("second"), 0o600))
	}
}
