package launch

import (
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"sync/atomic"
	"syscall"
)

// guardScript keeps a table of lines "rank group", where no group clears the
// entry. Its input ends when the launcher does, however that happens; it then
// kills the groups in the table and removes the folder $2.
const guardScript = `trap '' HUP INT QUIT TERM
while read -r rank group; do eval "g$rank=\$group"; done
rank=0
while [ $rank -lt $1 ]; do
	eval "group=\$g$rank"
	[ -z "$group" ] || kill -s KILL -- "-$group"
	rank=$((rank + 1))
done
[ -z "$2" ] || /bin/rm -rf -- "$2"`

// A guard knows which process groups belong to the job, and has a process that
// kills them if the launcher dies. Where there is no /bin/sh the ranks still
// die, on Linux, by their parent-death signal, but their children do not.
type guard struct {
	watched []atomic.Bool // by rank
	cmd     *exec.Cmd     // nil if it could not be started
	table   io.WriteCloser
}

func startGuard(ranks int, dir string) *guard {
	g := &guard{watched: make([]atomic.Bool, ranks)}
	cmd := exec.Command("/bin/sh", "-c", guardScript, "gomca-guard", strconv.Itoa(ranks), dir)
	cmd.Env = []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of reach of signals for our group
	table, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		g.cmd, g.table = cmd, table
	}
	return g
}

func (g *guard) watch(rank, group int) {
	g.watched[rank].Store(true)
	if g.cmd != nil {
		fmt.Fprintln(g.table, rank, group)
	}
}

// forget is called once a group is gone, since its number may then be reused.
func (g *guard) forget(rank int) {
	g.watched[rank].Store(false)
	if g.cmd != nil {
		fmt.Fprintln(g.table, rank)
	}
}

func (g *guard) watches(rank int) bool { return g.watched[rank].Load() }

func (g *guard) stop() {
	if g.cmd != nil {
		_ = g.table.Close()
		_ = g.cmd.Wait()
	}
}
