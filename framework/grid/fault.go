package grid

import (
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/comm"
)

// ErrTooWide means that a halo is wider than the block from which it would be filled.
var ErrTooWide = errors.New("the halo is wider than a neighbour's block")

// A message's tag says what it is. That costs no second message, and no header that would keep a
// face from being sent where it lies.
//
//	bit  30  29      28 ... 0
//	      0  signature          a face; see Grid.signature
//	      1  tooWide  rank      an empty notice of a fault, and the rank that found it
const (
	noticeBit  = 1 << 30
	tooWideBit = 1 << 29
)

// A fault is an error in the arguments of an Exchange, on this rank or one that it depends on.
// The zero value is no fault.
type fault struct {
	err error
	tag int // of the notice that passes it on
}

// ownFault returns the fault for an error that this rank has found, or none for nil.
func (g *Grid) ownFault(err error) fault {
	if err == nil {
		return fault{}
	}
	tag := noticeBit | g.comm.Rank()
	if errors.Is(err, ErrTooWide) {
		tag |= tooWideBit
	}
	return fault{err, tag}
}

// faultIn returns the fault, if any, in a message that should be a face with this signature and size.
func (g *Grid) faultIn(status comm.Status, dim, signature, bytes int) fault {
	switch rank := status.Tag & (tooWideBit - 1); {
	case status.Tag == signature && status.Size == bytes:
		return fault{}
	case status.Tag&noticeBit == 0:
		return g.ownFault(fmt.Errorf("%w: ranks %d and %d, neighbours in dimension %d, differ in the type, the width, or the size in another dimension",
			comm.ErrMismatch, g.comm.Rank(), status.Source, dim))
	case status.Tag&tooWideBit != 0:
		return fault{fmt.Errorf("%w, that of rank %d", ErrTooWide, rank), status.Tag}
	default:
		return fault{fmt.Errorf("%w: those of rank %d are invalid, or differ from its neighbour's", comm.ErrMismatch, rank), status.Tag}
	}
}
