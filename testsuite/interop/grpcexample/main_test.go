package main

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// asExample makes the test binary run the example instead of the tests.
const asExample = "RUN_GRPC_EXAMPLE"

func TestMain(m *testing.M) {
	if os.Getenv(asExample) != "" {
		main()
		return
	}
	m.Run()
}

func TestServeAndCheck(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	self, err := os.Executable()
	require.NoError(t, err)
	dir := t.TempDir()
	example := func(verb string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, self, verb, "rpc.sock")
		cmd.Dir, cmd.Env = dir, []string{asExample + "=1", "XDG_CONFIG_HOME=" + dir}
		return cmd
	}

	server := example("serve")
	stderr, err := server.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // the context has ended by now
	line, err := bufio.NewReader(stderr).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "listening at rpc.sock\n", line)

	out, err := example("check").CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Equal(t, "SERVING\n", string(out))

	require.NoError(t, server.Process.Signal(syscall.SIGTERM))
	require.NoError(t, server.Wait())
	require.NoFileExists(t, filepath.Join(dir, "rpc.sock"))

	out, err = example("check").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "Unavailable")
}
