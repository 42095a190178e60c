package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

const (
	replyTimeout = 2 * time.Minute // for a start or a round
	exitTimeout  = time.Minute     // for each of hanging up and SIGTERM
	maxRoundTime = 5 * time.Second
)

// A job is a contender's running ranks. Between calls of measure they sleep.
type job struct {
	name, about string
	ranks       []*rankConn
	broken      bool // a rank may be stuck in a loop, where it cannot see us hang up

	terminate context.CancelFunc
	exited    chan struct{}
	exitErr   error // valid once exited is closed
}

type rankConn struct {
	*net.UnixConn
	lines *bufio.Reader
}

// startJob runs the launch command and waits until every rank is ready. Cancelling ctx ends the job.
func startJob(ctx context.Context, name string, l launch, socket string) (*job, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: socket})
	if err != nil {
		return nil, err
	}
	defer listener.Close()

	ctx, terminate := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, l.argv[0], l.argv[1:]...)
	cmd.Env = append(append(os.Environ(), l.env...), protocol.SocketEnv+"="+socket)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = exitTimeout
	if err := cmd.Start(); err != nil {
		terminate()
		return nil, err
	}
	j := &job{name: name, ranks: make([]*rankConn, l.ranks), terminate: terminate, exited: make(chan struct{})}
	go func() {
		j.exitErr = cmd.Wait()
		close(j.exited)
		_ = listener.Close() // ends an Accept that nobody will answer
	}()

	for range l.ranks {
		if err := j.accept(listener); err != nil {
			j.broken = true
			return nil, errors.Join(err, j.stop())
		}
	}
	j.about = strings.TrimSuffix(j.about+", "+l.about, ", ")
	return j, nil
}

// accept admits one rank.
func (j *job) accept(listener *net.UnixListener) error {
	_ = listener.SetDeadline(time.Now().Add(replyTimeout)) // fails only if closed, as Accept then reports
	conn, err := listener.AcceptUnix()
	if errors.Is(err, net.ErrClosed) {
		<-j.exited
		return errors.Join(errors.New("the launcher exited before its ranks were ready"), j.exitErr)
	} else if err != nil {
		return err
	}
	r := &rankConn{UnixConn: conn, lines: bufio.NewReader(conn)}
	reply, err := r.expect(protocol.Ready)
	if err == nil && (reply.Value >= int64(len(j.ranks)) || j.ranks[reply.Value] != nil) {
		err = fmt.Errorf("unexpected rank %d in a job of %d", reply.Value, len(j.ranks))
	}
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	j.ranks[reply.Value], j.about = r, reply.Text
	return nil
}

// expect reads a reply of the given kind.
func (r *rankConn) expect(kind protocol.Kind) (protocol.Reply, error) {
	if err := r.SetReadDeadline(time.Now().Add(replyTimeout)); err != nil {
		return protocol.Reply{}, err
	}
	line, err := r.lines.ReadSlice('\n')
	if err != nil {
		return protocol.Reply{}, fmt.Errorf("no reply: %w", err)
	}
	reply, err := protocol.ParseReply(string(line[:len(line)-1]))
	switch {
	case err != nil:
	case reply.Kind == protocol.Fail:
		err = errors.New(reply.Text)
	case reply.Kind != kind:
		err = fmt.Errorf("got %q, want %s", reply, kind)
	}
	return reply, err
}

// measure runs a command on every rank. It returns rank 0's times, the sum of the CPU times, and
// the last path that a rank reports, once all of them have checked their bytes.
func (j *job) measure(c protocol.Command) (m measurement, err error) {
	for _, r := range j.ranks {
		_, _ = fmt.Fprintln(r, c) // a dead rank shows in the read, after any last words
	}
	for n, r := range j.ranks {
		reply, rankErr := r.expect(protocol.Done)
		if rankErr != nil {
			err = errors.Join(err, fmt.Errorf("%s, rank %d: %w", j.name, n, rankErr))
			j.broken = true
			j.terminate()
		}
		if n == 0 {
			m.elapsed, m.lap = time.Duration(reply.Value), reply.Lap
		}
		m.cpu += reply.CPU
		m.path = cmp.Or(reply.Text, m.path)
	}
	return m, err
}

// stop hangs up and waits for the launcher. It reports an unclean exit, unless the job had
// already failed.
func (j *job) stop() error {
	defer j.terminate()
	for _, r := range j.ranks {
		if r != nil {
			_ = r.Close() // nothing is buffered
		}
	}
	if j.broken {
		j.terminate()
	}
	defer time.AfterFunc(exitTimeout, j.terminate).Stop()
	<-j.exited
	if j.exitErr != nil && !j.broken {
		return fmt.Errorf("stopping %s: %w", j.name, j.exitErr)
	}
	return nil
}
