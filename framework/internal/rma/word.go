package rma

import "github.com/gomca/gomca/framework/internal/link"

// A leaseWord is a word of shared memory by which an owner revokes a lease without the help
// of its holder, who may be stopped. Any number of leases share one:
//
//	63                        32 31                              0
//	+---------------------------+--------------------------------+
//	| Revoke frames not handled | tag of the lease in use, or 0  |
//	+---------------------------+--------------------------------+
//
// The holder adds a lease's tag for each piece that it copies, under one lock for the word.
// The owner counts each Revoke that it sends, and the holder takes that back once it has ended
// the lease. Each addition returns the other half, so whoever comes second knows it: the owner
// then waits for the Release, and the holder copies nothing while the count is not 0.
//
// The zero leaseWord is for a connection without shared words, whose owner always waits.
type leaseWord struct{ link.StateWord }

const (
	// leaseWords is how many words one peer's leases take turns at, and so how many of them
	// can be copied through at once.
	leaseWords = 32

	oneRevoke = 1 << 32
)

// tag is never 0. Two leases with one tag can only make an owner wait for the other's piece.
func tag(id uint64) uint64 { return id%oneRevoke | oneRevoke/2 }

// add returns 0 if there is no word, as if nobody else had added anything.
func (w leaseWord) add(delta uint64) (sum uint64) {
	if w.Number == 0 {
		return 0
	}
	return w.Add(delta)
}

// beginAccess marks a lease as in use, and reports whether the access may go ahead, which it may
// not while a Revoke is counted. Either way endAccess must follow.
func (w leaseWord) beginAccess(id uint64) bool { return w.add(tag(id)) < oneRevoke }

// endAccess removes the mark, and reports whether a Revoke is on its way.
func (w leaseWord) endAccess(id uint64) bool { return w.add(-tag(id)) >= oneRevoke }

// revoke counts a Revoke, and reports whether the lease is in use.
func (w leaseWord) revoke(id uint64) bool { return w.add(oneRevoke)%oneRevoke == tag(id) }

// revoked takes back the count of a Revoke that has been handled.
func (w leaseWord) revoked() { w.add(^uint64(oneRevoke - 1)) }
