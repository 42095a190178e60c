//go:build linux

package chaos

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A tally is what jobs have done.
type tally struct {
	jobs, kills, stops, leaves int
	counts                     [counters]int64
}

func (t *tally) add(other tally) {
	t.jobs, t.kills, t.stops, t.leaves = t.jobs+other.jobs, t.kills+other.kills, t.stops+other.stops, t.leaves+other.leaves
	for c, n := range other.counts {
		t.counts[c] += n
	}
}

func (t *tally) String() string {
	text := fmt.Sprintf("%d jobs, %d kills, %d stops, %d early closes", t.jobs, t.kills, t.stops, t.leaves)
	for c, name := range counterNames {
		if counter(c) == bySelf {
			text += "; samples by path:"
		} else {
			text += ","
		}
		text += fmt.Sprintf(" %d %s", t.counts[c], name)
	}
	return text
}

// A process is a rank as the test sees it.
type process struct {
	cmd    *exec.Cmd
	output bytes.Buffer
	ended  chan struct{}
	resume time.Time // zero unless it is stopped
}

// A job starts the ranks of a plan, torments them, and judges what they did.
type job struct {
	plan     plan
	patience time.Duration // for any one step

	tally     tally
	board     *board
	dir       string // the ranks' working and temporary folder
	processes []*process
	history   []string
}

// run starts the ranks, has conduct see them to their end, and returns the job's
// faults with all that is known about them.
func (j *job) run(conduct func() error) (err error) {
	// Ranks are killed when the thread that started them ends, even if stopped.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	file, err := newBoard()
	if err != nil {
		return err
	}
	defer file.Close()
	var unmap func() error
	if j.board, unmap, err = mapBoard(int(file.Fd())); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unmap()) }()
	noise(j.board.noise[:]).randomize()
	if j.dir, err = os.MkdirTemp("", "chaos"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(j.dir)) }()

	if err = j.start(file); err == nil {
		err = conduct()
	}
	if err != nil {
		j.abort()
	} else {
		err = errors.Join(j.checkLedgers(), j.checkRemains())
	}
	j.tally.jobs++
	for rank := range ranks {
		for c := range counters {
			j.tally.counts[c] += j.board.ranks[rank].counts[c].Load()
		}
	}
	if err != nil {
		return fmt.Errorf("%w\nfaults so far: %s\n%s", err, strings.Join(j.history, ", "), j.outputs())
	}
	return nil
}

func (j *job) start(board *os.File) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	argv := append(strings.Fields(os.Getenv("GOMCATEST_EXEC")), self)
	rendezvous, secret := "@gomca-chaos-"+rand.Text(), rand.Text()
	for rank := range ranks {
		p := &process{cmd: exec.Command(argv[0], argv[1:]...), ended: make(chan struct{})}
		p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr, p.cmd.ExtraFiles = j.dir, &p.output, &p.output, []*os.File{boardFd - 3: board}
		p.cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%d %d %q %q", rankVar, j.plan.seed, rank, rendezvous, secret),
			"TMPDIR="+j.dir, "GORACE=atexit_sleep_ms=0 halt_on_error=1")
		p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
		p.cmd.WaitDelay = j.patience
		if err := p.cmd.Start(); err != nil {
			return err
		}
		j.processes = append(j.processes, p)
		go func() {
			_ = p.cmd.Wait() // its state is read instead
			close(p.ended)
		}()
	}
	return j.await("every rank has joined", func() bool {
		return j.count(func(b *rankBoard) int64 { return toInt(b.joined.Load()) }) == ranks
	})
}

