package main

import (
	"fmt"
	"os/exec"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// crowdedCases lists programs of more ranks than a small machine has cores. The sizes are those of
// the ring's messages and of Alltoall's blocks. A collective call runs by the default components,
// and again by tuned alone, which sends messages as the peers do.
func crowdedCases(sizes []int) (cases []benchCase) {
	add := func(op protocol.Op, size int, s setting, rankCounts ...int) {
		for _, ranks := range rankCounts {
			c := benchCase{
				Name:     fmt.Sprintf("%s/%s/%dranks", op, formatSize(size), ranks),
				Workload: protocol.Workload{Op: op, Size: size, Window: 2, Touch: true},
				units:    1,
				jobKind:  jobKind{setting: s, ranks: ranks},
			}
			if op == protocol.Allreduce || op == protocol.Alltoall {
				c.Workload = collective(op, size, ranks)
			}
			if s != "" {
				c.Name += "/" + string(s)
			}
			cases = append(cases, c)
		}
	}
	for _, size := range sizes {
		add(protocol.Ring, size, "", 4, 8, 16)
		add(protocol.Ring, size, overTCP, 4, 8)
		add(protocol.Ring, size, withStrangers, 4)
		for _, op := range []protocol.Op{protocol.RingRecv, protocol.RingTest, protocol.RingIprobe} {
			add(op, size, "", 6)
		}
	}
	add(protocol.Ring, 256*kib, withStrangers, 4)
	add(protocol.Allreduce, 8, withStrangers, 8)
	add(protocol.Solver, kib, withStrangers, 4)
	add(protocol.Allreduce, 8, overTCP, 4, 8)
	for _, s := range []setting{byTuned, ""} {
		add(protocol.Allreduce, 8, s, 4, 8, 16)
		add(protocol.Allreduce, 64*kib, s, 4, 8, 16)
		for _, size := range sizes {
			add(protocol.Alltoall, size, s, 4, 8, 16)
			add(protocol.Solver, size, s, 4)
		}
	}
	return cases
}

// startStrangers starts two processes that belong to no job and never sleep. They run until stop is
// called, or until the driver has gone.
func startStrangers() (stop func(), err error) {
	var started []*exec.Cmd
	stop = func() {
		for _, cmd := range started {
			_ = cmd.Process.Kill() // fails only if an interrupt has ended it already
			_ = cmd.Wait()         // reports the signal
		}
	}
	for range 2 {
		cmd := exec.Command("sh", "-c", "while kill -0 $PPID; do :; done")
		if err := cmd.Start(); err != nil {
			stop()
			return nil, fmt.Errorf("starting a busy process: %w", err)
		}
		started = append(started, cmd)
	}
	return stop, nil
}
