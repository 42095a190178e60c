package comm

import (
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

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
	announce(coll.Sum, acc)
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
	announce(coll.Min, acc)
	for i, v := range in[:len(acc)] {
		acc[i] = min(acc[i], v)
	}
}

// Max is the [Op] that keeps the greater. As with the built-in max, a NaN wins.
func Max[T Number](acc, in []T) {
	announce(coll.Max, acc)
	for i, v := range in[:len(acc)] {
		acc[i] = max(acc[i], v)
	}
}

// An operator is an Op as a [coll.Operator].
type operator[T any] Op[T]

func (op operator[T]) Combine(acc, in []byte) { op(element.Slice[T](acc), element.Slice[T](in)) }

// Ranks compare their operators, so each must know whether its own is built in. The address or
// name of a function cannot tell: the compiler wraps a generic function anew for each type, and
// for each place in generic code that names it. So a function is identified on its first use, in
// a trial: package coll runs it on a real pair of elements, and a built-in one announces itself.
// The answer is kept under the address of the code.

// A knownOp is the code of a function, and which of ours that is.
type knownOp struct {
	code    uintptr
	builtin coll.Builtin
}

// knownOps maps the code of each function that has been identified to its *knownOp.
var knownOps sync.Map

func (op operator[T]) code() uintptr { return reflect.ValueOf(op).Pointer() }

// recognise returns nil if op needs a trial. The communicator caches its first few answers.
func (op operator[T]) recognise(c *Comm) *knownOp {
	code := op.code()
	for i := range c.ops {
		known := c.ops[i].Load()
		if known == nil {
			known = op.lookUp()
			c.ops[i].Store(known)
			return known
		}
		if known.code == code {
			return known
		}
	}
	return op.lookUp()
}

func (op operator[T]) lookUp() *knownOp {
	if known, ok := knownOps.Load(op.code()); ok {
		return known.(*knownOp)
	}
	if kind := reflect.TypeFor[T]().Kind(); kind < reflect.Int || kind > reflect.Complex128 {
		return op.remember(0) // the built-in ones take only numbers
	}
	return nil
}

func (op operator[T]) remember(builtin coll.Builtin) *knownOp {
	known := &knownOp{op.code(), builtin}
	knownOps.Store(known.code, known)
	return known
}

// A trial is the call of an operator that identifies it.
type trial struct {
	returnPC [1]uintptr // where the function that calls the operator will return to
	builtin  coll.Builtin
}

var (
	trials     sync.Map     // the *trial of each that is under way, by the address of its acc
	trialCount atomic.Int32 // spares all other calls a look at trials
)

// Identify runs a trial.
func (op operator[T]) Identify(acc, in []byte) coll.Builtin {
	t, key := new(trial), addressOf(acc)
	trials.Store(key, t)
	defer trials.Delete(key)
	trialCount.Add(1)
	defer trialCount.Add(-1)
	runtime.Callers(2, t.returnPC[:])
	op(element.Slice[T](acc), element.Slice[T](in))
	return op.remember(t.builtin).builtin
}

// announce must be the first thing that each built-in operator calls, and directly.
//
// A program's own operator may call a built-in one and do more besides, and must not pass for it.
// So an announcement counts only if Identify is the very next frame on the stack. The compiler's
// wrappers do not stand in the way, since [runtime.Callers] leaves them out.
func announce[T any](builtin coll.Builtin, acc []T) {
	if trialCount.Load() == 0 {
		return
	}
	found, ok := trials.Load(addressOf(acc))
	if !ok {
		return
	}
	var returnPC [1]uintptr
	runtime.Callers(4, returnPC[:]) // skips Callers, announce, the operator and its caller
	if t := found.(*trial); t.returnPC == returnPC {
		t.builtin = builtin
	}
}

func addressOf[T any](s []T) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(s))) }
