package progress

import (
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// This pins what is only observed: that Go watches files with one epoll descriptor, which
// /proc shows.
func TestGosNetworkPollerIsFound(t *testing.T) {
	counter, epoll := openCounter()
	defer counter.Close()
	target, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(epoll))
	require.NoError(t, err)
	require.Equal(t, "anon_inode:[eventpoll]", target)
}
