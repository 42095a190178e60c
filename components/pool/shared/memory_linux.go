package shared

import (
	"errors"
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

// machineMemory returns the most bytes that this process could ever touch.
func machineMemory() (int, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return 0, err
	}
	unit := int(info.Unit)
	return withinCgroups(os.DirFS("/"), int(info.Totalram)*unit, int(info.Totalswap)*unit), nil
}

// withinCgroups returns how much of the machine's memory and swap our control
// groups allow. A file that is missing or unreadable sets no limit.
func withinCgroups(root fs.FS, memory, swap int) int {
	both := math.MaxInt
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3) // id:controllers:path
		switch {
		case len(fields) < 3:
		case fields[1] == "": // version 2
			const mount = "sys/fs/cgroup"
			memory = min(memory, lowestLimit(root, mount, fields[2], "memory.max"))
			swap = min(swap, lowestLimit(root, mount, fields[2], "memory.swap.max"))
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			const mount = "sys/fs/cgroup/memory"
			memory = min(memory, lowestLimit(root, mount, fields[2], "memory.limit_in_bytes"))
			both = min(both, lowestLimit(root, mount, fields[2], "memory.memsw.limit_in_bytes"))
		}
	}
	return min(memory+swap, both)
}

// lowestLimit returns the least number in the named file of a group and of its
// ancestors. A container often sees its own group at the root of the mount.
func lowestLimit(root fs.FS, mount, group, file string) int {
	lowest := math.MaxInt
	for dir := path.Clean("/" + group); ; dir = path.Dir(dir) {
		text, _ := fs.ReadFile(root, path.Join(mount, dir, file))
		if n, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && n >= 0 {
			lowest = min(lowest, n)
		}
		if dir == "/" {
			return lowest
		}
	}
}

func strictOvercommit() bool {
	mode, _ := os.ReadFile("/proc/sys/vm/overcommit_memory")
	return strings.TrimSpace(string(mode)) == "2"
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
