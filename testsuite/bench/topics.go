package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// topicCases lists a ping-pong at each size, and then short messages in one direction.
func topicCases(sizes []int) (cases []benchCase) {
	for _, size := range sizes {
		cases = append(cases, benchCase{
			Name:     "oneway/" + formatSize(size),
			Workload: protocol.Workload{Op: protocol.PingPong, Size: size, Window: 1},
			units:    2,
		})
	}
	stream := protocol.Workload{Op: protocol.Bulk, Size: 64, Window: 1}
	paced := stream
	paced.Pause = time.Millisecond
	return append(cases,
		benchCase{Name: "stream/64B", Workload: stream, units: 1},
		benchCase{Name: "stream/64B/8subscribers", Workload: stream, units: 1, jobKind: jobKind{ranks: 9}},
		benchCase{Name: "paced/64B", Workload: paced, units: 1},
	)
}

// launchTopic places its ranks as launchIceoryx does. The kernel places those of the contenders that never poll.
func launchTopic(ctx context.Context, t *toolbox) (launch, error) {
	l, err := t.launchGo(ctx, t.ranks, "pubsub")
	if t.crowded() {
		l.env = nil // the profile is the pair's
	}
	return l, err
}

func launchFanOut(ctx context.Context, t *toolbox) (launch, error) {
	program, err := t.build(ctx, "testsuite/bench/pubsub")
	if err != nil {
		return launch{}, err
	}
	return t.gomcaRun(ctx, t.ranks, program, "-socket")
}

func launchZeroMQ(ctx context.Context, t *toolbox) (launch, error) {
	program, err := t.buildPeer(ctx, "zeromq", "libzmq3-dev", "-lzmq")
	if err != nil {
		return launch{}, err
	}
	return t.gomcaRun(ctx, t.ranks, program)
}

// launchIceoryx binds a pair of ranks, since two that poll on one core would take a time slice for each message.
func launchIceoryx(ctx context.Context, t *toolbox) (launch, error) {
	flags := []string{"-liceoryx_posh", "-liceoryx_hoofs", "-liceoryx_platform", "-pthread"}
	if headers, _ := filepath.Glob("/usr/include/iceoryx/v2.0.*"); len(headers) > 0 { // the pattern is valid
		flags = append(flags, "-I"+headers[0])
	}
	program, err := t.buildPeer(ctx, "iceoryx", "libiceoryx-posh-dev", flags...)
	if err == nil && t.stopDaemon == nil {
		t.stopDaemon, err = startRouDi(ctx)
	}
	if err != nil {
		return launch{}, err
	}
	return t.bound(ctx, t.ranks, program)
}

// buildPeer compiles peers/NAME.cpp, which needs the given Debian package.
func (t *toolbox) buildPeer(ctx context.Context, name, debian string, flags ...string) (string, error) {
	program := filepath.Join(t.dir, name)
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	source, err := t.source("peers/" + name + ".cpp")
	if err != nil {
		return "", err
	}
	cxx := []string{"c++", "-std=c++17", "-O2", "-o", program, source}
	if _, err := output(ctx, "", nil, append(cxx, flags...)...); err != nil {
		return "", fmt.Errorf("install g++ and %s, or use -peers socket: %w", debian, err)
	}
	return program, nil
}

// startRouDi starts iceoryx's daemon and waits until it is ready. A host can have only one,
// so this fails if another is running. The daemon removes its shared memory on SIGTERM.
func startRouDi(ctx context.Context) (stop func(), err error) {
	ctx, terminate := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, "iox-roudi", "--log-level", "warning")
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay, cmd.Stderr = exitTimeout, os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		terminate()
		return nil, fmt.Errorf("install iceoryx, or use -peers socket: %w", err)
	}
	stop = func() {
		terminate()
		_ = cmd.Wait() // it reports our own signal
	}
	defer time.AfterFunc(replyTimeout, terminate).Stop()
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if strings.Contains(lines.Text(), "ready for clients") {
			go func() { _, _ = io.Copy(io.Discard, stdout) }()
			return stop, nil
		}
	}
	stop()
	return nil, errors.New("iox-roudi ended before it was ready: is another one running?")
}
