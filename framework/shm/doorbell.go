package shm

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/raceedge"
	"github.com/gomca/gomca/framework/internal/rlimit"
	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// MaxOffers is the number of segments that one end of a [Doorbell] may offer.
const MaxOffers = 64

// BellSize is the shared memory that each end of a doorbell needs:
//
//	0            8                   16
//	+------------+-------------------+
//	| wait flags | dropped segments  |
//	+------------+-------------------+
//
// That end sets the flag of each event that it waits for, and the bit of each offered
// segment that it had no descriptor for. The other end clears what it acts on.
const BellSize = 16

type bellWords struct{ waiting, dropped *atomic.Uint64 }

func newBellWords(mem []byte) bellWords {
	words := Words(mem[:BellSize])
	return bellWords{&words[0], &words[1]}
}

// Each byte on a doorbell's socket is a ring, or comes with a descriptor:
//
//	0        wake up
//	1 + n    this descriptor is my segment n
//	255      a post, with a descriptor or without
var ringByte [1]byte

// A Doorbell is one end of the means by which two processes wake each other,
// pass segments and notice a death. Its methods may be called concurrently.
type Doorbell struct {
	ours, theirs bellWords
	offered      atomic.Uint64 // a bit for each of our segments that we have passed

	gone    atomic.Bool
	setGone func()
	done    chan struct{} // closed once gone is set

	// There is a socket, or else the other end is in this process.
	sock  *net.UnixConn
	raw   syscall.RawConn
	local *Doorbell

	mu       sync.Mutex // guards what follows, and reading the socket
	wakes    [2]func()  // for Readable and Writable
	receiver receiver
	offers   map[int]offer
	inbox    *inbox // nil unless the doorbell takes posts, which it does in place of offers
}

type offer struct {
	segment *Segment
	err     error
}

func newDoorbell(ours, theirs []byte) *Doorbell {
	d := &Doorbell{ours: newBellWords(ours), theirs: newBellWords(theirs), done: make(chan struct{})}
	d.setGone = sync.OnceFunc(func() {
		d.gone.Store(true)
		d.wake()
		close(d.done)
	})
	return d
}

// NewDoorbell takes over a connected socket. Ours and theirs are [BellSize] bytes of
// shared memory each, which the peer passes the other way round. They must stay
// mapped until Close.
func NewDoorbell(sock *net.UnixConn, ours, theirs []byte) (*Doorbell, error) {
	return startDoorbell(sock, ours, theirs, nil)
}

func startDoorbell(sock *net.UnixConn, ours, theirs []byte, in *inbox) (*Doorbell, error) {
	raw, err := sock.SyscallConn()
	if err != nil {
		return nil, fmt.Errorf("shm: doorbell: %w", err)
	}
	d := newDoorbell(ours, theirs)
	d.sock, d.raw, d.inbox = sock, raw, in
	go d.watch()
	return d, nil
}

func newLocalDoorbells() (a, b *Doorbell) {
	memA, memB := make([]byte, BellSize), make([]byte, BellSize)
	a, b = newDoorbell(memA, memB), newDoorbell(memB, memA)
	a.local, b.local = b, a
	return a, b
}

// Arm asks the peer to ring for the events, and has wake called when it does or
// when it is gone. The caller must then look again for what it awaits, and at
// [Doorbell.Gone], before it sleeps.
func (d *Doorbell) Arm(e transport.Events, wake func()) {
	d.mu.Lock()
	if e&transport.Readable != 0 {
		d.wakes[0] = wake
	}
	if e&transport.Writable != 0 {
		d.wakes[1] = wake
	}
	d.mu.Unlock()
	d.ours.waiting.Or(uint64(e))
}

// Disarm spares the peer a ring that is no longer needed.
func (d *Doorbell) Disarm(e transport.Events) { d.ours.waiting.And(^uint64(e)) }

// Ring wakes the peer if it is armed for the event. Call it after the atomic
// store that made the event true. It makes no system call otherwise.
func (d *Doorbell) Ring(e transport.Events) {
	raceedge.Fence()
	if d.theirs.waiting.Load()&uint64(e) != 0 {
		d.ring(e)
	}
}

// ring stays out of line, so that Ring does not.
//
//go:noinline
func (d *Doorbell) ring(e transport.Events) {
	d.theirs.waiting.And(^uint64(e))
	if d.local != nil {
		d.local.wake()
		return
	}
	// A full socket already holds a ring, and a broken one is the watcher's news.
	_ = d.raw.Control(writeRing)
}

// Gone reports whether the peer has closed or died, or this end is closed.
// Whatever the peer published before that is visible.
func (d *Doorbell) Gone() bool { return d.gone.Load() }

