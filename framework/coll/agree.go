package coll

import (
	"context"
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/internal/ranks"
)

// The agreement is recursive doubling over the [Cube]. In each step two ranks trade their
// signatures. A rank passes on only what it has checked, or else an objection. So whoever
// finishes has heard, through others, from all, and all finish with the same verdict.

// ErrMismatch means that the ranks of a call differ in their arguments, or that one's
// are invalid. Every rank gets it, and no buffer has changed.
var ErrMismatch = errors.New("the arguments of a collective call do not match")

// maxObjection bounds the text of an objection.
const maxObjection = 1 << 10

// A step is one meeting of the agreement.
type step struct {
	peer int
	// Bit is where the two corners differ. It is 0 between the two ranks of one corner.
	bit int
}

// A payload is short data that travels with the signatures.
type payload interface {
	// pack appends to a message what the peer of a step needs.
	pack(message []byte, s step) []byte
	// unpack takes what that peer has packed, which it may keep and change.
	unpack(data []byte, s step) error
}

// An agreement is one rank's part in one.
type agreement struct {
	signature
	payload   payload // nil if there is none
	objection []byte
}

func (a *agreement) object(text string) {
	a.kind, a.objection = objection, []byte(text[:min(len(text), maxObjection)])
}

// agree returns nil only if every rank has come with a matching signature.
func (d *Driver) agree(a *agreement) (err error) {
	cube := &d.cube
	if cube.Extra {
		err = d.meet(a, step{peer: d.rank + 1}, true, true)
	} else {
		if cube.HasExtra {
			err = d.meet(a, step{peer: d.rank - 1}, false, true)
		}
		for bit := 1; bit < cube.Corners && err == nil; bit *= 2 {
			err = d.meet(a, step{cube.Across(bit), bit}, true, true)
		}
		if cube.HasExtra && err == nil {
			err = d.meet(a, step{peer: d.rank - 1}, true, false)
		}
	}
	if err == nil && a.kind == objection {
		return fmt.Errorf("comm: %w: %s", ErrMismatch, a.objection)
	}
	return err
}

func (d *Driver) meet(a *agreement, s step, sends, receives bool) error {
	to, from := nobody, nobody
	var out, in []byte
	if sends {
		to, out = s.peer, d.space.room(d.maxMessage)[:signatureSize]
		a.encode(out)
		if a.kind == objection {
			out = append(out, a.objection...)
		} else if a.payload != nil && !a.long {
			out = a.payload.pack(out, s)
		}
		d.space.keep(len(out))
	}
	if receives {
		from, in = s.peer, d.space.room(d.maxMessage)
	}
	size, err := d.network.Exchange(to, out, from, in)
	if err != nil {
		return d.explainTimeout(err, s)
	}
	if !receives {
		return nil
	}
	if size < signatureSize {
		return malformed(s.peer)
	}
	d.space.keep(size)
	theirs, data := decodeSignature((*[signatureSize]byte)(in)), in[signatureSize:size]
	switch {
	case theirs.kind == objection && (a.kind != objection || s.peer < d.rank || d.cube.Extra):
		a.object(string(data))
	case a.kind == objection:
	case d.cube.Extra: // the other rank has merged our signature already
		a.builtin, a.long, a.unidentified, a.number = theirs.builtin, theirs.long, theirs.unidentified, theirs.number
	default:
		if matches := a.merge(&theirs); !matches {
			a.object(describeMismatch(d.rank, a.signature, s.peer, theirs))
		}
	}
	if a.kind == objection || a.payload == nil || a.long {
		return nil
	}
	return a.payload.unpack(data, s)
}

func malformed(rank int) error {
	return fmt.Errorf("coll: rank %d sent a malformed message in a collective call", rank)
}

// explainTimeout adds the ranks of which the peer of a step had yet to bring word.
func (d *Driver) explainTimeout(err error, s step) error {
	first, end := 0, 0
	if d.cube.Extra {
		end = d.size
	} else if s.bit > 0 {
		corner := (d.cube.Corner ^ s.bit) &^ (s.bit - 1)
		first, end = d.cube.FirstRank(corner), d.cube.FirstRank(corner+s.bit)
	}
	var behind []int
	for rank := first; rank < end; rank++ {
		if rank != s.peer && rank != d.rank {
			behind = append(behind, rank)
		}
	}
	if len(behind) == 0 || !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return fmt.Errorf("%w, and through it for %s", err, ranks.Text(behind))
}
