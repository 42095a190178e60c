package launch

import (
	"crypto/rand"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// newRendezvous returns an address, and a folder to remove afterwards if any.
func newRendezvous() (address, dir string, err error) { return "@gomca-" + rand.Text(), "", nil }

func rankAttr() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// planBinding returns the CPUs of each of n ranks, from those that we may use.
func planBinding(n int) ([][]int, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, fmt.Errorf("read the launcher's CPU affinity: %w; run without it", err)
	}
	var cores [][]int
	index := make(map[string]int) // a core's list of threads, to its place in cores
	for cpu, left := 0, allowed.Count(); left > 0; cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		left--
		siblings, err := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu))
		if i, seen := index[string(siblings)]; seen && err == nil {
			cores[i] = append(cores[i], cpu)
		} else {
			index[string(siblings)] = len(cores)
			cores = append(cores, []int{cpu})
		}
	}
	return spread(cores, n), nil
}

// spread gives each rank a whole core if there are enough. Otherwise ranks get
// one hardware thread each, going round the cores.
func spread(cores [][]int, n int) [][]int {
	if n <= len(cores) {
		return cores[:n]
	}
	var plan [][]int
	depth := 0
	for _, core := range cores {
		depth = max(depth, len(core))
	}
	for thread := 0; len(plan) < n; thread = (thread + 1) % depth {
		for _, core := range cores {
			if thread < len(core) {
				plan = append(plan, core[thread:thread+1])
			}
		}
	}
	return plan[:n]
}

// bindThread binds the calling thread, and so the processes that it starts.
func bindThread(cpus []int) error {
	var set unix.CPUSet
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	return os.NewSyscallError("sched_setaffinity", unix.SchedSetaffinity(0, &set))
}

// A crowded job has at least crowd ranks for each CPU.
const (
	crowd        = 16
	slackPerRank = 20 * time.Microsecond
	maxSlack     = 4 * time.Millisecond
)

// slackenTimers lets the timers of a crowded job's ranks fire late, by less than
// a rank waits for a CPU anyway. Each rank's Go runtime otherwise wakes a thread
// every 20 µs, which takes a third of the machine. The calling thread passes the
// setting to the processes that it starts.
func slackenTimers(ranks int) {
	if each := ranks / runtime.NumCPU(); each >= crowd {
		// A refusal only costs time.
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(min(time.Duration(each)*slackPerRank, maxSlack)), 0, 0, 0)
	}
}

// withoutSIGTTOU calls f, on a locked thread, so that it may change the terminal from the background.
func withoutSIGTTOU(f func()) {
	var only, before unix.Sigset_t
	only.Val[0] = 1 << (unix.SIGTTOU - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &only, &before) // it fails only for a bad argument
	f()
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
}
