package wire

import "github.com/gomca/gomca/framework/transport"

const (
	// TagSpaces is how many tag spaces each group has. Those of the group with
	// id g are numbered from g*TagSpaces.
	TagSpaces = 3
	// MaxGroups bounds the ids of one rank's open groups.
	MaxGroups = 1 << 16
	// DuplicateOffset is added to a group's serial number to give that of the duplicate on which its
	// Starts run. No other serial number is as large.
	DuplicateOffset = 1 << 48
)

// A Bind precedes a rank's first use of a group with a peer. It tells the peer
// what an id stands for from now on, and subscribes to the peer's Leave and Notice.
type Bind struct {
	ID          int    // the sender's
	Group       uint64 // the receiver's serial number for the group
	SenderGroup uint64 // and the sender's
	// The ranks within the group.
	SenderRank, ReceiverRank int
}

// Encode returns the frame.
func (f Bind) Encode() Frame {
	return newFrame(KindBind, uint64(f.ID), f.Group, f.SenderGroup, uint64(f.SenderRank), uint64(f.ReceiverRank))
}

// ParseBind checks the frame, in a job with so many ranks.
func ParseBind(h transport.Header, payload []byte, ranks int) (Bind, error) {
	r := reader{rest: payload}
	f := Bind{ID: int(number(h)), Group: h.B, SenderGroup: r.word(), SenderRank: r.size(), ReceiverRank: r.size()}
	return f, r.check("binding", f.ID < MaxGroups && f.SenderRank < ranks && f.ReceiverRank < ranks)
}

// A Leave says that its sender has closed a group.
type Leave struct {
	Group uint64 // the receiver's serial number for it
	Rank  int    // the sender's, within the group
	Died  bool   // it closed the group during a panic
}

// Encode returns the frame.
func (f Leave) Encode() Frame { return newFrame(KindLeave, uint64(f.Rank)<<1|bit(f.Died), f.Group) }

// ParseLeave accepts any header.
func ParseLeave(h transport.Header) Leave { return Leave{h.B, int(number(h) >> 1), number(h)&1 != 0} }

// A Notice is news for every member of a group. It only ever grows worse or newer, so
// notices can be merged in any order.
type Notice struct {
	Group uint64 // the receiver's serial number for it
	// Call is the number of the first collective call that failed, from 1, or 0 if none has.
	Call  uint64
	Gone  bool   // it failed because a rank had gone
	Rank  int    // the rank at fault
	Cause string // in that rank's words, or its finder's

	Shrinking bool                    // a member has entered Shrink
	Revoked   bool                    // a member has revoked the group; then Rank is its rank in the job, and Cause is its own
	Elections [len(Purposes)]Election // the latest of each that has been decided
}

// An Election is numbered from 1. Package collective gives Outcome its meaning.
type Election struct{ Number, Outcome uint64 }

// Purposes names the calls that hold elections. The tag of an election's messages is its number times the
// number of these, plus the index of its own.
var Purposes = [...]string{"Shrink", "Agree"}

// Encode returns the frame.
func (f Notice) Encode() Frame {
	frame := newFrame(KindNotice, bit(f.Gone)|bit(f.Shrinking)<<1|bit(f.Revoked)<<2, f.Group, f.Call, uint64(f.Rank))
	for _, election := range f.Elections {
		frame.add(election.Number, election.Outcome)
	}
	return frame.withText(f.Cause)
}

// ParseNotice checks the frame, in a job with so many ranks.
func ParseNotice(h transport.Header, payload []byte, ranks int) (Notice, error) {
	r := reader{rest: payload}
	f := Notice{Group: h.B, Gone: number(h)&1 != 0, Shrinking: number(h)&2 != 0, Revoked: number(h)&4 != 0, Call: r.word(), Rank: r.size()}
	for i := range f.Elections {
		f.Elections[i] = Election{r.word(), r.word()}
	}
	f.Cause = r.text()
	return f, r.check("notice", f.Rank < ranks)
}
