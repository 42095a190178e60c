package confined

import (
	"bytes"
	"crypto/rand"
	"errors"
	"net/rpc"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/testsuite/internal/suite"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// large is offered, not sent unasked, and takes more than one direct copy.
	large = 600*kib + 1

	// user is some user other than root.
	user = 65534
)

// A process is a child that serves the methods of Rank, Jail and Stranger.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	client *rpc.Client
	kill   func()
}

// A cell is where a process starts. The zero value is beside the test.
type cell struct {
	uid        uint32  // 0: the test's own
	namespaces uintptr // CLONE_NEW flags
}

// unprivileged is the cell of a user to whom resource limits apply.
func unprivileged(uid uint32) cell {
	if os.Geteuid() != 0 {
		return cell{}
	}
	return cell{uid: uid}
}

// start runs a process until the test ends, and fails the test if it prints.
func start(t *testing.T, in cell) *process {
	t.Helper()
	theirCalls, calls, err := os.Pipe()
	require.NoError(t, err)
	answers, theirAnswers, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = calls.Close(), answers.Close() })
	defer theirCalls.Close()
	defer theirAnswers.Close()

	// By this name another user can run a binary in a folder that is closed to it.
	cmd := exec.Command("/proc/self/exe")
	var output bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = "/", []string{servingVar + "=1"}, &output, &output
	cmd.ExtraFiles = []*os.File{theirCalls, theirAnswers}
	// With Unshareflags, package syscall also makes the mounts private.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: in.namespaces &^ unix.CLONE_NEWNS, Unshareflags: in.namespaces & unix.CLONE_NEWNS}
	if in.uid != 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: in.uid, Gid: in.uid}
	}
	err = cmd.Start()
	if in != (cell{}) {
		suite.Need(t, "root, to choose a child's user and namespaces", err)
	}
	require.NoError(t, err)
	p := &process{t: t, cmd: cmd, client: rpc.NewClient(pipes{answers, calls})}
	p.kill = sync.OnceFunc(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		assert.Empty(t, output.String(), "a process printed")
	})
	t.Cleanup(p.kill)
	return p
}

// begin starts a call, and returns the function that waits for it.
func (p *process) begin(method string, arg, result any) (wait func() error) {
	if arg == nil {
		arg = false
	}
	call := p.client.Go(method, arg, result, nil)
	return func() error {
		p.t.Helper()
		select {
		case <-call.Done:
		case <-time.After(patience + 5*time.Second):
			p.t.Fatalf("%s hangs", method)
		}
		if _, answered := errors.AsType[rpc.ServerError](call.Error); !answered {
			require.NoError(p.t, call.Error, "the process died in %s", method)
		}
		return call.Error
	}
}

func (p *process) try(method string, arg any) error {
	p.t.Helper()
	return p.begin(method, arg, nil)()
}

func (p *process) do(method string, arg any) {
	p.t.Helper()
	require.NoError(p.t, p.try(method, arg), method)
}

func ask[T any](p *process, method string, arg any) (result T) {
	p.t.Helper()
	require.NoError(p.t, p.begin(method, arg, &result)(), method)
	return result
}

func (p *process) route() Route   { return ask[Route](p, "Rank.Route", nil) }
func (p *process) census() Census { return ask[Census](p, "Jail.Census", nil) }

func (p *process) seccomp(f Filter) {
	p.t.Helper()
	suite.Need(p.t, "seccomp", p.try("Jail.Seccomp", f))
}

// stop returns once the process is stopped.
func (p *process) stop() (resume func()) {
	require.NoError(p.t, p.cmd.Process.Signal(unix.SIGSTOP))
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, p.cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil)
	}
	require.NoError(p.t, err)
	return func() { require.NoError(p.t, p.cmd.Process.Signal(unix.SIGCONT)) }
}

// eventually polls for something that no call can wait for.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "still waiting until %s", what)
	}
}

// A job is two processes, by rank. They can Init again after Close.
type job [2]*process

func newJob(t *testing.T, in cell) job {
	t.Helper()
	return job{start(t, in), start(t, in)}
}

// meeting returns the parameters of a new job, followed by name, value pairs.
func meeting(pairs ...string) []string {
	return append([]string{"size", "2", "rendezvous", "@gomca-test-" + rand.Text(), "secret", rand.Text()}, pairs...)
}

func (p *process) beginInit(rank int, pairs []string) (wait func() error) {
	return p.begin("Rank.Init", slices.Concat(pairs, []string{"rank", strconv.Itoa(rank)}), nil)
}

func (j job) tryInit(pairs ...string) [2]error {
	pairs = meeting(pairs...)
	first, second := j[0].beginInit(0, pairs), j[1].beginInit(1, pairs)
	return [2]error{first(), second()}
}

