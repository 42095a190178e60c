package coll

import (
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/internal/element"
)

// A Call is a collective call as a program made it on one rank.
type Call struct {
	Kind       Kind
	Root       int
	Send, Recv []byte
	// The counts of a call whose blocks may differ in size, in elements.
	SendCounts, RecvCounts []int
	// Element is the type of the elements. The zero value stands for bytes.
	Element  Element
	Operator Operator
	Builtin  Builtin
	// Kernel, if set, is Operator with a destination of its own. See [Args.CombineInto].
	Kernel func(dst, lower, higher []byte)
	// Identifier, if set, says that Builtin is not known yet, and finds it.
	Identifier Identifier
	// Invalid, if set, is why this rank cannot make the call. All ranks get ErrMismatch.
	Invalid error
}

// An Element describes a type of element.
type Element struct {
	size   int
	layout element.Layout
}

var byteElement, _ = ElementOf[byte]()

// ElementOf describes T, which must have a size and no pointers.
func ElementOf[T any]() (Element, error) {
	layout, err := element.Check[T]()
	return Element{element.Size[T](), layout}, err
}

// An Operator is the function of a reduction. See [Args.Combine].
type Operator interface{ Combine(acc, in []byte) }

var errNoOperator = errors.New("a nil function: pass a built-in one such as Sum, or your own")

// check turns a call into d.args, and returns the length in bytes on which all ranks must
// agree if the blocks are even. An error completes "the call has".
func (d *Driver) check(c *Call, t traits) (length int, err error) {
	a, isRoot := &d.args, d.rank == c.Root
	a.Root, a.Element, a.operator, a.kernel = c.Root, c.Element.size, c.Operator, c.Kernel
	a.Send.Bytes, a.Recv.Bytes = c.Send, c.Recv
	sends, receives := isRoot || !t.has(fromRoot), (isRoot || !t.has(toRoot)) && (c.Kind != Exscan || d.rank > 0)
	if !sends {
		a.Send.Bytes = nil
	}
	if !receives {
		a.Recv.Bytes = nil
	}
	if uint(c.Root) >= uint(d.size) {
		return 0, fmt.Errorf("root %d, but the ranks are 0 to %d", c.Root, d.size-1)
	}
	if t.has(reduces) && c.Operator == nil {
		return 0, errNoOperator
	}

	length = len(c.Send)
	switch {
	case t.has(fromRoot):
		length = len(c.Recv)
	case c.Kind == Alltoall:
		length /= d.size
		if len(c.Send)%(d.size*a.Element) != 0 {
			return 0, fmt.Errorf("%d %v in send: make it a multiple of the %d ranks", len(c.Send)/a.Element, c.Element.layout, d.size)
		}
	case t.has(reduces) && !t.has(splitSend) && receives && len(c.Recv) != length:
		return 0, fmt.Errorf("%d elements in send and %d in recv: make them equal", length/a.Element, len(c.Recv)/a.Element)
	}
	if t.has(splitSend) && sends {
		err = d.split(&a.Send, "send", t, length, c.SendCounts, &d.sendOffsets)
	}
	if t.has(splitRecv) && receives && err == nil {
		err = d.split(&a.Recv, "recv", t, length, c.RecvCounts, &d.recvOffsets)
	}
	if inPlace := c.Kind == Alltoall || t.has(reduces) && !t.has(uneven); inPlace && err == nil &&
		element.Overlap(a.Send.Bytes, a.Recv.Bytes) && !element.Same(a.Send.Bytes, a.Recv.Bytes) {
		err = errors.New("buffers that partly overlap: pass the same slice, or separate ones")
	}
	return length, err
}

// split cuts a buffer into a block for each rank: by counts, or else all of one length.
func (d *Driver) split(b *Buffer, name string, t traits, block int, counts []int, room *[]int) error {
	if !t.has(uneven) {
		b.block = block
		if len(b.Bytes) != block*d.size {
			return fmt.Errorf("%d bytes in %s, but %d ranks of %d bytes need %d", len(b.Bytes), name, d.size, block, block*d.size)
		}
		return nil
	}
	if len(counts) != d.size {
		return fmt.Errorf("%d counts for %s, but there are %d ranks", len(counts), name, d.size)
	}
	size := d.args.Element
	offsets, total, length := (*room)[:0], 0, len(b.Bytes)/size
	offsets = append(offsets, 0)
	for rank, count := range counts {
		if count < 0 {
			return fmt.Errorf("a count of %d in %s for rank %d", count, name, rank)
		}
		if count > length-total {
			return fmt.Errorf("%d elements in %s, but its counts add up to more", length, name)
		}
		total += count
		offsets = append(offsets, total*size)
	}
	if total != length {
		return fmt.Errorf("%d elements in %s, but its counts add up to %d", length, name, total)
	}
	b.offsets, *room = offsets, offsets
	return nil
}

// sendsTo returns the bytes that a checked call has for a rank.
func (d *Driver) sendsTo(rank int, t traits) []byte {
	switch a := &d.args; {
	case t.has(toRoot) && rank != a.Root, len(a.Send.Bytes) == 0:
		return nil
	case t.has(splitSend):
		return a.Send.Block(rank)
	default:
		return a.Send.Bytes
	}
}

// receivesFrom returns where a checked call puts a rank's bytes.
func (d *Driver) receivesFrom(rank int, t traits) []byte {
	switch a := &d.args; {
	case t.has(fromRoot) && rank != a.Root, len(a.Recv.Bytes) == 0:
		return nil
	case t.has(splitRecv):
		return a.Recv.Block(rank)
	default:
		return a.Recv.Bytes
	}
}
