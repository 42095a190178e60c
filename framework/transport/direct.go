package transport

import (
	"errors"
	"sync/atomic"

	"github.com/gomca/gomca/framework/pool"
)

// A Mechanism is a way to reach a peer's memory without its help.
type Mechanism uint8

// The mechanisms, as comm's Stats names them.
const (
	Mapped Mechanism = iota + 1 // "attach": loads and stores through a mapping
	Kernel                      // "cma": the kernel copies between address spaces
	Device                      // "rdma": a device copies
)

// String returns the name in Stats.
func (m Mechanism) String() string {
	switch m {
	case Mapped:
		return "attach"
	case Kernel:
		return "cma"
	case Device:
		return "rdma"
	}
	return "direct"
}

// A Region describes exported memory. The framework carries it to the peer,
// where every field must be treated as input that may be corrupt.
type Region struct {
	// Size is the length of the memory.
	Size int
	// Mechanism is how the peer will reach it.
	Mechanism Mechanism
	// Variant tells the transport's ways apart, if it has several. It is below [MaxVariants].
	Variant uint8
	// Preferred says that a direct copy beats frames even while both sides are
	// running. Otherwise it is kept for when the owner is busy or asleep.
	Preferred bool
	// KeepEager says that a message which is short enough to be sent without waiting for its
	// receive still goes in frames. Otherwise a preferred region makes it wait. A mechanism that
	// only some hosts have sets this, so that a program does not deadlock on just those hosts.
	// It is not carried to the peer.
	KeepEager bool
	// Ref is the transport's own: an address, a key, a segment and offset.
	Ref [3]uint64

	_ struct{}
}

// MaxVariants is the number of values that a region's Variant can have.
const MaxVariants = 16

// ErrIndirect from [Direct] or [Attacher] says that this memory cannot be
// reached that way and that nothing was written. The framework then moves the
// bytes in frames. Wrap it to give the reason.
var ErrIndirect = errors.New("the memory cannot be reached directly")

// Direct is a [Conn] that can copy to and from the peer's memory. Its methods
// run concurrently with no other method of the connection. The framework keeps
// exported memory alive, splits long copies, and enforces access and lifetime.
type Direct interface {
	// Export makes buf, which is not empty, reachable by the peer.
	Export(buf []byte, access pool.Access) (Region, error)
	// Unexport undoes one Export, once the peer has no more use for it.
	Unexport(r Region)
	// Get fills dst from the peer's region, starting at offset.
	Get(r Region, offset int, dst []byte) error
	// Put copies src into the peer's region. The bytes are in place on return.
	Put(r Region, offset int, src []byte) error
}

// Attacher is a [Direct] connection that can map the peer's memory.
type Attacher interface {
	// Attach returns the region's own bytes. They stay mapped until detach,
	// whoever closes or dies; detach may be called once, from any goroutine.
	Attach(r Region, writable bool) (mem []byte, detach func(), err error)
}

// Atomics is a [Direct] connection that can work on a word of the peer's memory even
// where it cannot attach that memory for good.
type Atomics interface {
	// UseWord calls use once, with the word at offset in the region. If the word's address
	// is not a multiple of 8, the error matches [ErrIndirect].
	UseWord(r Region, offset int, use func(word *atomic.Int64)) error
}

// Namer is a [Direct] connection that has names of its own for comm's Stats.
type Namer interface {
	// Variants returns a name for each Variant of its regions.
	Variants() []string
}

// Latcher is a [Direct] connection whose ends share words, called latches, that both can
// change atomically. The framework uses them to settle, without a round trip, who
// copies a message and whether it was cancelled.
type Latcher interface {
	// Latches returns two runs of words, zero at first and valid until Close.
	// Ours are the peer's theirs.
	Latches() (ours, theirs []atomic.Uint64)
}
