package launch

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const launcherVar = "LAUNCH_TEST_SCRIPT"

// With launcherVar set, the test binary is a launcher of two ranks.
func TestMain(m *testing.M) {
	if script := os.Getenv(launcherVar); script != "" {
		cfg := shell(2, script)
		cfg.Stdin, cfg.Stdout, cfg.Stderr = os.Stdin, os.Stdout, os.Stderr
		if err := Run(context.Background(), cfg); err != nil {
			os.Exit(err.(interface{ ExitCode() int }).ExitCode())
		}
		syscall.Exit(0)
	}
	os.Exit(m.Run())
}

func shell(n int, script string) Config {
	return Config{N: n, Program: "sh", Args: []string{"-c", script}}
}

func run(t *testing.T, cfg Config) (output string, err error) {
	var out strings.Builder
	cfg.Stdout, cfg.Stderr = &out, &out
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err = Run(ctx, cfg)
	return out.String(), err
}

func lines(s string) []string { return strings.Split(strings.TrimSuffix(s, "\n"), "\n") }

func launcher(t *testing.T, script string) *exec.Cmd {
	argv := append(strings.Fields(os.Getenv("GOMCATEST_EXEC")), os.Args[0])
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), launcherVar+"="+script)
	return cmd
}

// startLauncher returns once both ranks have written a line.
func startLauncher(t *testing.T, cmd *exec.Cmd) (stdout io.ReadCloser, rest *bufio.Reader) {
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	rest = bufio.NewReader(stdout)
	for range 2 {
		_, err := rest.ReadString('\n')
		require.NoError(t, err)
	}
	return stdout, rest
}

func TestManyRanksKnowTheirPlace(t *testing.T) {
	cfg := shell(256, `printf %s "$GOMCA_RANK/$GOMCA_SIZE $EXTRA"; read -r line && printf " $line"; test -n "$GOMCA_SECRET"`)
	cfg.Env, cfg.Stdin, cfg.TagOutput = []string{"EXTRA=x", "GOMCA_RANK=9"}, strings.NewReader("input\n"), true
	out, err := run(t, cfg)
	require.NoError(t, err)
	want := []string{"[0] 0/256 x input"}
	for rank := 1; rank < 256; rank++ {
		want = append(want, fmt.Sprintf("[%d] %[1]d/256 x", rank))
	}
	require.ElementsMatch(t, want, lines(out))
}

func TestLongLinesStayWhole(t *testing.T) {
	const length = 3 << 20
	out, err := run(t, shell(3, fmt.Sprintf(`line() { head -c %d /dev/zero | tr '\0' $GOMCA_RANK; }; line; echo; line >&2`, length)))
	require.NoError(t, err)
	require.Len(t, lines(out), 6)
	for _, line := range lines(out) {
		require.True(t, line == strings.Repeat(line[:1], length))
	}
}

func TestOneRanksBytesPassUnchanged(t *testing.T) {
	const length = maxLine + 100
	out, err := run(t, shell(2, fmt.Sprintf(`[ $GOMCA_RANK = 0 ] || head -c %d /dev/zero`, length)))
	require.NoError(t, err)
	require.Equal(t, []int{length, length}, []int{len(out), strings.Count(out, "\x00")})
}

func TestFirstFailureEndsTheJob(t *testing.T) {
	for action, want := range map[string]*RankError{
		"exit 7":     {Rank: 1, Status: 7},
		"kill -9 $$": {Rank: 1, Signal: syscall.SIGKILL},
	} {
		_, err := run(t, shell(3, `[ $GOMCA_RANK != 1 ] || `+action+`; sleep 100`))
		require.Equal(t, want, err)
	}
}

