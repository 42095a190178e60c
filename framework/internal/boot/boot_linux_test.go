package boot

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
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
