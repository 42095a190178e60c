package comm

import (
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOnlyPeersThatGoBeforeWeLeaveAreNoted(t *testing.T) {
	fd, err := unix.MemfdCreate("gomca-losses-test", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	table := os.NewFile(uintptr(fd), "losses")
	defer table.Close()
	t.Setenv("GOMCARUN_LOSSES", fmt.Sprintf("/proc/self/fd/%d /memfd:gomca-losses-test (deleted)", fd))
	t.Setenv("GOMCA_RANK", "1")
	t.Setenv("GOMCA_SIZE", "4")

	blame, stop := blameAndNote(1, 4)
	require.ErrorIs(t, blame(0, ErrTruncated), ErrTruncated)
	require.ErrorIs(t, blame(2, ErrPeerGone), ErrPeerGone)
	stop()
	require.ErrorIs(t, blame(3, ErrPeerGone), ErrPeerGone)

	notes, err := io.ReadAll(table)
	require.NoError(t, err)
	require.Equal(t, []byte{1*4 + 2: 1}, notes)
}
