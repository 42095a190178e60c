package commtest

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/internal/reexec"
)

// Spawn is like [Run], but each rank is a process: the test binary, started
// again to run only this test. No such process, nor a child of one, outlives
// Spawn. Their output goes to the test's log, marked with the rank.
//
// In a rank's process the test runs from its beginning up to this call, where
// it runs body and ends, with its cleanups. So:
//   - Code before Spawn runs once more for each rank, and must reach the same
//     call. Earlier calls of Spawn return at once there.
//   - Variables are not shared, and t.TempDir differs from rank to rank.
//   - body may use t as any test does. If a rank skips, the test is skipped.
//   - Spawn must be called from the goroutine of a test, and not by a benchmark.
//
// If GOMCATEST_EXEC is set, its words go before the binary's name, as an
// emulator's would.
func Spawn(t testing.TB, ranks int, body func(ctx context.Context, c *comm.Comm) error, opts ...Option) {
	t.Helper()
	if _, ok := t.(*testing.B); ok {
		t.Fatalf("commtest: Spawn cannot repeat a benchmark in other processes; use Run")
	}
	cfg := newConfig(t, ranks, opts)
	call := countCall(t)
	if mine, err := ownOrder(); err != nil {
		t.Fatalf("commtest: %s: %v; leave that variable to Spawn", orderVar, err)
	} else if mine != nil {
		if mine.Test == t.Name() && mine.Call == call {
			cfg.params = mine.Params
			cfg.beRank(t, mine.Rank, body)
		}
		return
	}

	cfg.placeJob(t, ranks)
	tmp := shortTempDir(t) // for ranks that die before their cleanups
	j := &spawned{t: t, cfg: cfg, running: make(map[int]*os.Process), ended: make(chan outcome, ranks)}
	for rank := range ranks {
		if err := j.start(order{Test: t.Name(), Call: call, Rank: rank, Params: cfg.params}, tmp); err != nil {
			j.faults = append(j.faults, fmt.Sprintf("start rank %d: %v", rank, err))
			j.kill(syscall.SIGKILL)
			break
		}
	}
	j.wait()
	if j.skipped != "" {
		t.Skip("commtest: " + j.skipped)
	}
	report(t, j.faults)
}

var (
	callsMu sync.Mutex
	calls   = make(map[testing.TB]int)

	// startDir is where ranks start, even if the test has changed folder since.
	startDir, _ = os.Getwd()
)

// countCall returns how many times t has called Spawn before.
func countCall(t testing.TB) int {
	callsMu.Lock()
	defer callsMu.Unlock()
	n := calls[t]
	calls[t]++
	if n == 0 {
		t.Cleanup(func() {
			callsMu.Lock()
			defer callsMu.Unlock()
			delete(calls, t)
		})
	}
	return n
}

// spawned is a job of processes, as the test's own process sees it.
type spawned struct {
	t       testing.TB
	cfg     *config
	running map[int]*os.Process
	ended   chan outcome

	killed  bool // by us, so deaths are no longer news
	faults  []string
	skipped string
}

// An outcome is how a rank's process ended.
type outcome struct {
	rank  int
	exit  error
	note  note      // its last
	since time.Time // when that came, or the process died
}

func (j *spawned) command(o order, tmp string) (*exec.Cmd, error) {
	encoded, err := json.Marshal(o)
	if err != nil {
		return nil, err
	}
	args := []string{
		reexec.RunFlag(o.Test),
		"-test.v", // or a rank that is killed would take its log with it
		"-test.timeout=" + (j.cfg.timeout + time.Minute).String(),
	}
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") || f.Name == "test.short" || f.Name == "test.gocoverdir" {
			args = append(args, "-"+f.Name+"="+f.Value.String())
		}
	})
	cmd, err := reexec.Command(args...)
	if err != nil {
		return nil, err
	}
	cmd.Dir = startDir
	cmd.Env = append(cmd.Env, orderVar+"="+string(encoded), "PWD="+startDir, "TMPDIR="+tmp, "GOTMPDIR="+tmp)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd, nil
}

