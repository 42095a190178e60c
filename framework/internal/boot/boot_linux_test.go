package boot

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/childtest"
	"github.com/gomca/gomca/params"
)

func TestSocketPrefixFollowsNetworkNamespaces(t *testing.T) {
	const childVar = "BOOT_TEST_RENDEZVOUS"
	prefix := func(address string, rank int) string {
		j, err := joinAt(t.Context(), address, rank, 2)
		require.NoError(t, err)
		_, err = j.Exchange(t.Context(), nil)
		require.NoError(t, err)
		return j.SocketPrefix
	}
	if address := os.Getenv(childVar); address != "" {
		fmt.Printf("prefix=%q\n", prefix(address, 1))
		return
	}
	for name, attr := range map[string]*syscall.SysProcAttr{
		"shared": nil,
		"separate": {
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			address, want := socketPath(t), ""
			if attr != nil {
				want = address
			}
			argv := append(strings.Fields(os.Getenv("GOMCATEST_EXEC")), os.Args[0], "-test.run=^TestSocketPrefixFollowsNetworkNamespaces$")
			cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
			var out strings.Builder
			cmd.Env, cmd.Stdout, cmd.SysProcAttr = append(os.Environ(), childVar+"="+address), &out, attr
			err := cmd.Start()
			if err != nil && attr != nil && os.Getenv("CI_REQUIRE_ALL") == "" {
				t.Skipf("cannot make a network namespace: %v", err)
			}
			require.NoError(t, err)
			require.Equal(t, want, prefix(address, 0))
			require.NoError(t, cmd.Wait(), out.String())
			require.Contains(t, out.String(), fmt.Sprintf("prefix=%q", want))
		})
	}
}

// A recorder is a group that gives back every entry that it has been given.
type recorder struct{ entries [][]byte }

func (r *recorder) allgather(_ context.Context, entry []byte) ([][]byte, error) {
	r.entries = append(r.entries, entry)
	return r.entries, nil
}

func (*recorder) close() error { return nil }

// Strangers at the rendezvous can take all of rank 0's descriptors. If that made it a host of its
// own, the job would listen on every address.
func TestARankThatRunsOutOfDescriptorsAtTheRendezvousStaysOnItsHost(t *testing.T) {
	set, err := params.Load(params.Isolated())
	require.NoError(t, err)
	s, err := readSettings(set, os.Getenv)
	require.NoError(t, err)
	ranks := new(recorder)
	open := func(context.Context, settings) (group, []byte, error) { return ranks, nil, nil }
	first, second := &Job{Timeout: s.timeout}, &Job{Rank: 1, Timeout: s.timeout}
	require.NoError(t, first.join(t.Context(), s, open))

	childtest.DenyDescriptors(t)
	require.NoError(t, second.join(t.Context(), s, open))
	require.Equal(t, []int{0, 0}, second.Hosts)
	require.False(t, second.MultiHost)
}

func TestAProcessWithoutDescriptorsDoesNotGuessItsPlace(t *testing.T) {
	for _, host := range []string{"", "given"} {
		set, err := params.Load(params.Isolated(), params.With("host_id", host))
		require.NoError(t, err)
		allow := childtest.DenyDescriptors(t)
		_, err = Locate(set)
		allow()
		require.ErrorIs(t, err, syscall.EMFILE, host)
	}
}
