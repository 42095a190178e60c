package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/gomca/gomca/testsuite/bench/internal/host"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// scaleRanks lists the sizes of the subject's jobs. Its peers run only peerRanks.
var scaleRanks = []int{25, peerRanks, 128, 256}

const (
	peerRanks = 64
	// neighbours is more than the peers that get a fast box.
	neighbours = 8
	// idleTime is long enough for a rank to give back the memory that it no longer uses.
	idleTime = 3 * time.Second
)

// limitFiles goes before a command that is to have 4,096 descriptors in each process.
var limitFiles = []string{"sh", "-c", `ulimit -n 4096 && exec "$@"`, "sh"}

// runScale runs whole jobs, one after another, and reports their time and shared memory.
// A case is named by its number of ranks.
func runScale(ctx context.Context, t *toolbox, contenders map[string]contender, sizes []int, out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "machine\t%s\n", describeMachine())
	fmt.Fprintf(w, "job\tstart, a message from every rank to every other, 1 MiB to each of %d neighbours, finish\n", neighbours)
	fmt.Fprint(w, "time\tof the whole job, and of its step of 1 MiB, which is there to fill the fast boxes\n")
	fmt.Fprint(w, "memory\tresident shared memory of a rank that has then been idle for 3 s; a page counts in parts for those that map it\n\n")
	fmt.Fprintln(w, "contender\tranks\tmessage\t     time\t    1 MiB\tmean memory\tmost memory")
	var lines lineTimes
	for i, name := range t.contenders {
		counts := scaleRanks
		if i > 0 {
			counts = []int{peerRanks}
		}
		for _, t.ranks = range counts {
			if !t.cases.MatchString(strconv.Itoa(t.ranks)) {
				continue
			}
			l, err := contenders[name](ctx, t)
			if err != nil {
				return fmt.Errorf("starting %s: %w", name, err)
			}
			l.argv = slices.Concat(limitFiles, l.argv)
			for _, size := range sizes {
				lines.measure()
				start := time.Now()
				job, err := wholeJob(ctx, name, l, filepath.Join(t.dir, "scale.sock"), size)
				if err != nil {
					return err
				}
				fmt.Fprintf(w, "%s\t%5d\t%7s\t%7.1f s\t%7.1f s\t%7.2f MiB\t%7.2f MiB\n", name, t.ranks, formatSize(size),
					(time.Since(start) - idleTime).Seconds(), job.lastStep.Seconds(), job.mean/mib, job.most/mib)
			}
		}
	}
	fmt.Fprintf(w, "\ncores\t%s\n", lines)
	return w.Flush()
}

// A jobCost is what a whole job has used.
type jobCost struct {
	mean, most float64 // of its ranks' shared memory, in bytes
	lastStep   time.Duration
}

func wholeJob(ctx context.Context, name string, l launch, socket string, size int) (cost jobCost, err error) {
	j, err := startJob(ctx, name, l, socket)
	if err != nil {
		return cost, fmt.Errorf("starting %s: %w", name, err)
	}
	defer func() { err = errors.Join(err, j.stop()) }()
	for _, w := range []protocol.Workload{
		{Op: protocol.Neighbours, Size: size, Window: l.ranks - 1},
		{Op: protocol.Neighbours, Size: mib, Window: neighbours},
	} {
		start := time.Now()
		if _, err := j.measure(protocol.Command{Workload: w, Iters: 1, Seed: uint32(w.Size)}); err != nil {
			return cost, err
		}
		cost.lastStep = time.Since(start)
	}
	time.Sleep(idleTime)
	for _, r := range j.ranks {
		bytes, err := host.SharedMemory(r.UnixConn)
		if err != nil {
			return cost, err
		}
		cost.mean, cost.most = cost.mean+float64(bytes)/float64(l.ranks), max(cost.most, float64(bytes))
	}
	return cost, nil
}
