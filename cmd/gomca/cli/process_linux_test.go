package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// The test binary is also the command, and the program that the command runs.
func TestMain(m *testing.M) {
	switch {
	case len(os.Args) > 1 && os.Args[1] == "run":
		Main()
	case len(os.Args) > 2 && os.Args[1] == "rank":
		if err := beRank(os.Args[2]); err != nil {
			fmt.Println("failed:", err)
			os.Exit(3)
		}
	default:
		os.Exit(m.Run())
	}
}

// The stages at which the ranks of a job can be held. At each, every rank prints
// "ready", its number and its process id.
const (
	stageArriving   = "arriving"   // the others wait in Init for the last rank
	stageExchanging = "exchanging" // they wait for its addresses
	stageIdle       = "idle"
	stageBusy       = "busy"
	stageClosing    = "closing" // the others have begun to close
)

// beRank is a rank that goes as far as a stage, or that does one of the tasks
// below.
func beRank(task string) error {
	ctx := context.Background()
	rank, _ := strconv.Atoi(os.Getenv("GOMCA_RANK"))
	last := strconv.Itoa(rank+1) == os.Getenv("GOMCA_SIZE")
	reach := func(stage string, hold bool) {
		if task == stage {
			fmt.Println("ready", rank, os.Getpid())
			if hold {
				time.Sleep(time.Hour)
			}
		}
	}
	transport.Register(transport.Component{
		Name: "milestone", Help: "marks the middle of Init",
		New: func(transport.Env) (transport.Transport, error) {
			reach(stageExchanging, last)
			return nil, registry.ErrUnavailable
		},
	})
	reach(stageArriving, last)
	if task == "shirk" && last {
		return nil
	}
	c, err := comm.Init(ctx)
	if err != nil {
		return err
	}
	if err := c.Barrier(ctx); err != nil {
		return err
	}
	switch task {
	case "report":
		err = report(rank)
	case "fail":
		err = failInTurn(ctx, c)
	case "follow": // each rank waits for the last, which waits for itself
		reach(task, false)
		_, err = c.Recv(ctx, c.Size()-1, 0, nil)
		if errors.Is(err, comm.ErrPeerGone) {
			_, err = fmt.Println("rank", c.Size()-1, "is gone")
		}
	case "size":
		fmt.Println("size", c.Size())
	case "parent":
		err = runChild(ctx, c)
	case "panic":
		panicLate(ctx, c)
	case "cascade":
		cascade(ctx, c)
	case "deadlock", "chain", "slow", "calls", "shared", "behind":
		err = beObserved(ctx, c, task)
	case "stuck start", "busy start":
		err = waitForStart(ctx, c, task == "busy start")
	case stageIdle:
		reach(stageIdle, false)
		_, err = c.Recv(ctx, comm.AnySource, 0, nil)
	case stageBusy:
		var buf []byte
		buf, err = c.Alloc(1 << 20)
		for round := 0; err == nil; round++ {
			err = c.Bcast(ctx, round%c.Size(), buf)
			if round == c.Size() {
				reach(stageBusy, false)
			}
		}
	}
	reach(stageClosing, last)
	return errors.Join(err, c.Close())
}

// report prints the parameters that are not at their defaults, and the variables.
func report(rank int) error {
	set, err := params.Load()
	if err != nil {
		return err
	}
	for _, decl := range params.Declared() {
		if value := decl.Value(set); value.Origin.Source != params.SourceDefault && !slices.Contains(launcherParams, decl.Name()) {
			fmt.Printf("value %d %s=%s\n", rank, decl.Name(), value.Text)
		}
	}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "GOMCA_") {
			fmt.Printf("variable %d %s\n", rank, name)
		}
	}
	return nil
}

// failInTurn has rank 1 exit with 7. The others carry on without it until rank 0's
// input ends, and then exit with 10 plus their number.
func failInTurn(ctx context.Context, c *comm.Comm) error {
	if c.Rank() == 1 {
		os.Exit(7)
	}
	if _, err := c.Recv(ctx, 1, 0, nil); !errors.Is(err, comm.ErrPeerGone) {
		return fmt.Errorf("a receive from the dead rank gave %w", err)
	}
	var err error
	if c.Rank() == 0 {
		_, _ = io.Copy(io.Discard, os.Stdin)
		err = c.Send(ctx, 2, 0, nil)
	} else {
		_, err = c.Recv(ctx, 0, 0, nil)
	}
	if err == nil {
		os.Exit(10 + c.Rank())
	}
	return err
}

// cascade has rank 0 leave the job, and exit with 7 when its input ends. Each other
// rank exits with 10 plus its number as soon as the one before it is gone.
func cascade(ctx context.Context, c *comm.Comm) {
	if c.Rank() == 0 {
		_ = c.Close()
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(7)
	}
	_, _ = c.Recv(ctx, c.Rank()-1, 0, nil)
	os.Exit(10 + c.Rank())
}

