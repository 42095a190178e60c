package launch

import (
	"bufio"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/cmd/gomca/internal/ptytest"
)

func TestSpread(t *testing.T) {
	cores := [][]int{{0, 4}, {2}}
	require.Equal(t, [][]int{{0, 4}}, spread(cores, 1))
	require.Equal(t, [][]int{{0}, {2}, {4}, {0}}, spread(cores, 4))
}

func TestBindStaysWithinOurMask(t *testing.T) {
	var allowed unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &allowed))
	cfg := shell(allowed.Count()+1, `grep Cpus_allowed_list /proc/self/status | cut -f2`)
	cfg.Bind = true
	out, err := run(t, cfg)
	require.NoError(t, err)
	var used unix.CPUSet
	for _, line := range lines(out) {
		cpu, err := strconv.Atoi(line)
		require.NoError(t, err)
		used.Set(cpu)
	}
	require.Equal(t, allowed, used)
}

func TestOnlyACrowdedJobGetsSlackTimers(t *testing.T) {
	ours, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
	require.NoError(t, err)
	for ranks, want := range map[int]string{2: strconv.Itoa(ours), crowd * runtime.NumCPU(): "320000"} {
		out, err := run(t, shell(ranks, `[ $GOMCA_RANK != 1 ] || cat /proc/self/timerslack_ns`))
		require.NoError(t, err)
		require.Equal(t, []string{want}, lines(out), "%d ranks", ranks)
	}
}

func TestRankZeroReadsTheTerminalAfterAPrompt(t *testing.T) {
	master, tty := ptytest.Open(t)

	cmd := launcher(t, `[ $GOMCA_RANK = 0 ] || exit 0; test -t 0 && printf 'name?' && read -r name && echo "hello $name!"`)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	require.NoError(t, cmd.Start())
	require.NoError(t, master.SetDeadline(time.Now().Add(30*time.Second)))
	screen := bufio.NewReader(master)
	_, err := screen.ReadString('?')
	require.NoError(t, err)
	_, err = master.WriteString("you\n")
	require.NoError(t, err)
	answer, err := screen.ReadString('!')
	require.NoError(t, err)
	require.Contains(t, answer, "hello you!")
	require.NoError(t, cmd.Wait())
}
