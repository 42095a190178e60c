package main

import (
	"context"
	"strconv"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

func ofBest(ratio float64) target { return atMost(ratio, "sm", "ucx") }

var messageTargets = map[string][]target{
	"pingpong/8B":                 {ofBest(0.9)},
	"pingpong/1KiB":               {ofBest(0.9)},
	"pingpong/4KiB":               {ofBest(1.0)},
	"pingpong/64KiB":              {ofBest(1.0)},
	"pingpong/64KiB/touched":      {ofBest(1.0)},
	"pingpong/64KiB/alloc":        {ofBest(0.6)},
	"pingpong/1MiB":               {ofBest(0.5)},
	"pingpong/1MiB/touched":       {ofBest(0.65)},
	"pingpong/1MiB/alloc":         {ofBest(0.2)},
	"pingpong/1MiB/alloc/touched": {ofBest(0.5)},
	"pingpong/4MiB":               {ofBest(0.5)},
	"stream/8B":                   {ofBest(0.7)},
	"stream/1MiB":                 {ofBest(0.5)},
}

// variant names the kind of memory and what is done to it, as the end of a case's name.
func variant(w protocol.Workload) (name string) {
	if w.Alloc {
		name += "/alloc"
	}
	if w.Touch {
		name += "/touched"
	}
	return name
}

func messageCase(w protocol.Workload, units int) benchCase {
	return benchCase{Name: string(w.Op) + "/" + formatSize(w.Size) + variant(w), Workload: w, units: units}
}

func pingPong(size int) benchCase {
	return messageCase(protocol.Workload{Op: protocol.PingPong, Size: size, Window: 1}, 2)
}

// pingPongs lists each size in each variant.
func pingPongs(sizes []int) (cases []benchCase) {
	for _, alloc := range []bool{false, true} {
		for _, touch := range []bool{false, true} {
			for _, size := range sizes {
				w := protocol.Workload{Op: protocol.PingPong, Size: size, Window: 1, Alloc: alloc, Touch: touch}
				cases = append(cases, messageCase(w, 2))
			}
		}
	}
	return cases
}

// messageCases adds streams to the ping-pongs. Beside the plain ones runs a limit: one cache line
// passed between the cores, or one copy within a core.
func messageCases(sizes []int) []benchCase {
	const window = 64
	cases := append(pingPongs(sizes),
		messageCase(protocol.Workload{Op: protocol.Stream, Size: 8, Window: window}, window),
		messageCase(protocol.Workload{Op: protocol.Stream, Size: mib, Window: window}, window),
		messageCase(protocol.Workload{Op: protocol.Stream, Size: mib, Window: window, Alloc: true}, window))
	for i := range cases {
		c := &cases[i]
		c.targets = messageTargets[c.Name]
		switch {
		case c.Workload.Op != protocol.PingPong || variant(c.Workload) != "":
		case c.Workload.Size <= 64:
			c.limits = []string{"line"}
		default:
			c.limits = []string{"copy"}
		}
		c.only = append([]string{"gomca", "sm", "ucx", "other"}, c.limits...)
	}
	return cases
}

func powersOfTwo(last int) (sizes []int) {
	for size := 1; size <= last; size *= 2 {
		sizes = append(sizes, size)
	}
	return sizes
}

func sizeCases(sizes []int) []benchCase {
	cases := pingPongs(sizes)
	for i := range cases {
		cases[i].targets = []target{ofBest(1.1)}
	}
	return cases
}

// conditionCases lists ping-pongs as programs meet them outside a benchmark. MPI has nothing like
// a context, so under cancellable the peers run as usual.
func conditionCases(sizes []int) (cases []benchCase) {
	for _, s := range []setting{"", cancellable, unbound} {
		for _, size := range sizes {
			c := pingPong(size)
			if c.setting = s; s == "" {
				c.Name, c.Workload.Op = c.Name+"/p99", protocol.Tail
			} else {
				c.Name += "/" + string(s)
			}
			cases = append(cases, c)
		}
	}
	return cases
}

const (
	idleRanks      = 62
	postedReceives = 10_000
)

func crowdCases(sizes []int) (cases []benchCase) {
	for _, s := range []setting{withIdleRanks, withReceives} {
		for _, size := range sizes {
			c := pingPong(size)
			c.Name, c.setting, c.targets = c.Name+"/"+string(s), s, []target{atMost(1.2, "alone")}
			cases = append(cases, c)
		}
	}
	return cases
}

func launchCrowded(ctx context.Context, t *toolbox) (launch, error) {
	if t.setting == withReceives {
		return t.launchGo(ctx, 2, "rank", "-posted", strconv.Itoa(postedReceives))
	}
	l, err := t.launchGo(ctx, 2+idleRanks, "rank", "-pair")
	l.ranks = 2 // the others never call the driver
	return l, err
}