func (j *spawned) start(o order, tmp string) error {
	cmd, err := j.command(o, tmp)
	if err != nil {
		return err
	}
	var r, w [3]*os.File
	const output, notes, lifeline = 0, 1, 2
	for i := range r {
		if r[i], w[i], err = os.Pipe(); err != nil {
			closeAll(append(r[:i], w[:i]...)...)
			return err
		}
	}
	cmd.Stdout, cmd.Stderr = w[output], w[output]
	cmd.ExtraFiles = []*os.File{notesFd - 3: w[notes], lifelineFd - 3: r[lifeline]}
	err = cmd.Start()
	closeAll(w[output], w[notes], r[lifeline])
	if err != nil {
		closeAll(r[output], r[notes], w[lifeline])
		return err
	}
	j.running[o.Rank] = cmd.Process

	go func() {
		out := outcome{rank: o.Rank}
		var readers sync.WaitGroup
		readers.Go(func() { j.relay(o.Rank, r[output]) })
		readers.Go(func() {
			for d := json.NewDecoder(r[notes]); d.Decode(&out.note) == nil; {
				out.since = time.Now()
			}
			if out.note.State != stateFailed {
				out.since = time.Now()
			}
		})
		out.exit = cmd.Wait()
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // its children
		// One that left the group may still hold the pipes.
		timer := time.AfterFunc(grace, func() { closeAll(r[output], r[notes]) })
		readers.Wait()
		timer.Stop()
		closeAll(r[output], r[notes], w[lifeline])
		j.ended <- out
	}()
	return nil
}

// chatter matches what package testing prints about a test that went well.
var chatter = regexp.MustCompile(`^(=== (RUN|PAUSE|CONT|NAME) |\s*--- (PASS|SKIP): |PASS$|coverage: )`)

func (j *spawned) relay(rank int, r io.Reader) {
	log := j.t.Output()
	for lines := bufio.NewReaderSize(r, 64<<10); ; {
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		if !chatter.Match(line) {
			fmt.Fprintf(log, "[rank %d] %s\n", rank, line)
		}
	}
}

// wait returns when every process has ended.
func (j *spawned) wait() {
	var failed []outcome
	watchdog := time.NewTimer(j.cfg.timeout)
	defer watchdog.Stop()
	for len(j.running) > 0 {
		select {
		case o := <-j.ended:
			delete(j.running, o.rank)
			if o.note.State == stateSkipped && o.exit == nil && len(failed)+len(j.faults) == 0 {
				j.skipped = fmt.Sprintf("rank %d skipped the test", o.rank)
				j.kill(syscall.SIGKILL)
			} else if j.fault(o) != "" && (!j.killed || o.note.State == stateFailed) {
				failed = append(failed, o)
				if len(failed) == 1 {
					watchdog.Reset(grace)
				}
			}
		case <-watchdog.C:
			if j.killed || len(failed) > 0 {
				j.kill(syscall.SIGKILL)
				break
			}
			j.faults = append(j.faults, timeoutFault(slices.Sorted(maps.Keys(j.running)), j.cfg.timeout))
			j.kill(syscall.SIGQUIT) // Go prints its stacks
			watchdog.Reset(grace)
		}
	}
	slices.SortStableFunc(failed, func(a, b outcome) int { return a.since.Compare(b.since) })
	for _, o := range failed {
		j.faults = append(j.faults, fmt.Sprintf("rank %d: %s", o.rank, j.fault(o)))
	}
}

// fault says what is wrong with o, if anything.
func (j *spawned) fault(o outcome) string {
	exit := "exit status 0"
	if o.exit != nil {
		exit = o.exit.Error()
	}
	mayDie := slices.Contains(j.cfg.mayDie, o.rank)
	switch state := o.note.State; {
	case state == stateFailed:
		return o.note.Error
	case state == "":
		return "its process ended (" + exit + ") without reaching this call of Spawn; the test must take the same path each time"
	case state == stateRunning && !mayDie:
		return "its process died (" + exit + "); if that is intended, use ExpectDeath"
	case state == stateRunning, o.exit == nil, mayDie && strings.HasPrefix(exit, "signal: "):
		return ""
	default:
		return "its test failed (" + exit + "); see its output"
	}
}

func (j *spawned) kill(sig syscall.Signal) {
	j.killed = true
	for _, p := range j.running {
		_ = p.Signal(sig)
	}
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
