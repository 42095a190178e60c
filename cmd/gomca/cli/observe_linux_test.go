package cli

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

// workVariable says for how long the slow rank is busy.
const workVariable = "SLOW_RANKS_WORK"

// beObserved is the task of three ranks.
func beObserved(ctx context.Context, c *comm.Comm, task string) (err error) {
	sum := make([]int64, 1)
	switch task {
	case "deadlock", "chain": // until rank 0's input ends
		pair, _ := c.Split(ctx, c.Rank()/2, 0)
		switch c.Rank() {
		case 0:
			var input sync.WaitGroup
			input.Go(func() { _, _ = io.Copy(io.Discard, os.Stdin); _ = c.Send(ctx, 0, 7, nil) })
			if task == "chain" {
				input.Wait()
			}
			_, _, err = comm.WaitAny(ctx, []comm.Request{c.Irecv(ctx, 1, 7, nil), c.Irecv(ctx, 0, 7, nil)})
			err = errors.Join(err, comm.Allreduce(ctx, pair, sum, sum, comm.Sum), c.Send(ctx, 2, 0, nil))
		case 1:
			err = errors.Join(c.Send(ctx, 0, 8, nil), comm.Allreduce(ctx, pair, sum, sum, comm.Sum))
		case 2:
			if task == "chain" {
				return receiveRepeatedly(ctx, c)
			}
			_, err = c.Recv(ctx, comm.AnySource, 0, nil)
		}
	case "shared", "behind": // the second until rank 0's input ends
		for i := 0; i < 16 && err == nil; i++ {
			err = c.Barrier(ctx)
		}
		switch {
		case task == "shared":
		case c.Rank() == 0: // it sleeps for rank 1, which is merely late
			go func() { _, _ = io.Copy(io.Discard, os.Stdin); _ = c.Send(ctx, 2, 0, nil) }()
		case c.Rank() == 1:
			for found := false; !found && err == nil; time.Sleep(10 * time.Millisecond) {
				_, found, err = c.Iprobe(2, 0)
			}
		case c.Rank() == 2:
			_, err = c.Recv(ctx, 0, 0, nil)
			err = errors.Join(err, c.Send(ctx, 1, 0, nil))
		}
		err = errors.Join(err, c.Barrier(ctx))
	case "slow":
		work, _ := time.ParseDuration(os.Getenv(workVariable))
		listening := make(chan struct{})
		go func() { // a listener, until Close
			close(listening)
			_, _ = c.Recv(ctx, c.Rank(), 0, nil)
		}()
		<-listening
		err = c.Barrier(ctx) // so that a pause before this adds to the job's length
		for i := 0; i < 5 && err == nil; i++ {
			if c.Rank() == 1 {
				time.Sleep(work / 5)
			}
			err = c.Bcast(ctx, 0, make([]byte, 1<<20))
		}
	case "calls": // more than a rank sends at once, and some side by side
		var both sync.WaitGroup
		for tag := range 2 {
			both.Go(func() {
				for range 1000 {
					receive := c.Irecv(ctx, (c.Rank()+2)%3, tag, make([]byte, 5))
					_ = c.Send(ctx, (c.Rank()+1)%3, tag, make([]byte, 5))
					_, _ = receive.Wait()
				}
			})
		}
		both.Wait()
	}
	return err
}

// receiveRepeatedly waits for a message in one call after another, so that dumps keep coming. The
// launcher prints one only when a new call has waited, and an early one may show another rank in a
// call that it is about to leave.
func receiveRepeatedly(ctx context.Context, c *comm.Comm) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		_, err := c.Recv(attempt, comm.AnySource, 0, nil)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}

// dumpUntil returns the last dump up to a line with the text, and then lets the job end.
func dumpUntil(t *testing.T, task string, texts ...string) (dump string) {
	p := newJob(t, task, "--dump-after", "100ms")
	input, err := p.StdinPipe()
	require.NoError(t, err)
	p.start()
	for missing := true; missing; {
		line := p.line()
		if strings.Contains(line, "what the ranks are doing") {
			dump = ""
		}
		dump, missing = dump+line+"\n", false
		for _, text := range texts {
			missing = missing || !strings.Contains(dump, text)
		}
	}
	require.NoError(t, input.Close())
	rest, status := p.finish()
	require.Zero(t, status, "the dump ended the job: %q", rest)
	return dump + strings.Join(rest, "\n")
}

func TestDumpNamesADeadlock(t *testing.T) {
	t.Parallel()
	dump := dumpUntil(t, "deadlock", "also holds up rank 2")
	assert.Regexp(t, `rank 0 has waited \S+ in WaitAny\(\), at cli/observe_linux_test.go:\d+\n +receive, waiting for a message: rank [01], tag 7`, dump)
	assert.Contains(t, dump, "message with no receive: rank 1, tag 8")
	assert.Regexp(t, `rank 1 has waited \S+ in Allreduce\(8 bytes\) on communicator 2 \(ranks 0, 1\), at cli/observe_linux_test.go:\d+`, dump)
	assert.Contains(t, dump, "rank 0, Allreduce, collective call 1 in communicator 2")
	assert.Regexp(t, `rank 2 has waited \S+ in Recv\(any rank, tag 0\) on the world communicator`, dump)
	assert.Contains(t, dump, "deadlock: rank 0 waits for rank 1, which waits for rank 0\n")
}

