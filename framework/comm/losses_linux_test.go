package comm

import (
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestLossIsNotedInTheLaunchersTable(t *testing.T) {
	fd, err := unix.MemfdCreate("gomca-losses-test", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	table := os.NewFile(uintptr(fd), "losses")
	defer table.Close()
	t.Setenv("GOMCARUN_LOSSES", fmt.Sprintf("/proc/self/fd/%d /memfd:gomca-losses-test (deleted)", fd))
	t.Setenv("GOMCA_RANK", "1")
	t.Setenv("GOMCA_SIZE", "4")

	lossRecorder(1, 4)(2)
	require.Nil(t, lossRecorder(0, 4), "the table is another job's")

	notes, err := io.ReadAll(table)
	require.NoError(t, err)
	require.Equal(t, []byte{1*4 + 2: 1}, notes)
}
