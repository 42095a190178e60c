package confined

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/testsuite/internal/suite"
)

// A Jail confines the child process in which its methods run.
type Jail struct {
	mu      sync.Mutex
	ballast []int
}

// A Filter gives system calls a seccomp verdict.
type Filter struct {
	Calls   []uint32
	Verdict uint32
}

func failing(errno unix.Errno, calls ...uint32) Filter {
	return Filter{calls, unix.SECCOMP_RET_ERRNO | uint32(errno)}
}

// Seccomp installs a filter in every thread.
func (*Jail) Seccomp(f Filter, _ *None) error {
	program := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}} // the call's number
	for _, call := range f.Calls {
		program = append(program,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: f.Verdict})
	}
	program = append(program, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	header := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&header)))
	if errno != 0 || thread != 0 {
		return fmt.Errorf("seccomp, thread %d: %w", thread, errno)
	}
	return nil
}

// Undumpable shuts other processes out of this one's memory, as a change of user does.
func (*Jail) Undumpable(None, *None) error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }

func (*Jail) PID(_ None, pid *int) error {
	*pid = os.Getpid()
	return nil
}

// Chroot leaves the process a root that holds only /proc and, as /job, the
// given folder. It is for a process with a mount namespace of its own.
func (*Jail) Chroot(folder string, _ *None) error {
	root := filepath.Join(folder, "root")
	if err := os.MkdirAll(root, 0o755); err != nil {
		return err
	}
	if err := unix.Mount("root", root, "tmpfs", 0, "size=4k"); err != nil {
		return err
	}
	return errors.Join(
		os.Mkdir(root+"/job", 0o755), unix.Mount(folder, root+"/job", "", unix.MS_BIND, ""),
		os.Mkdir(root+"/proc", 0o755), unix.Mount("/proc", root+"/proc", "", unix.MS_BIND|unix.MS_REC, ""),
		unix.Chroot(root), os.Chdir("/"))
}

// ShrinkShm mounts a /dev/shm of one page, and shows that it holds no more. It is
// for a process with a mount namespace of its own.
func (*Jail) ShrinkShm(flags uintptr, _ *None) error {
	if err := unix.Mount("shm", "/dev/shm", "tmpfs", flags, "size=4k"); err != nil {
		return err
	}
	if os.WriteFile("/dev/shm/filler", make([]byte, mib), 0o600) == nil {
		return errors.New("/dev/shm still takes a megabyte")
	}
	return nil
}

// A Limit is a soft resource limit.
type Limit struct {
	Resource int
	Value    uint64
}

func (*Jail) Limit(l Limit, _ *None) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(l.Resource, &limit); err != nil {
		return err
	}
	limit.Cur = l.Value
	return unix.Setrlimit(l.Resource, &limit)
}

// LimitGrowth sets RLIMIT_AS to so many bytes above what is mapped now.
func (j *Jail) LimitGrowth(bytes int, _ *None) error {
	text, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return err
	}
	var pages int
	if _, err := fmt.Sscan(string(text), &pages); err != nil {
		return err
	}
	return j.Limit(Limit{unix.RLIMIT_AS, uint64(pages*os.Getpagesize() + bytes)}, nil)
}

// Lock pins so many bytes for a moment.
func (*Jail) Lock(bytes int, _ *None) error {
	buf := make([]byte, bytes)
	return errors.Join(unix.Mlock(buf), unix.Munlock(buf))
}

// fewDescriptors is the RLIMIT_NOFILE under which descriptors run out.
const fewDescriptors = 128

// LeaveDescriptors lowers RLIMIT_NOFILE and takes all but n of what it allows.
func (j *Jail) LeaveDescriptors(n int, _ *None) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.Limit(Limit{unix.RLIMIT_NOFILE, fewDescriptors}, nil); err != nil {
		return err
	}
	taken, err := suite.TakeDescriptors(fewDescriptors)
	j.ballast = append(j.ballast, taken...)
	if err != nil {
		return err
	}
	return j.drop(n)
}

// Dialling reports whether a goroutine is at either end of a handshake.
func (j *Jail) Dialling(_ None, dialling *bool) error {
	*dialling = suite.Dialling()
	return nil
}

// ReturnDescriptors undoes LeaveDescriptors and FillFlight, but for the limit.
func (j *Jail) ReturnDescriptors(None, *None) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.drop(len(j.ballast))
}

func (j *Jail) drop(n int) (err error) {
	for _, fd := range j.ballast[:n] {
		err = errors.Join(err, unix.Close(fd))
	}
	j.ballast = j.ballast[n:]
	return err
}

// FillFlight leaves descriptors unread in a socket until the kernel lets this
// process pass no more. Root has no such limit.
func (j *Jail) FillFlight(None, *None) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	j.ballast = append(j.ballast, pair[:]...)
	err = j.Limit(Limit{unix.RLIMIT_NOFILE, fewDescriptors}, nil)
	for err == nil {
		err = unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(make([]int, 16)...), nil, 0)
	}
	if errors.Is(err, unix.ETOOMANYREFS) {
		return nil
	}
	return err
}

// A Census is what a process holds.
type Census struct {
	Descriptors, Goroutines int
	Listeners               []Address
}

// An Address is what net.Dial takes.
type Address struct{ Network, Name string }

func (*Jail) Census(_ None, c *Census) error {
	entries, err := os.ReadDir("/proc/self/fd")
	c.Descriptors, c.Goroutines = len(entries), runtime.NumGoroutine()
	for _, entry := range entries {
		var fd int
		_, _ = fmt.Sscan(entry.Name(), &fd)
		if listens, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listens != 1 {
			continue
		}
		switch name, _ := unix.Getsockname(fd); name := name.(type) {
		case *unix.SockaddrUnix:
			c.Listeners = append(c.Listeners, Address{"unix", name.Name})
		case *unix.SockaddrInet4:
			if name.Addr != [4]byte{127, 0, 0, 1} {
				return fmt.Errorf("a job on one host listens on %v", name.Addr)
			}
			c.Listeners = append(c.Listeners, Address{"tcp", fmt.Sprint("127.0.0.1:", name.Port)})
		default:
			return fmt.Errorf("a job on one host listens on %+v", name)
		}
	}
	return err
}