func TestRankThatIgnoresSIGTERMIsKilled(t *testing.T) {
	t.Parallel()
	fifo := t.TempDir() + "/fifo"
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	out, err := run(t, shell(2, `trap '' TERM; if [ $GOMCA_RANK = 1 ]; then : <`+fifo+`; exit 3; fi; : >`+fifo+`; sleep 30; echo survived`))
	require.Equal(t, &RankError{Rank: 1, Status: 3}, err)
	require.Empty(t, out)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

func TestKeepGoing(t *testing.T) {
	// Rank 0 repeats the launcher's notice of rank 1's failure.
	r, w := io.Pipe()
	defer w.Close()
	var out strings.Builder
	cfg := shell(2, `[ $GOMCA_RANK = 0 ] || exit 5; read -r line; echo "$line"`)
	cfg.KeepGoing, cfg.Stdin, cfg.Stdout, cfg.Stderr = true, r, &out, w
	require.Equal(t, &RankError{Rank: 1, Status: 5}, Run(t.Context(), cfg))
	require.Contains(t, out.String(), "rank 1 exited with status 5")
}

func TestCancellingEndsTheJob(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cfg := shell(2, `echo up; sleep 100`)
	cfg.Stdout = writerFunc(func(b []byte) (int, error) { cancel(); return len(b), nil })
	require.ErrorIs(t, Run(ctx, cfg), context.Canceled)
}

func TestLostOutputIsAnError(t *testing.T) {
	cfg := shell(1, `echo x`)
	cfg.Stdout = writerFunc(func([]byte) (int, error) { return 0, syscall.ENOSPC })
	require.ErrorIs(t, Run(t.Context(), cfg), syscall.ENOSPC)
}

func TestBadPrograms(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("plain", nil, 0o644))
	require.NoError(t, os.WriteFile("junk", []byte("junk"), 0o755))
	for program, want := range map[string]struct {
		text string
		code int
	}{
		"./none":  {"check the path", 127},
		"junk":    {"write ./junk", 127},
		"./plain": {"chmod +x", 126},
		"./junk":  {"cannot start rank 0", 126},
		"main.go": {"go build", 126},
	} {
		var failure startError
		require.ErrorAs(t, Run(t.Context(), Config{N: 2, Program: program}), &failure)
		require.ErrorContains(t, failure, want.text)
		require.Equal(t, want.code, failure.ExitCode())
	}
	require.ErrorContains(t, Run(t.Context(), shell(MaxRanks+1, "")), "from 1 to 4096")
}

func TestSignalsAreForwarded(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1} {
		cmd := launcher(t, `trap 'echo caught; exit 0' `+strconv.Itoa(int(sig))+`; ulimit -c 0; echo up; while :; do sleep 0.05; done`)
		_, rest := startLauncher(t, cmd)
		require.NoError(t, cmd.Process.Signal(sig))
		out, err := io.ReadAll(rest)
		require.NoError(t, err)
		require.Equal(t, "caught\ncaught\n", string(out))
		require.NoError(t, cmd.Wait())
	}
}

func TestClosedStdoutEndsTheJob(t *testing.T) {
	cmd := launcher(t, `exec yes`)
	stdout, _ := startLauncher(t, cmd)
	require.NoError(t, stdout.Close())
	require.Error(t, cmd.Wait())
	require.Equal(t, 128+int(syscall.SIGPIPE), cmd.ProcessState.ExitCode())
}

func TestNoDescendantOutlivesTheLauncher(t *testing.T) {
	t.Parallel()
	for _, kill := range []bool{true, false} {
		// Every descendant inherits this pipe, so its end means that all are gone.
		r, w, err := os.Pipe()
		require.NoError(t, err)
		defer r.Close()
		script := `sleep 100 & echo up`
		if kill {
			script += "; wait"
		}
		cmd := launcher(t, script)
		cmd.ExtraFiles = []*os.File{w}
		startLauncher(t, cmd)
		require.NoError(t, w.Close())
		if kill {
			require.NoError(t, cmd.Process.Kill())
		}
		require.Equal(t, kill, cmd.Wait() != nil)
		require.NoError(t, r.SetReadDeadline(time.Now().Add(30*time.Second)))
		_, err = io.ReadAll(r)
		require.NoError(t, err)
	}
}

func TestBlockedOutputDoesNotOutlastCancelling(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cfg := shell(2, `exec yes`)
	cfg.Stdout = writerFunc(func([]byte) (int, error) { cancel(); <-t.Context().Done(); return 0, syscall.EPIPE })
	require.ErrorIs(t, Run(ctx, cfg), context.Canceled)
}
