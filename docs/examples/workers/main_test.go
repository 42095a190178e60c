//go:build linux

package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/docs/examples/internal/exampletest"
)

const killedStatus = 128 + int(syscall.SIGKILL)

var keepGoing = []string{"--keep-going"}

// tasks makes files that hold their own names, and the lines due for them.
func tasks(t *testing.T, count int) (files, want []string) {
	dir := t.TempDir()
	for i := range count {
		file := filepath.Join(dir, strconv.Itoa(i))
		require.NoError(t, os.WriteFile(file, []byte(file), 0o600))
		files = append(files, file)
		want = append(want, fmt.Sprintf("%x  %s", sha256.Sum256([]byte(file)), file))
	}
	return files, want
}

// stall puts a named pipe in a file's place, so that whoever takes it is stuck
// in the middle of the task until restore.
func stall(t *testing.T, file string) (restore func()) {
	require.NoError(t, os.Rename(file, file+".real"))
	require.NoError(t, syscall.Mkfifo(file, 0o600))
	return func() { require.NoError(t, os.Rename(file+".real", file)) }
}

// taker waits for the next worker to take a file, and returns its pid.
func taker(job *exampletest.Process, file string) (pid int) {
	for {
		line := job.NextLog()
		if _, err := fmt.Sscanf(line, "pid %d", &pid); err == nil && strings.HasSuffix(line, " takes "+file) {
			return pid
		}
	}
}

func TestWorkers(t *testing.T) {
	workers := exampletest.Build(t)

	t.Run("killed workers lose no task", func(t *testing.T) {
		files, want := tasks(t, 20)
		restore := stall(t, files[7])
		job := workers.Launch(t, 4, keepGoing, files...)
		require.NoError(t, syscall.Kill(taker(job, files[7]), syscall.SIGKILL))

		// The second taker must have the pipe open before the file comes back.
		second := taker(job, files[7])
		var pipe *os.File
		require.Eventually(t, func() bool {
			pipe, _ = os.OpenFile(files[7], os.O_WRONLY|syscall.O_NONBLOCK, 0)
			return pipe != nil
		}, 30*time.Second, time.Millisecond)
		defer pipe.Close()
		restore()
		require.NoError(t, syscall.Kill(second, syscall.SIGKILL))

		stdout, stderr := job.Wait(killedStatus)
		require.ElementsMatch(t, want, exampletest.Lines(stdout))
		require.Equal(t, 2, strings.Count(stderr, "requeued "+files[7]+":"), stderr)
		require.NotContains(t, stderr, "every worker is gone")
	})

	t.Run("the last death is an error", func(t *testing.T) {
		files, want := tasks(t, 3)
		stall(t, files[1])
		job := workers.Launch(t, 2, keepGoing, files...)
		require.NoError(t, syscall.Kill(taker(job, files[1]), syscall.SIGKILL))
		stdout, stderr := job.Wait(killedStatus, 1) // either rank may be the first to finish exiting
		require.Contains(t, stderr, "rank 0 exited with status 1")
		require.Equal(t, want[:1], exampletest.Lines(stdout))
		require.Contains(t, stderr, "every worker is gone, with 2 of 3 files left")
	})

	t.Run("more workers than tasks", func(t *testing.T) {
		files, want := tasks(t, 2)
		stdout, _ := workers.Launch(t, 5, keepGoing, files...).Wait(0)
		require.ElementsMatch(t, want, exampletest.Lines(stdout))
	})

	t.Run("a missing file spares the rest", func(t *testing.T) {
		files, want := tasks(t, 3)
		require.NoError(t, os.Remove(files[0]))
		stdout, stderr := workers.Launch(t, 2, keepGoing, files...).Wait(1)
		require.Equal(t, want[1:], exampletest.Lines(stdout))
		require.Contains(t, stderr, "1 of 3 files could not be read")
	})
}
