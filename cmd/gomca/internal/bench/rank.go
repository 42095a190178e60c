package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/params"
)

// The lanes, in order. The last runs only at sizes that are copied once.
const (
	laneSlices = iota
	laneSocket
	laneAlloc
	laneUncached // Alloc memory in a second job, with leave_pinned off
)

const (
	uncachedFrom  = 256 << 10
	roundsPerSize = 15 // what the budget is divided for
	maxGrowth     = 32 // of the iteration count in one step, since a short run is a poor guide
	maxIters      = 1 << 24
)

// Rank is the body of each of the two processes. It takes about as long as budget. Rank 0 writes
// the results to out, for [Run].
func Rank(ctx context.Context, out io.Writer, budget time.Duration) (err error) {
	c, err := comm.Init(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	if c.Size() != 2 {
		return fmt.Errorf("bench: the job has %d ranks, not 2: run \"gomca bench\", which starts its own", c.Size())
	}
	conn, err := connectSocket(ctx, c)
	if err != nil {
		return fmt.Errorf("bench: connecting the ranks: %w", err)
	}
	defer conn.Close()

	largest := slices.Max(sizes)
	heap, scratch := make([]byte, 2*largest), make([]byte, largest)
	newLane := func(l link, buf []byte) *lane {
		return &lane{link: l, rank: c.Rank(), out: buf[:largest], in: buf[largest:], scratch: scratch}
	}
	viaComm := commLink{c, 1 - c.Rank()}
	p := &player{comm: c, lanes: []*lane{laneSlices: newLane(viaComm, heap), laneSocket: newLane(socketLink{conn}, heap)}}
	set, err := params.Load(params.With("singlecopy_leave_pinned", "false"))
	if err != nil {
		return err
	}
	uncached, err := comm.Init(ctx, comm.WithParams(set))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, uncached.Close()) }()
	for _, c := range []*comm.Comm{c, uncached} {
		shared, allocErr := c.Alloc(2 * largest)
		if allocErr != nil {
			return allocErr
		}
		defer func() { err = errors.Join(err, c.Free(shared)) }()
		p.lanes = append(p.lanes, newLane(commLink{c, 1 - c.Rank()}, shared))
	}

	if c.Rank() == 0 {
		return p.lead(ctx, out, budget)
	}
	return p.follow(ctx)
}

// A player is one rank's state.
type player struct {
	comm  *comm.Comm
	lanes []*lane
	seed  uint32
}

// follow runs rank 0's orders until the last.
func (p *player) follow(ctx context.Context) error {
	orders, delayed := make([]order, 1), runDelay()
	for {
		_, _, err := comm.Recv(ctx, p.comm, 0, tagOrder, orders)
		o := orders[0]
		if err != nil || o.Iters == 0 {
			return err
		}
		if o.Size == 0 {
			before := delayed
			delayed = runDelay()
			if err := comm.Send(ctx, p.comm, 0, tagOrder, []time.Duration{max(0, delayed-before)}); err != nil {
				return err
			}
			continue
		}
		if int(o.Lane) >= len(p.lanes) || int(o.Size) > slices.Max(sizes) {
			return fmt.Errorf("bench: rank 0 ordered %+v, which this rank cannot run", o)
		}
		if _, err := p.lanes[o.Lane].run(ctx, o); err != nil {
			return fmt.Errorf("bench: %w", err)
		}
	}
}

// lead measures each size in an equal share of what is left of the budget.
func (p *player) lead(ctx context.Context, out io.Writer, budget time.Duration) error {
	end := time.Now().Add(budget)
	for i, size := range sizes {
		result, err := p.measure(ctx, size, time.Until(end)/time.Duration(len(sizes)-i))
		if err != nil {
			return fmt.Errorf("bench: %w", err)
		}
		if err := json.NewEncoder(out).Encode(result); err != nil {
			return err
		}
	}
	return p.send(ctx, order{})
}

