package comm_test

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

// eachRank runs the ranks of one job, which they must join themselves.
func eachRank(t *testing.T, size int, body func(ctx context.Context, rank int, place []string) error) error {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	address, results := "@gomca-test-"+rand.Text(), make(chan error)
	for rank := range size {
		place := []string{"rank", strconv.Itoa(rank), "size", strconv.Itoa(size), "rendezvous", address, "secret", address}
		go func() { results <- body(ctx, rank, place) }()
	}
	var err error
	for range size {
		err = errors.Join(err, <-results)
	}
	return err
}

func TestInitWorksAgainAfterCloseAndLeavesNothing(t *testing.T) {
	lives := func() (descriptors, mappings int) {
		require.NoError(t, eachRank(t, 3, func(ctx context.Context, rank int, place []string) error {
			for life := range 5 {
				c, err := open(ctx, place...)
				if err != nil {
					return err
				}
				got := make([]byte, 1)
				err = errors.Join(c.Send(ctx, (rank+1)%3, 0, []byte{byte(life)}), c.Send(ctx, (rank+1)%3, 0, []byte{99}),
					errorOf(c.Recv(ctx, comm.AnySource, 0, got)), c.Barrier(ctx), c.Close())
				if err != nil {
					return err
				}
				if got[0] != byte(life) {
					return errors.New("a message came from an earlier life")
				}
			}
			return nil
		}))
		fds, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		maps, err := os.ReadFile("/proc/self/maps")
		require.NoError(t, err)
		return len(fds), strings.Count(string(maps), "memfd:")
	}
	descriptors, mappings := lives()
	laterDescriptors, laterMappings := lives()
	require.LessOrEqual(t, laterDescriptors, descriptors)
	require.LessOrEqual(t, laterMappings, mappings)
}

func TestRanksWithNoTransportInCommon(t *testing.T) {
	err := eachRank(t, 2, func(ctx context.Context, rank int, place []string) error {
		_, err := open(ctx, append(place, "transport", []string{"sm", "vader"}[rank])...)
		return err
	})
	mentions(t, err, "no transport reaches rank 0", "no transport reaches rank 1", "parameter transport")
}

func TestForgottenImport(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil && os.Getenv("CI_REQUIRE_ALL") == "" {
		t.Skip("needs the go command")
	}
	out, err := exec.CommandContext(t.Context(), "go", "run", "./testdata/noimport").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), `import _ "github.com/gomca/gomca/components/all"`)
}

func TestAllocIsZeroedAlignedAndOutlivesClose(t *testing.T) {
	c := alone(t)
	var buf []byte
	for _, size := range []int{0, 1, 100, 100, 4097, 1 << 20, 1 << 20} {
		require.NoError(t, c.Free(buf))
		var err error
		buf, err = c.Alloc(size)
		require.NoError(t, err)
		require.Equal(t, make([]byte, size), buf)
		if size > 0 {
			require.Zero(t, uintptr(unsafe.Pointer(&buf[0]))%64)
			buf[size-1] = 1
		}
	}
	require.NoError(t, c.Close())
	require.Equal(t, byte(1), buf[len(buf)-1])
	require.NoError(t, c.Free(buf))
}

func TestFreeRefusesWhatIsNotItsOrIsLent(t *testing.T) {
	c := alone(t)
	_, err := c.Alloc(-1)
	mentions(t, err, "negative")
	buf, err := c.Alloc(100)
	require.NoError(t, err)
	mentions(t, c.Free(make([]byte, 1)), "what Alloc returned")
	mentions(t, c.Free(buf[1:]), "what Alloc returned")
	receive := c.Irecv(t.Context(), 0, 0, buf[50:])
	mentions(t, c.Free(buf), "Wait for it")
	require.NoError(t, c.Send(t.Context(), 0, 0, []byte{1}))
	require.NoError(t, errorOf(receive.Wait()))
	require.NoError(t, c.Free(buf))
	mentions(t, c.Free(buf), "once")
}