// Done returns a channel that is closed once Gone is true.
func (d *Doorbell) Done() <-chan struct{} { return d.done }

// watch sleeps in the network poller until the socket ends.
func (d *Doorbell) watch() {
	_ = d.raw.Read(func(fd uintptr) bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.drainLocked(int(fd))
	})
	d.setGone()
}

// drainLocked reads the socket dry, keeps the segments that come with its bytes, and wakes whoever
// is armed. It reports whether the socket has ended, which a flood counts as.
func (d *Doorbell) drainLocked(fd int) (ended bool) {
	// The bound keeps a peer that floods the socket from holding the lock.
	for range 1 << 12 {
		data, passed, err := d.receiver.receive(fd)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.EAGAIN):
			return false
		case len(data) == 0:
			return true
		}
		// The kernel ends a read at the byte that carries a descriptor.
		switch last := int(data[len(data)-1]); {
		case d.inbox != nil:
			d.inbox.accept(data, passed, err)
		case last > 0 && last <= MaxOffers:
			d.acceptLocked(last-1, passed, err)
		default:
			unixsock.CloseAll(passed)
		}
		d.wakeLocked()
	}
	return true
}

func (d *Doorbell) wake() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.wakeLocked()
}

func (d *Doorbell) wakeLocked() {
	for i, wake := range d.wakes {
		if wake != nil {
			d.wakes[i] = nil
			wake()
		}
	}
}

// acceptLocked keeps the descriptor that the peer has passed for an index, or the reason why it is
// unusable. In that case it sets the index's bit in dropped, so that the peer offers it again.
func (d *Doorbell) acceptLocked(index int, passed []int, err error) {
	if d.offers[index].segment != nil {
		unixsock.CloseAll(passed)
		return
	}
	if d.offers == nil {
		d.offers = map[int]offer{}
	}
	segments, err := adopt(passed, 1, err)
	if err != nil {
		d.offers[index] = offer{err: err}
		d.ours.dropped.Or(1 << index)
		return
	}
	d.offers[index] = offer{segment: segments[0]}
}

// Offer sees that the peer has a segment under an index below [MaxOffers]. It never
// blocks, and makes no system call if the peer has it already.
func (d *Doorbell) Offer(index int, s pool.Segment) error {
	if index < 0 || index >= MaxOffers {
		return fmt.Errorf("shm: offer index %d is outside 0 to %d", index, MaxOffers-1)
	}
	bit := uint64(1) << index
	if d.offered.Load()&^d.theirs.dropped.Load()&bit != 0 {
		return nil
	}
	d.offered.And(^bit)
	d.theirs.dropped.And(^bit)
	if err := d.send(byte(1+index), unix.UnixRights(s.Fd())); err != nil {
		return err
	}
	d.offered.Or(bit)
	return nil
}

// send writes one byte and its control message, without blocking.
func (d *Doorbell) send(b byte, rights []byte) error {
	var sendErr error
	err := d.raw.Control(func(fd uintptr) { sendErr = unix.Sendmsg(int(fd), []byte{b}, rights, nil, 0) })
	if err := errors.Join(err, sendErr); err != nil {
		return fmt.Errorf("shm: pass a segment: %w", rlimit.Explain(err))
	}
	return nil
}

// Offered returns a segment that the peer has offered. The doorbell closes it.
func (d *Doorbell) Offered(index int) (*Segment, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.offers[index].segment == nil {
		// The frame that names it may have overtaken the watcher.
		_ = d.raw.Control(func(fd uintptr) { d.drainLocked(int(fd)) })
	}
	o, ok := d.offers[index]
	if !ok {
		return nil, fmt.Errorf("shm: the peer has offered no segment %d", index)
	}
	return o.segment, o.err
}

// Leave tells the peer that we are gone, but goes on watching for its own end.
// It wakes whoever is armed here, since the peer has no more reason to ring.
func (d *Doorbell) Leave() {
	if d.local != nil {
		d.local.setGone()
	} else {
		_ = d.sock.CloseWrite()
	}
	d.wake()
}

// Close closes the socket and the offered segments. No wake comes afterwards.
func (d *Doorbell) Close() error {
	if d.local != nil {
		d.local.setGone()
		d.setGone()
		return nil
	}
	err := d.sock.Close()
	<-d.done
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, o := range d.offers {
		if o.segment != nil {
			_ = o.segment.Close()
		}
	}
	d.offers = nil
	if d.inbox != nil {
		closeSegments(d.inbox.segments)
		d.inbox.segments = nil
	}
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}
