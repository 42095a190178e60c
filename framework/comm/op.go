package comm

import (
	"reflect"
	"runtime"
	"strings"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/internal/element"
)

// An Op sets acc[i] to acc[i] op in[i] for every i. It must be associative, but
// need not be commutative: acc always comes from lower ranks than in.
//
// It is given pieces of the vectors, of equal length and cut between elements. It
// must not change in, keep either slice, or make a collective call on the same communicator.
type Op[T any] func(acc, in []T)

// Summable is any type that [Sum] can add.
type Summable interface {
	Number | ~complex64 | ~complex128
}

// Sum is the [Op] that adds. Integers wrap round.
func Sum[T Summable](acc, in []T) {
	in = in[:len(acc)]
	i := 0
	for ; i < len(acc)-7; i += 8 {
		a, b := (*[8]T)(acc[i:i+8]), (*[8]T)(in[i:i+8])
		a[0] += b[0]
		a[1] += b[1]
		a[2] += b[2]
		a[3] += b[3]
		a[4] += b[4]
		a[5] += b[5]
		a[6] += b[6]
		a[7] += b[7]
	}
	for ; i < len(acc); i++ {
		acc[i] += in[i]
	}
}

// Min is the [Op] that keeps the lesser. As with the built-in min, a NaN wins.
func Min[T Number](acc, in []T) {
	for i, v := range in[:len(acc)] {
		acc[i] = min(acc[i], v)
	}
}

// Max is the [Op] that keeps the greater. As with the built-in max, a NaN wins.
func Max[T Number](acc, in []T) {
	for i, v := range in[:len(acc)] {
		acc[i] = max(acc[i], v)
	}
}

// An operator is an Op as a [coll.Operator].
type operator[T any] Op[T]

func (op operator[T]) Combine(acc, in []byte) { op(element.Slice[T](acc), element.Slice[T](in)) }

// A knownOp is the code of a function, and which of ours that is.
type knownOp struct {
	code    uintptr
	builtin coll.Builtin
}

// recognise tells Sum, Min and Max from other functions. Go cannot compare functions, so it
// goes by their names. One that was instantiated within generic code has another name, and
// passes for the caller's own.
func recognise[T any](c *Comm, op Op[T]) coll.Builtin {
	code := reflect.ValueOf(op).Pointer()
	for i := range c.ops {
		known := c.ops[i].Load()
		if known == nil {
			known = &knownOp{code, builtinAt(code)}
			c.ops[i].Store(known)
		}
		if known.code == code {
			return known.builtin
		}
	}
	return builtinAt(code)
}

var opPrefix = reflect.TypeFor[Comm]().PkgPath() + "."

func builtinAt(code uintptr) coll.Builtin {
	if name, ours := strings.CutPrefix(runtime.FuncForPC(code).Name(), opPrefix); ours {
		switch name {
		case "Sum[...]":
			return coll.Sum
		case "Min[...]":
			return coll.Min
		case "Max[...]":
			return coll.Max
		}
	}
	return 0
}