func TestDumpCallsAChainOfWaitsNoDeadlock(t *testing.T) {
	t.Parallel()
	dump := dumpUntil(t, "chain", "rank 0 is not waiting", "in Allreduce", "in Recv(")
	assert.NotContains(t, dump, "deadlock")
}

func TestDumpNamesADeadlockBehindALateRank(t *testing.T) {
	t.Parallel()
	dump := dumpUntil(t, "behind", "deadlock: rank 0 waits for rank 2, which waits for rank 0")
	assert.Contains(t, dump, "which lacks ranks 1, 2")
}

func TestReportNamesTheCollComponent(t *testing.T) {
	t.Parallel()
	for component, args := range map[string][]string{"sm": {"--report"}, "tuned": {"--report", "--mca", "coll", "^sm"}} {
		p := newJob(t, "shared", args...)
		p.start()
		lines, status := p.finish()
		require.Zero(t, status, lines)
		assert.Regexp(t, `B\) +`+component+` +vader/eager`, lines[1])
	}
}

// The report compares times, so it can name the rank only if its work is nearly all of the job. A job
// that the machine has drawn out is repeated with more work.
func TestReportNamesASlowRank(t *testing.T) {
	t.Parallel()
	var lines []string
	for work := time.Second; work < time.Minute; work *= 3 {
		p := newJob(t, "slow", "--report", "--mca", "coll", "^sm")
		p.Env = append(p.Env, workVariable+"="+work.String())
		p.start()
		var status int
		lines, status = p.finish()
		require.Zero(t, status, lines)
		require.GreaterOrEqual(t, len(lines), 4, lines)
		drawnOut := slices.ContainsFunc(lines[1:4], func(row string) bool {
			elapsed, err := time.ParseDuration(strings.Fields(row)[1])
			require.NoError(t, err, row)
			return elapsed > work+work/20
		})
		if !drawnOut || strings.Contains(lines[len(lines)-1], "rank 1 is slow") {
			break
		}
	}
	require.Len(t, lines, 5)
	assert.Regexp(t, `^RANK +ELAPSED +WAITING +SENT +RECEIVED +COLLECTIVES +COPY PATHS`, lines[0])
	assert.Regexp(t, `^2 +\S+ +\S+ \(\d+%\) .* \d+ \(5 MiB\) +tuned +.*vader/eager`, lines[3])
	assert.Contains(t, lines[4], "rank 1 is slow")
}

func TestTraceFollowsTheFormat(t *testing.T) {
	t.Parallel()
	p := newJob(t, "calls", "--trace", "trace.json")
	p.start()
	lines, status := p.finish()
	require.Zero(t, status)
	require.Empty(t, lines)

	text, err := os.ReadFile(filepath.Join(p.home, "trace.json"))
	require.NoError(t, err)
	var events []struct {
		Name, Ph string
		Pid, Tid *int
		TS, Dur  *float64
		Args     struct {
			Name        string
			Peer, Bytes int
		}
	}
	require.NoError(t, json.Unmarshal(text, &events))
	names, calls, ends := map[int]string{}, map[string]int{}, map[int]float64{}
	for _, e := range events {
		require.True(t, e.Pid != nil && e.Tid != nil, "%+v", e)
		if e.Ph == "M" {
			require.Equal(t, "process_name", e.Name)
			names[*e.Pid] = e.Args.Name
			continue
		}
		require.True(t, e.Ph == "X" && e.TS != nil && e.Dur != nil && *e.Dur >= 0, "%+v", e)
		require.Greater(t, *e.TS+0.001, ends[*e.Tid], "the events of a thread overlap")
		ends[*e.Tid] = *e.TS + *e.Dur
		calls[names[*e.Pid]+" "+e.Name]++
		if e.Name == "Send" && names[*e.Pid] == "rank 1" {
			require.Equal(t, [2]int{2, 5}, [2]int{e.Args.Peer, e.Args.Bytes})
		}
	}
	want := map[string]int{}
	for _, rank := range []string{"rank 0 ", "rank 1 ", "rank 2 "} {
		for name, n := range map[string]int{"Init": 1, "Barrier": 1, "Irecv": 2000, "Send": 2000, "Wait": 2000, "Close": 1} {
			want[rank+name] = n
		}
	}
	assert.Equal(t, want, calls)
}

func TestTraceOfAKilledJobShowsWhereItHung(t *testing.T) {
	t.Parallel()
	p := newJob(t, stageIdle, "--trace", "trace.json", "--dump-after", "1s")
	p.start()
	for !strings.Contains(p.line(), "deadlock") { //nolint:revive // by then the ranks have reported many times
	}
	require.NoError(t, p.Process.Signal(syscall.SIGTERM))
	p.finish()
	text, err := os.ReadFile(filepath.Join(p.home, "trace.json"))
	require.NoError(t, err)
	assert.True(t, json.Valid(text))
	assert.Contains(t, string(text), `"Recv (unfinished)"`)
}
