package cli

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAContainersFirstProcessReapsOrphans(t *testing.T) {
	container := &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	probe := exec.Command("true")
	probe.SysProcAttr = container
	if err := probe.Run(); err != nil {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "no PID namespace: %v", err)
		t.Skipf("no PID namespace: %v", err)
	}
	// The orphan outlives its parent. Signal 0 reaches it, even as a zombie, until it is reaped.
	const script = `orphan=$(sleep 60 >/dev/null 2>&1 & echo $!)
kill $orphan
for try in $(seq 1000); do kill -0 $orphan 2>/dev/null || exit 7; sleep 0.01; done`
	p := newProcess(t, "run", "-n", "8", "--keep-going", "sh", "-c", script)
	p.SysProcAttr = container
	p.start()
	lines, status := p.finish()
	require.Equal(t, 7, status, lines)
}
