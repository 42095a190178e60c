package boot

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gomca/gomca/framework/internal/sysfile"
)

// An ancestor is a process from which ours descends.
type ancestor struct {
	pid int
	env []string // as it was when the process started; it has no variable if we may not read it
}

// lineage is read once, since an ancestor that exits would change it. Only readSettings can see it fail.
var lineage = sysfile.Once(ancestors)

// ancestors lists our parent, its parent, and so on, short of process 1. It is empty without
// a /proc that shows our own PID namespace.
func ancestors(files *sysfile.Reader) (list []ancestor) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil
	}
	for pid := os.Getppid(); pid > 1 && len(list) < maxAncestors; pid = parentOf(files, pid) {
		list = append(list, ancestor{pid, strings.Split(files.Read("/proc", strconv.Itoa(pid), "environ"), "\x00")})
	}
	return list
}

const maxAncestors = 32

// parentOf returns 0 if the process has gone.
func parentOf(files *sysfile.Reader, pid int) (parent int) {
	stat := files.Read("/proc", strconv.Itoa(pid), "stat")
	var state string
	_, _ = fmt.Sscan(stat[strings.LastIndexByte(stat, ')')+1:], &state, &parent)
	return parent
}

// setter returns the position of the nearest ancestor that did not itself start with our values
// of some variables. That one set them, and those before it are wrappers such as a shell.
func setter(list []ancestor, env environment, variables ...string) int {
	variables = slices.DeleteFunc(slices.Clone(variables), func(name string) bool { return env(name) == "" })
	if len(variables) == 0 {
		return 0
	}
	for i, a := range list {
		if slices.ContainsFunc(variables, func(name string) bool { return !slices.Contains(a.env, name+"="+env(name)) }) {
			return i
		}
	}
	return len(list)
}

// depth is setter among our own ancestors.
func depth(env environment, variables ...string) int {
	list, _ := lineage()
	return setter(list, env, variables...)
}

// launcherPID returns the ancestor that set some variables, or our parent if none is set, or 0.
func launcherPID(env environment, variables ...string) int {
	list, _ := lineage()
	if i := setter(list, env, variables...); i < len(list) {
		return list[i].pid
	}
	return 0
}
