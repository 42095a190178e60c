package launch

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// lingerTime is how long a rank's descendants may keep its output open, as
// tee does, after it has exited.
const lingerTime = time.Second

// start starts one rank, from the job's own thread.
func (j *job) start(rank int) (err error) {
	cmd := &exec.Cmd{
		Path:        j.path,
		Args:        append([]string{j.cfg.Program}, j.cfg.Args...),
		Env:         append(slices.Clip(j.env), "GOMCA_RANK="+strconv.Itoa(rank)),
		SysProcAttr: rankAttr(),
	}
	var ours, theirs []*os.File // ends of pipes
	defer func() {
		closeAll(theirs)
		if err != nil {
			closeAll(ours)
		}
	}()
	for _, stream := range []*io.Writer{&cmd.Stdout, &cmd.Stderr} {
		r, w, err := os.Pipe()
		if err != nil {
			return err
		}
		ours, theirs, *stream = append(ours, r), append(theirs, w), w
	}

	switch f, isFile := j.cfg.Stdin.(*os.File); {
	case rank != 0 || j.cfg.Stdin == nil:
	case isFile:
		cmd.Stdin = f
	default:
		// Package exec would copy too, but its Wait would wait for the Read.
		r, w, err := os.Pipe()
		if err != nil {
			return err
		}
		cmd.Stdin, theirs = r, append(theirs, r)
		go func() {
			defer w.Close()
			_, _ = io.Copy(w, j.cfg.Stdin)
		}()
	}

	if j.cpus != nil {
		if err := bindThread(j.cpus[rank-j.own.First]); err != nil {
			return err
		}
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	j.groups[rank] = cmd.Process.Pid
	j.guard.watch(rank, cmd.Process.Pid)
	go j.follow(rank, cmd.Process.Pid, ours)
	return cmd.Process.Release() // package os cannot wait for a stop
}

// follow relays a rank's stdout and stderr, and sends its events.
func (j *job) follow(rank, pid int, pipes []*os.File) {
	var tag string
	if j.cfg.TagOutput {
		tag = "[" + strconv.Itoa(rank) + "] "
	}
	var wg sync.WaitGroup
	var relays []*relay
	for i, to := range []*sink{j.stdout, j.stderr} {
		r := &relay{from: pipes[i], to: to, tag: tag}
		relays = append(relays, r)
		wg.Go(r.run)
	}

	end := j.await(rank, pid)
	at := time.Now()
	j.watcher.noteExit(rank, end.how())
	if end.ExitCode() != 0 {
		j.events <- event{rank: rank, exit: end, at: at}
	}

	sweep := sync.OnceFunc(func() {
		_ = syscall.Kill(-pid, syscall.SIGKILL)
		j.guard.forget(rank)
		for _, r := range relays {
			r.stop()
		}
	})
	timer := time.AfterFunc(lingerTime, sweep)
	wg.Wait()
	timer.Stop()
	sweep()
	j.events <- event{rank: rank, finished: true}
}

// await returns how a rank has ended. Meanwhile it reports each time that the terminal stops it.
func (j *job) await(rank, pid int) *RankError {
	for {
		var status syscall.WaitStatus
		switch _, err := syscall.Wait4(pid, &status, syscall.WUNTRACED, nil); {
		case errors.Is(err, syscall.EINTR):
		case err != nil: // the status was lost
			return &RankError{Rank: rank, Status: 1}
		case status.Signaled():
			return &RankError{Rank: rank, Signal: status.Signal()}
		case status.Exited():
			return &RankError{Rank: rank, Status: status.ExitStatus()}
		case status.StopSignal() == syscall.SIGTTIN, status.StopSignal() == syscall.SIGTTOU:
			j.events <- event{rank: rank, stoppedBy: status.StopSignal()}
		}
	}
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
