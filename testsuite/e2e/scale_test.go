//go:build linux

package e2e

import (
	"flag"
	"os"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/commtest"
)

var scaleRanks = flag.Int("scale-ranks", 25, "ranks in TestSharedMemoryStaysWithinItsBound")

// sharedShare returns this process's resident shared memory, where a page counts
// in equal parts for the processes that map it.
func sharedShare(r rank) int {
	rollup, err := os.ReadFile("/proc/self/smaps_rollup")
	r.ok(err)
	match := regexp.MustCompile(`(?m)^Pss_Shmem:\s+(\d+) kB$`).FindSubmatch(rollup)
	require.NotNil(r.t, match, "no Pss_Shmem in %s", rollup)
	n, err := strconv.Atoi(string(match[1]))
	r.ok(err)
	return n * kib
}

// The traffic is the worst for memory: both sizes of fragment in flight to every
// peer at once, then enough to some to fill every fast box.
func TestSharedMemoryStaysWithinItsBound(t *testing.T) {
	opts := append(pathAuto.with(), commtest.WithTimeout(5*time.Minute), commtest.BeforeInit(func(int) error {
		return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 4096, Max: 4096})
	}))
	spawn(t, *scaleRanks, opts, func(r rank) {
		peers := r.Size() - 1
		exchange := func(peers, size int) {
			var requests []comm.Request
			sent, received := pattern(size, r.Rank()), make([][]byte, peers)
			for n := range received {
				received[n] = make([]byte, size)
				requests = append(requests,
					r.Isend(r.ctx, (r.Rank()+n+1)%r.Size(), 0, sent),
					r.Irecv(r.ctx, (r.Rank()+r.Size()-n-1)%r.Size(), 0, received[n]))
			}
			r.wait(requests...)
			for n, buf := range received {
				r.ok(verify(buf, (r.Rank()+r.Size()-n-1)%r.Size()))
			}
		}
		exchange(peers, 4*kib)
		exchange(peers, 32*kib)
		exchange(min(peers, 9), 640*kib)
		r.barrier()
		share := sharedShare(r)
		require.Greater(t, share, peers*2*kib, "the measure does not see even the small rings")
		require.Less(t, share, 4*mib+peers*16*kib)
		r.barrier()
	})
}
