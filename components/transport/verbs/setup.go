//go:build verbs && linux

package verbs

// This file begins and ends a connection, and serves its socket in between.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/gomca/gomca/components/internal/verbsdecl"
	"github.com/gomca/gomca/components/registrar/ibv"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// establish leaves the rest to Close if it fails.
func (c *conn) establish(dialer bool) error {
	ours, err := c.openQueues()
	if err != nil {
		return err
	}
	if err := protocol.Write(c.sock, 0, ours.encode()); err != nil {
		return err
	}
	_, theirs, err := protocol.Read(c.sock, helloSize)
	if err != nil {
		return err
	}
	if c.peer, err = parseHello(theirs); err != nil {
		return err
	}
	c.sequence = ours.Sequence ^ c.peer.Sequence
	c.slots = int(min(ours.Slots, c.peer.Slots))
	c.limits = transport.Limits{MaxFrame: int(min(ours.MaxFrame, c.peer.MaxFrame)), DirectMin: verbsdecl.RDMAMin.Get(c.env.Params)}
	err = errors.Join(c.join(&c.frames, c.peer.Frames, 0), c.join(&c.initiator, c.peer.Target, 0), c.join(&c.target, c.peer.Initiator, 0))
	if err != nil {
		return err
	}
	if err := c.openBuffers(); err != nil {
		return err
	}
	c.workers.Go(func() { c.end(c.cq.watch(c.onEvent)) })

	// The dialer tries the fabric, so that a dial fails, and another transport is
	// used, where the socket gets through and the device does not.
	steps := []func() error{c.sayReady, c.awaitReady, c.watchSocket}
	if dialer {
		steps = []func() error{c.awaitReady, c.watchSocket, c.probe, c.sayReady}
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) openQueues() (hello, error) {
	slots, p := verbsdecl.Slots.Get(c.env.Params), &c.port
	depth := slots + maxNotes
	if err := c.withRoom(
		func() error { return c.cq.open(p, 2*depth+2) },
		func() error { return c.frames.open(p, &c.cq, depth, depth) },
		func() error { return c.initiator.open(p, &c.cq, 1, 1) },
		func() error { return c.target.open(p, &c.cq, 1, 1) },
	); err != nil {
		return hello{}, err
	}
	return hello{
		MTU: p.mtu, Global: p.global, LID: p.lid, GID: p.gid,
		Frames: c.frames.number(), Initiator: c.initiator.number(), Target: c.target.number(),
		Sequence: rand.Uint32(), Slots: uint32(slots), MaxFrame: uint32(verbsdecl.FrameSize.Get(c.env.Params)),
	}, nil
}

// withRoom creates queues. They count as locked memory, so idle registrations give way to them.
func (c *conn) withRoom(steps ...func() error) error {
	for _, create := range steps {
		err := create()
		for errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EPERM) {
			evicted := c.pool.Evict()
			if !evicted {
				break
			}
			err = create()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// join connects a queue pair for the n-th time. Each time has other sequence
// numbers, so that a late packet is not taken for a new one.
func (c *conn) join(q *queuePair, number, n uint32) error {
	if n > 0 {
		if err := q.reset(); err != nil {
			return err
		}
	}
	return q.connect(&c.port, &c.peer, number, c.sequence+n*0x9e3779, verbsdecl.AckTimeout.Get(c.env.Params))
}

func (c *conn) openBuffers() error {
	receives := c.slots + maxNotes
	c.stride = shm.RoundUp(headerSize+c.limits.MaxFrame, 64)
	buffers, r, err := c.pool.Alloc((receives+c.slots)*c.stride, 0, pool.Write, pool.Bypass)
	if err != nil {
		return fmt.Errorf("pinning buffers for frames (see %s): %w", verbsdecl.Slots.Name(), err)
	}
	c.buffers, c.lkey = buffers, r.Handle().(*ibv.Region).LKey
	c.credits, c.arrived = c.slots, make([]arrival, c.slots)
	for slot := range receives {
		c.repost(slot)
	}
	return c.ended
}

func (c *conn) signal(b byte) error {
	_, err := c.sock.Write([]byte{b})
	return err
}

func (c *conn) sayReady() error { return c.signal(signalReady) }

func (c *conn) awaitReady() error {
	var b [1]byte
	if _, err := io.ReadFull(c.sock, b[:]); err != nil {
		return err
	}
	if b[0] != signalReady {
		return fmt.Errorf("the peer sent %q in place of its readiness", b[0])
	}
	return nil
}

// watchSocket makes the end of the socket end every wait for the device.
func (c *conn) watchSocket() error {
	c.workers.Go(func() { c.end(c.serveSocket()) })
	return nil
}

// probeTimeout outlasts a device's default retries, and ends before the listener gives up the handshake.
const probeTimeout = 10 * time.Second

// probe sends an empty note, and waits for the peer's device to acknowledge it.
func (c *conn) probe() error {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sendNote()
	switch err := c.await(ctx, func() bool { return c.notes == 0 }); {
	case err == nil:
		return nil
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return io.EOF // as for any hang-up in a handshake, the next dial tells whether the peer lives
	default:
		// Not wrapped: the peer is alive, and must not be taken for gone.
		return fmt.Errorf("the fabric does not reach the peer; check %s and %s: %s", verbsdecl.Device.Name(), verbsdecl.GIDIndex.Name(), err.Error())
	}
}

// serveSocket returns why the connection has ended. It alone uses the target.
func (c *conn) serveSocket() error {
	var b [1]byte
	for repairs := uint32(0); ; {
		if _, err := io.ReadFull(c.sock, b[:]); err != nil {
			return fmt.Errorf("%w: %w", transport.ErrGone, err)
		}
		switch b[0] {
		case signalRepair:
			repairs++
			if err := c.join(&c.target, c.peer.Initiator, repairs); err != nil {
				return err
			}
			_ = c.signal(signalRepaired) // the next read reports a broken socket
		case signalRepaired:
			c.mu.Lock()
			c.repairing = false
			c.mu.Unlock()
		default:
			return fmt.Errorf("the peer sent the unknown signal %q", b[0])
		}
	}
}

// Close stops the device before it unpins any memory.
func (c *conn) Close() error {
	c.mu.Lock()
	closed := c.closed
	c.closed, c.drained, c.ended = true, true, transport.ErrClosed
	c.mu.Unlock()
	if closed {
		return nil
	}
	_ = c.sock.Close()    // a cancelled handshake has closed it already
	_ = c.cq.file.Close() // nil if it was never opened
	c.workers.Wait()
	err := errors.Join(c.frames.destroy(), c.initiator.destroy(), c.target.destroy(), c.cq.destroy())
	for _, r := range c.exports {
		err = errors.Join(err, c.pool.Deregister(r))
	}
	c.exports = nil
	if c.buffers != nil {
		err = errors.Join(err, c.pool.Free(c.buffers))
	}
	return errors.Join(err, c.release())
}
