// Pubsub is the publisher (rank 0) or a subscriber of the suite topics. The benchmark's driver
// builds and starts it. ../peers/rank.hpp has the same loops for other libraries.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/gomca/gomca/testsuite/bench/internal/host"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

func main() {
	socket := flag.Bool("socket", false, "use a Unix socket for each subscriber")
	flag.Parse()
	open := openTopics
	if *socket {
		open = openSockets
	}
	if err := obey(open); err != nil {
		fmt.Fprintln(os.Stderr, "pubsub:", err)
		os.Exit(1)
	}
}

// A member is one process of the job.
type member struct {
	bus
	rank    int
	sources []int // the ranks whose messages it receives
}

// obey runs the driver's commands until it hangs up.
func obey(open func(ctx context.Context, rank int, sources []int) (bus, error)) error {
	rank, rankErr := strconv.Atoi(os.Getenv("GOMCA_RANK"))
	ranks, sizeErr := strconv.Atoi(os.Getenv("GOMCA_SIZE"))
	if err := errors.Join(rankErr, sizeErr); err != nil {
		return fmt.Errorf("only the benchmark's driver can start this program: GOMCA_RANK and GOMCA_SIZE: %w", err)
	}
	m := member{rank: rank}
	for other := range ranks {
		if (other == 0) != (rank == 0) {
			m.sources = append(m.sources, other)
		}
	}
	return protocol.Obey(rank, func(driver protocol.Driver) (err error) {
		m.bus, err = open(context.Background(), rank, m.sources)
		if err != nil {
			return err
		}
		return driver.Serve(runtime.Version(), m.measure)
	})
}

func (m member) measure(cmd protocol.Command) (protocol.Reply, error) {
	if cmd.Size < headerSize {
		return protocol.Reply{}, fmt.Errorf("a message needs at least %d bytes", headerSize)
	}
	loop := m.subscribe
	if m.rank == 0 {
		loop = m.publish
	}
	if _, err := loop(cmd, cmd.Warmup); err != nil {
		return protocol.Reply{}, err
	}
	before, beforeErr := host.ProcessCPU()
	start := time.Now()
	delay, err := loop(cmd, cmd.Iters)
	elapsed := time.Since(start)
	after, afterErr := host.ProcessCPU()
	if cmd.Pause > 0 {
		elapsed = delay * time.Duration(cmd.Iters)
	}
	return protocol.Reply{Kind: protocol.Done, Value: int64(elapsed), CPU: after - before}, errors.Join(err, beforeErr, afterErr)
}

// publish sends iters messages, and waits for every subscriber's answer to each message of a
// ping-pong, or else to the last. After pauses it returns the delay that the answer reports.
func (m member) publish(cmd protocol.Command, iters int) (delay time.Duration, err error) {
	for i := range iters {
		h := header{number: number(cmd, i)}
		if cmd.Pause > 0 {
			time.Sleep(cmd.Pause)
			h.nanos = time.Now().UnixNano()
		}
		if err := m.send(cmd.Size, h); err != nil {
			return 0, err
		}
		if cmd.Op != protocol.PingPong && i < iters-1 {
			continue
		}
		for source := range m.sources {
			if h, err = m.expect(source, cmd, i); err != nil {
				return 0, err
			}
			delay = time.Duration(h.nanos)
		}
	}
	return delay, nil
}

// subscribe is the other side of publish. After pauses it answers with the messages' median delay.
func (m member) subscribe(cmd protocol.Command, iters int) (median time.Duration, err error) {
	var delays []time.Duration
	for i := range iters {
		h, err := m.expect(0, cmd, i)
		if err != nil {
			return 0, err
		}
		if cmd.Pause > 0 {
			delays = append(delays, time.Since(time.Unix(0, h.nanos)))
		}
		if cmd.Op != protocol.PingPong && i < iters-1 {
			continue
		}
		if len(delays) > 0 {
			slices.Sort(delays)
			median = delays[len(delays)/2]
		}
		if err := m.send(cmd.Size, header{h.number, int64(median)}); err != nil {
			return 0, err
		}
	}
	return median, nil
}

func number(cmd protocol.Command, i int) uint64 { return uint64(cmd.Seed)<<32 + uint64(i) }

// expect receives message i of a loop.
func (m member) expect(source int, cmd protocol.Command, i int) (header, error) {
	h, err := m.receive(source, cmd.Size)
	if err == nil && h.number != number(cmd, i) {
		err = fmt.Errorf("message %d arrived with wrong bytes", i)
	}
	return h, err
}