func (p *player) send(ctx context.Context, o order) error {
	return comm.Send(ctx, p.comm, 1, tagOrder, []order{o})
}

// A series is the rounds of one loop on one lane.
type series struct {
	next                order
	samples             []float64 // nanoseconds per iteration
	transport, copyPath string
}

// step runs one round of s, and scales the next to last roundTime.
func (p *player) step(ctx context.Context, s *series, roundTime time.Duration) (time.Duration, error) {
	p.seed++
	s.next.Seed = p.seed
	if err := p.send(ctx, s.next); err != nil {
		return 0, err
	}
	l := p.lanes[s.next.Lane]
	elapsed, err := l.run(ctx, s.next)
	if err != nil {
		return 0, err
	}
	s.transport, s.copyPath = l.path()
	iters := float64(s.next.Iters)
	s.samples = append(s.samples, float64(elapsed)/iters)
	s.next.Iters = uint32(min(max(iters*min(float64(roundTime)/float64(elapsed), maxGrowth), 1), maxIters))
	return elapsed, nil
}

// measure runs rounds of every series in turn for the given time, and at least once.
func (p *player) measure(ctx context.Context, size int, share time.Duration) (Result, error) {
	start, delayed := time.Now(), runDelay()
	end := start.Add(share)
	var all []*series // for each lane, there and back, then streamed
	for i := range p.lanes {
		if i == laneUncached && size < uncachedFrom {
			break
		}
		for _, stream := range []bool{false, true} {
			all = append(all, &series{next: order{Lane: uint32(i), Stream: stream, Size: uint32(size), Iters: 1}})
		}
	}
	roundTime := share / time.Duration(roundsPerSize*len(all))
	for _, s := range all {
		// Calibrate, and throw those samples away.
		for elapsed := time.Duration(0); elapsed < roundTime/8; {
			var err error
			if elapsed, err = p.step(ctx, s, roundTime); err != nil {
				return Result{}, err
			}
		}
		s.samples = nil
	}
	result := Result{Size: size}
	for ; result.Rounds == 0 || time.Now().Before(end); result.Rounds++ {
		for _, s := range all {
			if _, err := p.step(ctx, s, roundTime); err != nil {
				return Result{}, err
			}
		}
	}

	theirs := make([]time.Duration, 1)
	if err := p.send(ctx, order{Iters: 1}); err != nil {
		return Result{}, err
	}
	if _, _, err := comm.Recv(ctx, p.comm, 1, tagOrder, theirs); err != nil {
		return Result{}, err
	}
	result.Delay = float64(max(runDelay()-delayed, theirs[0])) / float64(time.Since(start))

	figures := func(lane int) Figures {
		pingPong, stream := all[2*lane], all[2*lane+1]
		return Figures{
			Latency:   lowerQuartile(pingPong.samples) / 2,
			Bandwidth: float64(size) / lowerQuartile(stream.samples) * float64(time.Second),
			Transport: pingPong.transport,
			CopyPath:  pingPong.copyPath,
		}
	}
	result.Slices, result.Socket = figures(laneSlices), figures(laneSocket)
	result.Alloc = new(figures(laneAlloc))
	if size >= uncachedFrom {
		result.Uncached = new(figures(laneUncached))
	}
	return result, nil
}

func lowerQuartile(samples []float64) float64 {
	return slices.Sorted(slices.Values(samples))[len(samples)/4]
}

// runDelay is how long this process's busiest thread has waited for a processor, where Linux says.
func runDelay() (delay time.Duration) {
	threads, _ := filepath.Glob("/proc/self/task/*/schedstat")
	var longest time.Duration
	for _, path := range threads {
		text, _ := os.ReadFile(path)
		var ran, waited time.Duration
		_, _ = fmt.Sscan(string(text), &ran, &waited)
		if ran > longest {
			longest, delay = ran, waited
		}
	}
	return delay
}
