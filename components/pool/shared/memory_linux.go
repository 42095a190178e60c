package shared

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/shm"
)

// machineMemory returns the most bytes that this process could ever touch, and whether
// vm.overcommit_memory is 2.
func machineMemory() (size int, strict bool, err error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return 0, false, err
	}
	files, unit := &systemFiles{root: os.DirFS("/")}, int(info.Unit)
	size = withinCgroups(files, int(info.Totalram)*unit, int(info.Totalswap)*unit)
	strict = files.read("proc/sys/vm/overcommit_memory") == "2"
	return size, strict, files.err
}

// systemFiles reads the kernel's settings. One that is absent or hidden reads as empty. So does one
// for which there is no descriptor, but that says nothing of the setting, and so is an error too.
type systemFiles struct {
	root fs.FS
	err  error
}

func (f *systemFiles) read(elements ...string) string {
	text, err := fs.ReadFile(f.root, path.Join(elements...))
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		f.err = fmt.Errorf("%w (raise RLIMIT_NOFILE, ulimit -n)", err)
	}
	return strings.TrimSpace(string(text))
}

// withinCgroups returns how much of the machine's memory and swap our control
// groups allow. A file that is empty sets no limit.
func withinCgroups(files *systemFiles, memory, swap int) int {
	both := math.MaxInt
	for line := range strings.Lines(files.read("proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3) // id:controllers:path
		switch {
		case len(fields) < 3:
		case fields[1] == "": // version 2
			const mount = "sys/fs/cgroup"
			memory = min(memory, lowestLimit(files, mount, fields[2], "memory.max"))
			swap = min(swap, lowestLimit(files, mount, fields[2], "memory.swap.max"))
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			const mount = "sys/fs/cgroup/memory"
			memory = min(memory, lowestLimit(files, mount, fields[2], "memory.limit_in_bytes"))
			both = min(both, lowestLimit(files, mount, fields[2], "memory.memsw.limit_in_bytes"))
		}
	}
	return min(memory+swap, both)
}

// lowestLimit returns the least number in the named file of a group and of its
// ancestors. A container often sees its own group at the root of the mount.
func lowestLimit(files *systemFiles, mount, group, file string) int {
	lowest := math.MaxInt
	for dir := path.Clean("/" + group); ; dir = path.Dir(dir) {
		if n, err := strconv.Atoi(files.read(mount, dir, file)); err == nil && n >= 0 {
			lowest = min(lowest, n)
		}
		if dir == "/" {
			return lowest
		}
	}
}

// allocatePages leaves the segment as it was if it fails. A signal makes the kernel start over,
// so it goes in pieces.
func allocatePages(segment *shm.Segment, offset, length int) error {
	for done := 0; done < length; {
		n := min(length-done, 1<<20)
		switch err := unix.Fallocate(segment.Fd(), 0, int64(offset+done), int64(n)); {
		case err == nil:
			done += n
		case !errors.Is(err, unix.EINTR):
			_ = unix.Fallocate(segment.Fd(), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(offset), int64(done)) // only to save memory
			return err
		}
	}
	return nil
}