func toInt(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func (j *job) count(each func(*rankBoard) int64) (sum int64) {
	for rank := range ranks {
		sum += each(&j.board.ranks[rank])
	}
	return sum
}

// torment removes all but two or three ranks, one by one, and then lets the job end.
// Progress paces it, so a slow machine does as much between faults as a fast one.
func (j *job) torment() error {
	d := j.plan.dice("faults")
	living := d.Perm(ranks)
	// Collective calls succeed only until the first rank goes. At times that is
	// while the ranks are still connecting.
	calls := pick[int64](d, 0, 3, 6, 15)
	for range calls / 3 {
		j.stop(d, pick(d, living...))
	}
	if err := j.await("collective calls advance", func() bool { return j.board.calls.Load() >= calls }); err != nil {
		return err
	}
	for range calls / 6 { // by now the ranks are in the midst of their calls
		j.stop(d, pick(d, living...))
	}
	for survivors := 2 + d.IntN(2); len(living) > survivors; living = living[1:] {
		if len(living) == survivors+1 && d.oneIn(3) { // the last goes while the others drain and close
			j.end()
			time.Sleep(d.upTo(50 * time.Millisecond))
		}
		if d.oneIn(8) {
			j.note("close", living[0], &j.tally.leaves)
			j.board.ranks[living[0]].leaving.Store(true)
		} else {
			j.kill(living[0])
		}
		for range d.IntN(3) {
			j.stop(d, pick(d, living[1:]...))
			if err := j.awaitReceives(d.Int64N(200)); err != nil {
				return err
			}
		}
	}
	// Each survivor must get on by itself before the end can free it.
	for _, rank := range living {
		b := &j.board.ranks[rank]
		goal := b.receiptCount.Load() + 20
		if err := j.await("survivors receive", func() bool { return b.receiptCount.Load() >= goal || j.board.ending.Load() }); err != nil {
			return err
		}
	}
	j.end()
	return j.await("every rank has ended", j.allEnded)
}

func (j *job) end() {
	j.board.calls.Or(sealed)
	j.board.shrinks.Or(sealed)
	j.board.ending.Store(true)
}

func (j *job) allEnded() bool {
	return !slices.ContainsFunc(j.processes, func(p *process) bool { return !isClosed(p.ended) })
}

func (j *job) note(what string, rank int, count *int) {
	*count++
	j.history = append(j.history, fmt.Sprint(what, " ", rank))
}

// countIfShared counts a fault that has found a rank in a call of the coll component sm.
func (j *job) countIfShared(rank int, c counter) {
	b := &j.board.ranks[rank]
	b.counts[c].Add(toInt(b.inShared.Load()))
}

func (j *job) kill(rank int) {
	j.board.ranks[rank].killed.Store(true)
	if j.processes[rank].cmd.Process.Kill() == nil {
		j.note("kill", rank, &j.tally.kills)
		j.countIfShared(rank, sharedKills)
	}
}

func (j *job) stop(d dice, rank int) {
	p, pause := j.processes[rank], d.upTo(100*time.Millisecond)
	if p.resume.IsZero() && p.cmd.Process.Signal(syscall.SIGSTOP) == nil {
		p.resume = time.Now().Add(pause)
		j.note("stop", rank, &j.tally.stops)
		j.countIfShared(rank, sharedStops)
	}
}

func (j *job) awaitReceives(n int64) error {
	begun := func() int64 { return j.count(func(b *rankBoard) int64 { return b.receiptCount.Load() }) }
	goal := begun() + n
	return j.await("receives advance", func() bool { return begun() >= goal || j.board.ending.Load() })
}

// await is the watchdog. Meanwhile it resumes stopped ranks, and looks for ranks
// that have failed.
func (j *job) await(what string, done func() bool) error {
	for deadline := time.Now().Add(j.patience); ; time.Sleep(time.Millisecond) {
		finished := done()
		for rank, p := range j.processes {
			if !p.resume.IsZero() && time.Now().After(p.resume) {
				p.resume = time.Time{}
				_ = p.cmd.Process.Signal(syscall.SIGCONT) // it may have been killed
			}
			if isClosed(p.ended) && (p.output.Len() > 0 || !p.cmd.ProcessState.Success() && !j.board.ranks[rank].killed.Load()) {
				return fmt.Errorf("rank %d failed (%v)", rank, p.cmd.ProcessState)
			}
		}
		if finished {
			return nil
		}
		if time.Now().After(deadline) {
			j.dump()
			return fmt.Errorf("hung: waited %v until %s", j.patience, what)
		}
	}
}

// dump has each rank print its Comm.Dump and its stacks, as SIGQUIT does.
func (j *job) dump() {
	for _, p := range j.processes {
		_ = p.cmd.Process.Signal(syscall.SIGCONT)
		_ = p.cmd.Process.Signal(syscall.SIGQUIT)
	}
	for i := 0; i < 100 && !j.allEnded(); i++ {
		time.Sleep(100 * time.Millisecond)
		for _, p := range j.processes {
			if i == 50 { // the dump itself is stuck
				_ = p.cmd.Process.Signal(syscall.SIGQUIT)
			}
		}
	}
}

func (j *job) abort() {
	for rank := range j.processes {
		j.board.ranks[rank].killed.Store(true)
	}
	for _, p := range j.processes {
		_ = p.cmd.Process.Kill()
		<-p.ended
	}
}

func (j *job) outputs() string {
	var text strings.Builder
	for rank, p := range j.processes {
		for line := range strings.Lines(p.output.String()) {
			fmt.Fprintf(&text, "[rank %d] %s", rank, line)
		}
	}
	return text.String()
}

func (j *job) checkLedgers() (err error) {
	for from := range ranks {
		for to := range ranks {
			sender, receiver := &j.board.ranks[from], &j.board.ranks[to]
			err = errors.Join(err, ledger{
				from: from, to: to,
				sends: sender.sends[:sender.sendCount.Load()], receipts: receiver.receipts[:receiver.receiptCount.Load()],
				drained: !receiver.killed.Load() && !receiver.leaving.Load(),
			}.check())
		}
	}
	return err
}

// checkRemains looks for files and processes that the ranks have left.
func (j *job) checkRemains() error {
	files, err := os.ReadDir(j.dir)
	for _, file := range files {
		err = errors.Join(err, fmt.Errorf("leaked: file %s", file.Name()))
	}
	for rank, p := range j.processes {
		if syscall.Kill(-p.cmd.Process.Pid, 0) == nil {
			err = errors.Join(err, fmt.Errorf("leaked: a process in the group of rank %d", rank))
		}
	}
	return err
}
