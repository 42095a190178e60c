package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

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
		switch {
		case c.Workload.Op != protocol.PingPong || variant(c.Workload) != "":
		case c.Workload.Size <= 64:
			c.limits = []string{"line"}
		default:
			c.limits = []string{"copy"}
		}
		c.only = append([]string{"gomca", "sm", "ucx", "impi", "other"}, c.limits...)
	}
	return cases
}

func tcpCases(sizes []int) (cases []benchCase) {
	for _, size := range sizes {
		c := pingPong(size)
		c.setting = overTCP
		cases = append(cases, c)
	}
	for _, ranks := range []int{2, 4} {
		for _, size := range []int{mib, 8 * mib} {
			cases = append(cases, benchCase{
				Name:     fmt.Sprintf("%s/%s/%dranks", protocol.Allreduce, formatSize(size), ranks),
				Workload: collective(protocol.Allreduce, size, ranks),
				units:    1,
				jobKind:  jobKind{setting: overTCP, ranks: ranks},
			})
		}
	}
	return cases
}

func powersOfTwo(last int) (sizes []int) {
	for size := 1; size <= last; size *= 2 {
		sizes = append(sizes, size)
	}
	return sizes
}

// conditionCases lists ping-pongs as programs meet them outside a benchmark. MPI has nothing like
// a context, so under cancellable the peers run as usual.
func conditionCases(sizes []int) (cases []benchCase) {
	for _, s := range []setting{"", cancellable, unbound} {
		for _, size := range sizes {
			c := pingPong(size)
			c.setting = s
			if s == "" {
				c.Name, c.Workload.Op = c.Name+"/p99", protocol.Tail
			} else {
				c.Name += "/" + string(s)
			}
			cases = append(cases, c)
		}
	}
	return cases
}

// patternCases lists other ways in which programs use messages. Sizes are those of the exchange.
func patternCases(sizes []int) (cases []benchCase) {
	const window = 64
	add := func(op protocol.Op, size, window, units int) {
		c := messageCase(protocol.Workload{Op: op, Size: size, Window: window, Touch: op == protocol.Exchange}, units)
		if window > 1 {
			c.Name += "/x" + strconv.Itoa(window)
		}
		cases = append(cases, c)
	}
	for _, size := range sizes {
		add(protocol.Exchange, size, 1, 1)
	}
	c := cases[0]
	c.Name, c.setting = c.Name+"/"+string(cancellable), cancellable
	cases = append(cases, c)
	add(protocol.AnySource, 8, 1, 2)
	add(protocol.Probe, 8, 1, 2)
	add(protocol.Mixed, 4*kib, 1, 2)
	for _, op := range []protocol.Op{protocol.Exchange, protocol.Tags, protocol.Burst, protocol.Late} {
		add(op, 8, window, window)
		add(op, kib, window, window)
	}
	return cases
}

const (
	idleRanks      = 62
	postedReceives = 10_000
	greetedRanks   = 12
	greetings      = 32
	threads        = 16
)

func crowdCases(sizes []int) (cases []benchCase) {
	for _, s := range []setting{withIdleRanks, withReceives, withWaiter, afterGreetings} {
		for _, size := range sizes {
			c := pingPong(size)
			c.Name, c.setting = c.Name+"/"+string(s), s
			cases = append(cases, c)
		}
	}
	for _, size := range sizes {
		c := messageCase(protocol.Workload{Op: protocol.Threads, Size: size, Window: threads}, 2*threads)
		c.Name, c.setting = fmt.Sprintf("pingpong/%s/%dgoroutines", formatSize(size), threads), withThreads
		cases = append(cases, c)
	}
	for _, size := range sizes {
		c := messageCase(protocol.Workload{Op: protocol.Duplex, Size: size, Window: 1}, 1)
		c.only = []string{"crowded", "other"}
		cases = append(cases, c)
	}
	return append(cases, benchCase{
		Name: "socket-echo/maxprocs1", Workload: protocol.Workload{Op: protocol.Beside, Size: 64, Window: 1},
		units: 1, only: []string{"crowded", "other"}, jobKind: jobKind{setting: oneProc},
	})
}

func launchCrowded(ctx context.Context, t *toolbox) (l launch, err error) {
	switch t.setting {
	case withReceives:
		l, err = t.launchGo(ctx, 2, "rank", "-posted", strconv.Itoa(postedReceives))
	case withWaiter:
		l, err = t.launchGo(ctx, 2, "rank", "-waiter")
	case withIdleRanks:
		l, err = t.launchGo(ctx, 2+idleRanks, "rank", "-pair")
	case afterGreetings:
		l, err = t.launchGo(ctx, greetedRanks, "rank", "-pair", "-greeted", strconv.Itoa(greetings))
	default:
		l, err = t.launchGo(ctx, 2, "rank")
	}
	if t.setting == oneProc {
		l.env = append(l.env, "GOMAXPROCS=1")
	}
	l.ranks = 2 // the others never call the driver
	return l, err
}

func launchAlone(ctx context.Context, t *toolbox) (launch, error) {
	return baseline("-one-thread="+strconv.FormatBool(t.setting == withThreads))(ctx, t)
}
