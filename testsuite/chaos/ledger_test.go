//go:build linux

package chaos

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gomca/gomca/framework/comm"
)

// An outcome is how a call ended.
type outcome uint8

const (
	unfinished outcome = iota // its rank was killed first
	succeeded                 // truncated receives included
	cancelled                 // by its own context
	starved                   // of descriptors
	peerGone
	closed
)

func (o outcome) String() string {
	return [...]string{"unfinished", "succeeded", "cancelled", "starved", "peer gone", "closed"}[o]
}

// A send is an entry in its rank's log; its place there is the message's number.
// One goroutine makes all the sends to a rank with a tag, which form a stream.
type send struct {
	to, tag, size int
	// before is the first number that is sure to have been sent later, or 0.
	before  int
	begun   bool // to, tag and size are filled in
	last    bool // of its stream
	outcome outcome
}

// A receipt is the entry of a receive or probe. A rank logs them in the order in
// which it starts them, which is the order in which they must match.
type receipt struct {
	wantSource, wantTag int
	source, tag, size   int // the Status
	got                 int // bytes in the buffer
	label               uint64
	probe, corrupt      bool
	outcome             outcome
}

func (r receipt) matched() bool { return r.source >= 0 && r.tag >= 0 }

// mayRematch reports whether a message that it matches can be taken back by a cancelled send.
func (r receipt) mayRematch() bool { return r.wantSource == comm.AnySource || r.wantTag != steadyTag }

func (r receipt) numbered() bool { return r.outcome == succeeded && r.got >= labelSize }

func (r receipt) String() string {
	return fmt.Sprintf("probe %t, for source %d and tag %d: %v with source %d, tag %d, %d of %d bytes, number %d",
		r.probe, r.wantSource, r.wantTag, r.outcome, r.source, r.tag, r.got, r.size, numberOf(r.label))
}

// A ledger is both sides' account of the messages from one rank to another.
type ledger struct {
	from, to int
	sends    []send    // all of the sender's
	receipts []receipt // all of the receiver's
	// drained says that the receiver took all that there was.
	drained bool
}

// check returns the first breach of comm's promises. No cancelling or death excuses one: the
// delivered messages meet the successful receives as if the other calls had never been made.
func (l ledger) check() error {
	// Nobody knows which message a receive had when its rank was killed or closed.
	if end := slices.IndexFunc(l.receipts, func(r receipt) bool { return r.outcome == unfinished || r.outcome == closed }); end >= 0 {
		l.receipts = l.receipts[:end]
	}
	err := l.checkEach()
	if err == nil {
		err = l.checkOrder()
	}
	for tag := 0; tag < tags && err == nil; tag++ {
		err = l.checkStream(tag)
	}
	if err != nil {
		return fmt.Errorf("from rank %d to rank %d: %w", l.from, l.to, err)
	}
	return nil
}

// checkEach looks for what a receipt shows without regard to its place in a stream.
func (l ledger) checkEach() error {
	seen := map[uint64]bool{}
	var ended [tags]bool
	deaths := 0
	for _, r := range l.receipts {
		switch {
		case r.source != l.from:
		case r.matched() && r.outcome != succeeded:
			return fmt.Errorf("lost to a receive that failed: %v", r)
		case r.outcome == starved:
		case !r.matched() && r.outcome != peerGone:
			return fmt.Errorf("a source but no message: %v", r)
		case !r.matched() && r.wantSource == comm.AnySource:
			deaths++
			if deaths > 1 {
				return fmt.Errorf("death reported twice: %v", r)
			}
		case !r.matched():
			for tag := range ended {
				ended[tag] = ended[tag] || r.wantTag == tag || r.wantTag == comm.AnyTag
			}
		case r.tag >= tags, r.wantTag != comm.AnyTag && r.wantTag != r.tag, r.wantSource != comm.AnySource && r.wantSource != r.source:
			return fmt.Errorf("mismatched: %v", r)
		case ended[r.tag]:
			return fmt.Errorf("delivered after the report of its sender's end: %v", r)
		case r.corrupt:
			return fmt.Errorf("corrupt: %v", r)
		case !r.numbered():
		case numberOf(r.label) >= len(l.sends) || r.label != labelOf(l.from, numberOf(r.label)):
			return fmt.Errorf("corrupt label %#x: %v", r.label, r)
		case seen[r.label]:
			return fmt.Errorf("repeated: %v", r)
		default:
			seen[r.label] = true
		}
	}
	return nil
}

// checkOrder looks for a receive that passed over an older message that it matches.
func (l ledger) checkOrder() error {
	// By tag: the least send.before among the messages of later receives.
	var later [tags]int
	for tag := range later {
		later[tag] = math.MaxInt
	}
	for _, r := range slices.Backward(l.receipts) {
		if r.source != l.from || !r.numbered() {
			continue
		}
		number := numberOf(r.label)
		if later[r.tag] <= number || r.wantTag == comm.AnyTag && slices.Min(later[:]) <= number {
			return fmt.Errorf("reordered: an older message came after this one: %v", r)
		}
		if before := l.sends[number].before; before != 0 {
			later[r.tag] = min(later[r.tag], before)
		}
	}
	return nil
}

// checkStream lines up a stream's sends with its receipts. A message that is very short
// shows no number, so it follows every place in the stream that the receipts may have reached.
func (l ledger) checkStream(tag int) error {
	var stream []int
	for number, s := range l.sends {
		if s.begun && s.to == l.to && s.tag == tag {
			stream = append(stream, number)
		}
	}
	places := []int{0}
	for _, r := range l.receipts {
		if r.source != l.from || r.tag != tag {
			continue
		}
		var reached []int
		for _, place := range places {
			reached = append(reached, l.follow(stream, place, r)...)
		}
		if len(reached) == 0 {
			return fmt.Errorf("a message was lost or overtaken, or one that failed was delivered: %v\n%s", r, l.list(stream[places[0]:]))
		}
		slices.Sort(reached)
		places = slices.Compact(reached)
	}
	if rest := stream[slices.Max(places):]; l.drained && slices.ContainsFunc(rest, l.due) {
		return fmt.Errorf("lost at the end of tag %d\n%s", tag, l.list(rest))
	}
	return nil
}

// follow returns the places in a stream to which a receipt can lead from one place. It may
// pass over only messages that are not due, and a probe leads nowhere new.
func (l ledger) follow(stream []int, place int, r receipt) (reached []int) {
	for i, number := range stream[place:] {
		switch {
		case !l.fits(number, r):
		case r.probe:
			return []int{place}
		default:
			reached = append(reached, place+i+1)
		}
		if l.due(number) {
			break
		}
	}
	return reached
}

// due reports whether a message must meet a receive.
func (l ledger) due(number int) bool { return l.sends[number].outcome == succeeded }

// fits reports whether a receipt can be that of a message.
func (l ledger) fits(number int, r receipt) bool {
	s, shown := l.sends[number], uint64(1)<<(8*min(r.got, labelSize))-1
	delivered := s.outcome == succeeded || s.outcome == unfinished
	return s.size == r.size && (r.probe || delivered && labelOf(l.from, number)&shown == r.label)
}

func (l ledger) list(numbers []int) string {
	var text strings.Builder
	text.WriteString("the next sends were:")
	for _, number := range numbers[:min(len(numbers), 8)] {
		fmt.Fprintf(&text, "\n\tnumber %d, %d bytes, %v", number, l.sends[number].size, l.sends[number].outcome)
	}
	return text.String()
}
