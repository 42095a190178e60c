package smcore

import (
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// A descriptor is the private record of a frame that awaits its ACK.
type descriptor struct {
	header transport.Header
	offset int
	list   *freeList // nil if it holds no fragment of the store
}

// A ledger is a connection's frames in flight, oldest first, which is the order
// of their ACKs. The store's lock guards it.
type ledger struct {
	store        *store
	acks         *shm.Consumer
	flight       [quota]descriptor
	first, count int
	large        int // how many hold large fragments
	corrupt      bool

	// stalled is set from a refused Send until an ACK is collected, perhaps by
	// another connection's sender.
	stalled bool
}

func (l *ledger) record(d descriptor) {
	l.flight[(l.first+l.count)%quota] = d
	l.count++
	if d.list == &l.store.large {
		l.large++
	}
}

// collect frees the fragments that the peer has acknowledged.
func (l *ledger) collect() {
	for l.count > 0 && !l.corrupt {
		h, payload, ok, err := l.acks.Read()
		if !ok {
			l.corrupt = err != nil
			return
		}
		if h != l.flight[l.first].header || decodeEntry(payload).kind != ackTaken {
			l.corrupt = true
			return
		}
		l.acks.Release()
		l.settle()
	}
}

func (l *ledger) settle() {
	d := l.flight[l.first]
	if d.list != nil {
		d.list.free = append(d.list.free, d.offset)
	}
	if d.list == &l.store.large {
		l.large--
	}
	l.first, l.count, l.stalled = (l.first+1)%quota, l.count-1, false
}

// admit finds a place for a payload and records the frame as in flight.
func (l *ledger) admit(h transport.Header, length int) (e entry, ok bool) {
	list := l.store.listFor(length)
	// Looking at the ACK ring costs a cache miss, so it waits for a few frames.
	if l.count >= largeQuota/2 {
		l.collect()
	}
	e = entry{length: uint32(length), kind: inFragment}
	d := descriptor{header: h}
	if l.count == quota || list == &l.store.large && l.large == largeQuota {
		l.stalled = true
		return e, false
	}
	if length > 0 {
		offset, ok := l.store.take(list)
		switch {
		case ok:
			e.offset, d.offset, d.list = uint64(offset), offset, list
		case l.count == 0:
			// Other peers hold every fragment. This pair must not depend on them.
			e.kind = inReserve
		default:
			l.stalled = true
			return e, false
		}
	}
	l.record(d)
	return e, true
}
