package colltest

import (
	"fmt"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/comm"
)

// An elementType is a type of element, with an operator for it.
type elementType struct {
	size     int
	element  coll.Element
	operator coll.Operator
}

func typeOf[T any](operator coll.Operator) elementType {
	element, _ := coll.ElementOf[T]() // the types below have no pointers
	return elementType{len(comm.AsBytes(make([]T, 1))), element, operator}
}

// The first two have odd sizes, so that no power of two cuts them evenly.
var (
	smallElement = typeOf[[3]byte](matrices(3))
	largeElement = typeOf[[30_003]byte](matrices(30_003))
	wordElement  = typeOf[uint64](scramble{})
)

// matrices multiplies elements of some size. Their thirds a, b and c hold matrices of the
// form [[1 a c] [0 1 b] [0 0 1]], whose product is associative but not commutative.
type matrices int

func (m matrices) Combine(acc, in []byte) {
	size, third := int(m), int(m)/3
	if len(acc) != len(in) || len(acc)%size != 0 {
		panic(fmt.Sprintf("Combine is given %d and %d bytes, and an element has %d", len(acc), len(in), size))
	}
	for start := 0; start < len(acc); start += size {
		for a := start; a < start+third; a++ {
			b, c := a+third, a+2*third
			acc[c] += in[c] + acc[a]*in[b]
			acc[a] += in[a]
			acc[b] += in[b]
		}
	}
}

// scramble is not associative, and needs aligned elements.
type scramble struct{}

func (scramble) Combine(acc, in []byte) {
	left, right := words(acc), words(in)
	for i, v := range right {
		left[i] = (left[i]^left[i]>>29)*0x9e3779b97f4a7c15 + v
	}
}

func words(b []byte) []uint64 {
	s, err := comm.AsSlice[uint64](b)
	if err != nil {
		panic(fmt.Errorf("an operand of Combine: %w", err))
	}
	return s
}
