package coll

import "github.com/gomca/gomca/framework/internal/element"

// Args are the arguments of a call on one rank, after they have been checked. A buffer
// that this rank does not need is empty. Send and Recv never overlap, except as the
// call's [Kind] says.
type Args struct {
	Root       int
	Send, Recv Buffer
	// Element is the size of an element in bytes. A reduction must not cut one.
	Element int

	operator Operator
	kernel   func(dst, lower, higher []byte)
}

// Combine sets each element of acc to its combination with the same element of in. They
// have equal lengths, and acc holds the operands of the lower ranks.
func (a *Args) Combine(acc, in []byte) {
	if len(acc) > 0 {
		a.operator.Combine(acc, in)
	}
}

// CombineInto sets each element of dst to the combination of the same elements of lower and
// higher, with the bits that [Args.Combine] gives. All three have equal lengths, and dst is
// either lower itself or apart from both. With a built-in operator, it saves copying lower.
func (a *Args) CombineInto(dst, lower, higher []byte) {
	switch {
	case len(dst) == 0:
	case a.kernel != nil:
		a.kernel(dst, lower, higher)
	default:
		Copy(dst, lower)
		a.operator.Combine(dst, higher)
	}
}

// Whole rounds a length down to whole elements, but to no less than one.
func (a *Args) Whole(length int) int { return max(a.Element, length-length%a.Element) }

// A Buffer is the memory of one argument. Where a call gives it a block for each rank,
// those lie one after another, in rank order.
type Buffer struct {
	Bytes []byte

	block   int   // the length of each block, unless there are offsets
	offsets []int // where each block starts, and where the last ends
}

// Offset returns where a rank's block starts. For the number of ranks, it returns where
// the last block ends.
func (b *Buffer) Offset(rank int) int {
	if b.offsets != nil {
		return b.offsets[rank]
	}
	return rank * b.block
}

// Block returns a rank's block.
func (b *Buffer) Block(rank int) []byte { return b.Bytes[b.Offset(rank):b.Offset(rank+1)] }

// Piece returns up to length bytes of buf from an offset on, which may lie beyond its end.
func Piece(buf []byte, offset, length int) []byte {
	return buf[min(offset, len(buf)):min(offset+length, len(buf))]
}

// Copy is copy for buffers of any length: it does not hold up the garbage collector, and
// does not write at all when the bytes are in place already.
func Copy(dst, src []byte) {
	switch {
	case element.Same(dst, src):
	case element.Overlap(dst, src):
		copy(dst, src) // pieces could overwrite what is yet to be read
	default:
		element.Copy(dst, src)
	}
}
