package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// asExample makes the test binary run the example instead of the tests.
const asExample = "RUN_QUEUE_EXAMPLE"

func TestMain(m *testing.M) {
	switch {
	case os.Getenv(asExample) == "":
		m.Run()
	case os.Args[1] == "hold": // a worker that prints its first task, and never finishes it
		log.Fatal(work(os.Args[2], func(ctx context.Context, task string) (string, error) {
			fmt.Println(task)
			<-ctx.Done()
			return "", ctx.Err()
		}))
	default:
		main()
	}
}

func TestAKilledWorkersTaskGoesToAnother(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	self, err := os.Executable()
	require.NoError(t, err)
	dir := t.TempDir()
	start := func(verb string, tasks ...string) (*exec.Cmd, *bufio.Scanner) {
		cmd := exec.CommandContext(ctx, self, append([]string{verb, "queue.sock"}, tasks...)...)
		cmd.Dir, cmd.Env, cmd.Stderr = dir, []string{asExample + "=1", "XDG_CONFIG_HOME=" + dir}, os.Stderr
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() }) // the context has ended by now
		return cmd, bufio.NewScanner(stdout)
	}

	dying, held := start("hold")
	queue, results := start("serve", strings.Fields("a b c d")...)
	require.True(t, held.Scan())
	require.Equal(t, "a", held.Text())

	worker, _ := start("work")
	for _, want := range []string{"b B", "c C", "d D"} {
		require.True(t, results.Scan())
		require.Equal(t, want, results.Text())
	}
	require.NoError(t, dying.Process.Kill())
	require.True(t, results.Scan())
	require.Equal(t, "a A", results.Text())
	require.False(t, results.Scan(), "one result too many: %s", results.Text())
	require.NoError(t, queue.Wait())
	require.NoError(t, worker.Wait())
}