func (j job) init(pairs ...string) {
	j[0].t.Helper()
	errs := j.tryInit(pairs...)
	require.NoError(j[0].t, errors.Join(errs[:]...))
}

// apart returns the way to start a job of four, in which j's processes are ranks 0 and 2.
// Init connects only neighbours, so those two have yet to dial.
func (j job) apart() (init func(pairs ...string)) {
	t := j[0].t
	bystanders, running := newJob(t, cell{}), false
	return func(pairs ...string) {
		t.Helper()
		if running {
			bystanders.do("Rank.Close", nil)
		}
		pairs, running = append(meeting(pairs...), "size", "4"), true
		var waits []func() error
		for rank, p := range []*process{j[0], bystanders[0], j[1], bystanders[1]} {
			waits = append(waits, p.beginInit(rank, pairs))
		}
		for _, wait := range waits {
			require.NoError(t, wait())
		}
		// Neighbours dial each other at once, and the losing dial must have let go of its descriptors.
		// The bystanders come first, since a dial of theirs may have yet to arrive.
		for _, p := range slices.Concat(bystanders[:], j[:]) {
			eventually(t, "no dial is under way", func() bool { return !ask[bool](p, "Jail.Dialling", nil) })
		}
	}
}

func (j job) do(method string, arg any) {
	j[0].t.Helper()
	first, second := j[0].begin(method, arg, nil), j[1].begin(method, arg, nil)
	require.NoError(j[0].t, errors.Join(first(), second()), method)
}

var lastSeed atomic.Int32

// fresh returns a load whose bytes no buffer holds yet.
func fresh(size int, alloc bool) Load {
	return Load{Size: size, Seed: int(lastSeed.Add(1)), Alloc: alloc}
}

// trySend returns the errors of the sender and of the receiver.
func trySend(from, to *process, l Load) [2]error {
	sent, received := from.begin("Rank.Send", l, nil), to.begin("Rank.Recv", l, nil)
	return [2]error{sent(), received()}
}

// send passes a message, and returns the receiver's copy path.
func send(from, to *process, l Load) string {
	from.t.Helper()
	errs := trySend(from, to, l)
	require.NoError(from.t, errors.Join(errs[:]...))
	return to.route().CopyPath
}

// sendStopped passes a large message from a sender that is stopped when its
// receive starts, which is when auto tries cma. If alone is set the receive must
// end without the sender. It returns the receiver's copy path.
func sendStopped(from, to *process, alone bool) string {
	from.t.Helper()
	l := fresh(large, false)
	from.do("Rank.Isend", l)
	to.do("Rank.Probe", nil)
	resume := from.stop()
	to.do("Rank.Irecv", l)
	if alone {
		to.do("Rank.Wait", nil)
		resume()
	} else {
		resume()
		to.do("Rank.Wait", nil)
	}
	from.do("Rank.Wait", nil)
	return to.route().CopyPath
}

// expose returns a load for a new window.
func (p *process) expose(l Load) Load {
	p.t.Helper()
	l.Key = ask[[]byte](p, "Rank.Expose", l)
	return l
}

// access puts new bytes in a window and gets them back. It returns them, and the
// copy paths of the Put and the Get.
func access(from, owner *process, window Load) (Load, [2]string) {
	from.t.Helper()
	l := fresh(min(window.Size, large), false)
	l.Key = window.Key
	from.do("Rank.Put", l)
	put := from.route().CopyPath
	owner.do("Rank.Holds", l)
	from.do("Rank.Get", l)
	return l, [2]string{put, from.route().CopyPath}
}

// accessPaths is access to a new window.
func accessPaths(from, owner *process, alloc bool) [2]string {
	from.t.Helper()
	_, paths := access(from, owner, owner.expose(fresh(large, alloc)))
	return paths
}

func both(path string) [2]string { return [2]string{path, path} }

// exercise moves bytes by every kind of call, each way, and requires vader. Alloc
// memory must be attached; for other memory any path will do.
func (j job) exercise() {
	t := j[0].t
	t.Helper()
	for rank, from := range j {
		to := j[1-rank]
		require.Equal(t, "eager", send(from, to, fresh(100, false)))
		require.Equal(t, "vader", to.route().Transport)
		send(from, to, fresh(large, false))
		require.Equal(t, "attach", send(from, to, fresh(large, true)))
		accessPaths(from, to, false)
		l, paths := access(from, to, to.expose(fresh(large, true)))
		require.Equal(t, both("attach"), paths)
		from.do("Rank.Attach", l)
	}
}

// requireNamed requires that each error holds all the words.
func requireNamed(t *testing.T, errs [2]error, words ...string) {
	t.Helper()
	for side, err := range errs {
		for _, word := range words {
			require.ErrorContains(t, err, word, "side %d of %q", side, errs)
		}
	}
}
