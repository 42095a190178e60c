package smcore

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// A connection between guests takes the place of a Unix socket. A program may count on that
// socket's buffer, as two ends do that both write before they read. So each direction is one ring
// that holds at least as much, and the sender keeps it for the connection's life: it needs nothing
// from its peer to go on after a pause. A quiet sender returns only the ring's free pages to the
// system, and its next frames fault them in again.

const (
	guestFrame = 32 << 10
	// guestStep is how often a consumer publishes. It is short, since what is unpublished can be
	// neither written nor trimmed.
	guestStep = 4 << 10
	// maxGuestRing bounds what a guest can make us map and touch, unless our own sockets hold more.
	maxGuestRing = 32 << 20

	// A sender is quiet if it has written less than quietTraffic bytes of its ring in quietInterval.
	quietInterval = 500 * time.Millisecond
	quietTraffic  = 16 << 10
)

// guestCapacity returns the capacity of a ring that takes whatever the socket would.
//
// Linux accepts another packet as long as less than SO_SNDBUF is queued, and a packet has up to
// 32 KiB of pages and one page more. It charges more for each packet than a ring does for a record.
// A ring may be unable to use a frame's length at its end, a frame that the peer has read in part,
// and an unpublished step. One more step covers the few lines that it keeps free.
func guestCapacity(sock *net.UnixConn) (int, error) {
	raw, err := sock.SyscallConn()
	if err != nil {
		return 0, err
	}
	var buffer int
	var optionErr error
	err = raw.Control(func(fd uintptr) { buffer, optionErr = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF) })
	packet := max(32<<10, pageSize) + pageSize
	capacity := max(buffer+packet+2*guestFrame+2*guestStep, 4*guestFrame)
	return shm.RoundUp(capacity, pageSize) - guestRingAt - shm.RingSize(0), errors.Join(err, os.NewSyscallError("getsockopt", optionErr))
}

// guests makes the connections of one component.
type guests struct{ name string }

// setup has the dialer send the segment, and the listener accept it or say why it will not.
func (g guests) setup(sock *net.UnixConn, dialer bool) (transport.Conn, error) {
	capacity, err := guestCapacity(sock)
	if err != nil {
		return nil, err
	}
	if capacity > maxBox {
		return nil, fmt.Errorf("no ring holds as much as a socket here: lower net.core.wmem_default to under %d", maxBox)
	}
	if dialer {
		return g.propose(sock, capacity)
	}
	conn, err := g.consider(sock, capacity)
	if err != nil {
		refuse(sock, err)
		return nil, err
	}
	if err := shm.SendSegments(sock, hello{}.encode()); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func (g guests) propose(sock *net.UnixConn, capacity int) (transport.Conn, error) {
	segment, err := shm.NewSegment("gomca-"+g.name+"-pair", 2*guestHalfSize(capacity))
	if err != nil {
		return nil, err
	}
	defer segment.Close()
	if err := shm.SendSegments(sock, hello{geometry: geometry{box: capacity}}.encode(), segment); err != nil {
		return nil, err
	}
	if _, _, err := receiveHello(sock, 0); err != nil {
		return nil, err
	}
	return g.connect(sock, 0, capacity, segment)
}

func (g guests) consider(sock *net.UnixConn, least int) (transport.Conn, error) {
	theirs, segments, err := receiveHello(sock, 1)
	if err != nil {
		return nil, err
	}
	defer closeAll(segments)
	capacity, most := theirs.box, max(least, maxGuestRing)
	if capacity < least || capacity > most || capacity%lineSize != 0 {
		return nil, fmt.Errorf("the peer proposed rings of %d bytes, which is not a multiple of %d from %d to %d", capacity, lineSize, least, most)
	}
	return g.connect(sock, 1, capacity, segments[0])
}

func (g guests) connect(sock *net.UnixConn, side, capacity int, segment *shm.Segment) (transport.Conn, error) {
	mem, err := segment.Map(0, 2*guestHalfSize(capacity), true)
	if err != nil {
		return nil, err
	}
	ourBell, ourRing := guestHalf(mem, capacity, side)
	theirBell, theirRing := guestHalf(mem, capacity, 1-side)
	bell, err := shm.NewDoorbell(sock, ourBell, theirBell)
	if err != nil {
		return nil, errors.Join(err, shm.Unmap(mem))
	}
	c := &guestConn{mem: mem}
	c.Out, c.In, c.Bell, c.Name = shm.NewProducer(ourRing), shm.NewConsumer(theirRing), bell, g.name
	c.In.PublishEvery(guestStep)
	c.FrameLimits.MaxFrame = guestFrame
	c.Divert = c.sendAndWatch
	return c, nil
}

// A guestConn is a [transport.Conn] over two rings.
type guestConn struct {
	shm.Conn
	mem []byte

	// The sender's. The timer uses them too, by AsSender.
	written   uint64 // the ring's position at the timer's last look
	trimmedAt uint64 // what the peer had consumed at the latest trim
}

// sendAndWatch is Send while no trim is scheduled. It schedules one.
func (c *guestConn) sendAndWatch(h transport.Header, p []byte) error {
	c.Divert = nil
	time.AfterFunc(quietInterval, c.trim)
	return c.Send(h, p)
}

// trim returns the free pages of a quiet sender's ring to the system. It looks again later, unless
// the connection has ended or nothing more can become free before the next Send.
//
// It touches the ring only as the sender, which is never during or after Close. So Close need
// neither stop it nor wait for it.
func (c *guestConn) trim() {
	if c.Err() != nil {
		return
	}
	again := true
	c.AsSender(func() {
		written, consumed := c.Out.Written(), c.Out.Consumed()
		traffic := written - c.written
		c.written = written
		if traffic < quietTraffic && consumed != c.trimmedAt {
			c.Out.Trim()
			c.trimmedAt = consumed
		}
		if traffic == 0 && written-consumed < guestStep {
			again, c.Divert = false, c.sendAndWatch
		}
	})
	if again {
		time.AfterFunc(quietInterval, c.trim)
	}
}

// Close implements [transport.Conn].
func (c *guestConn) Close() error {
	first := c.Shutdown()
	if !first {
		return nil
	}
	return errors.Join(c.Bell.Close(), shm.Unmap(c.mem))
}

// Count implements [transport.Counter].
func (c *guestConn) Count(add func(string, uint64)) { add("mapped_bytes", uint64(len(c.mem))) }