// runChild has every rank but the last run another gomca program, and then join the job again.
func runChild(ctx context.Context, c *comm.Comm) error {
	if c.Rank() < c.Size()-1 {
		argv := append(strings.Fields(os.Getenv("GOMCATEST_EXEC")), os.Args[0], "rank", "size")
		child := exec.CommandContext(ctx, argv[0], argv[1:]...)
		child.Stdout = os.Stdout
		if err := child.Run(); err != nil {
			return err
		}
	}
	if err := c.Close(); err != nil {
		return err
	}
	return beRankAgain(ctx)
}

func beRankAgain(ctx context.Context) error {
	c, err := comm.Init(ctx)
	if err != nil {
		return err
	}
	fmt.Println("again", c.Size())
	return c.Close()
}

// panicLate has rank 1 panic. Its deferred calls close the job, and end only when the
// launcher has told rank 0 to stop. Rank 2 fails at once.
func panicLate(ctx context.Context, c *comm.Comm) {
	switch fifo := "terminated"; c.Rank() {
	case 0:
		stop := make(chan os.Signal, 1)
		signal.Notify(stop, syscall.SIGTERM)
		_ = syscall.Mkfifo(fifo, 0o600)
		_ = c.Send(ctx, 1, 0, nil)
		<-stop
		_ = os.WriteFile(fifo, nil, 0)
	case 1:
		func() {
			defer func() { _, _ = os.ReadFile(fifo) }()
			defer c.Close()
			_, _ = c.Recv(ctx, 0, 0, nil)
			panic("the first cause")
		}()
	default:
		_, _ = c.Recv(ctx, 1, 0, nil)
	}
	os.Exit(10)
}

// self returns the words that start the test binary with some arguments.
func self(t *testing.T, args ...string) []string {
	path, err := os.Executable()
	require.NoError(t, err)
	return slices.Concat(strings.Fields(os.Getenv("GOMCATEST_EXEC")), []string{path}, args)
}

// A process is the test binary in one of its roles, with a home and a TMPDIR of its own.
type process struct {
	*exec.Cmd
	t         *testing.T
	home, tmp string
	// output has stdout and stderr. Every descendant also holds it open as
	// descriptor 3, so its end means that all are gone.
	output *bufio.Scanner
}

func newProcess(t *testing.T, args ...string) *process {
	argv := self(t, args...)
	p := &process{Cmd: exec.CommandContext(t.Context(), argv[0], argv[1:]...), t: t, home: t.TempDir(), tmp: t.TempDir()}
	p.Dir = p.home
	p.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "GOMCA_") })
	p.Env = append(p.Env, "XDG_CONFIG_HOME="+p.home, "TMPDIR="+p.tmp, "GORACE=atexit_sleep_ms=0")
	return p
}

// newJob is gomca run with three ranks.
func newJob(t *testing.T, task string, flags ...string) *process {
	return newProcess(t, slices.Concat([]string{"run", "-n", "3"}, flags, self(t, "rank", task))...)
}

func (p *process) start() {
	r, w, err := os.Pipe()
	require.NoError(p.t, err)
	defer w.Close()
	p.t.Cleanup(func() { _ = r.Close() })
	require.NoError(p.t, r.SetReadDeadline(time.Now().Add(2*time.Minute)))
	p.Stdout, p.Stderr, p.ExtraFiles, p.output = w, w, []*os.File{w}, bufio.NewScanner(r)
	require.NoError(p.t, p.Start())
}

func (p *process) line() string {
	p.t.Helper()
	require.True(p.t, p.output.Scan(), "the output ended: %v", p.output.Err())
	return p.output.Text()
}

// ready waits for n ranks to reach their stage, and returns their process ids by rank.
func (p *process) ready(n int) map[int]int {
	p.t.Helper()
	pids := map[int]int{}
	for len(pids) < n {
		var rank, pid int
		line := p.line()
		_, err := fmt.Sscanf(line, "ready %d %d", &rank, &pid)
		require.NoError(p.t, err, line)
		pids[rank] = pid
	}
	return pids
}

// finish waits until the process and all its descendants are gone. It returns the
// rest of the output, and the exit status or -1 after a signal.
func (p *process) finish() (lines []string, status int) {
	p.t.Helper()
	for p.output.Scan() {
		lines = append(lines, p.output.Text())
	}
	require.NoError(p.t, p.output.Err(), "a process is left; output: %q", lines)
	_ = p.Wait()
	return lines, p.ProcessState.ExitCode()
}

func filesIn(t *testing.T, dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
