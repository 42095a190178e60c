package comm

import (
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/internal/element"
	"github.com/gomca/gomca/framework/internal/vector"
)

// An Op sets acc[i] to acc[i] op in[i] for every i. It must be associative, but
// need not be commutative: acc always comes from lower ranks than in.
//
// It is given pieces of the vectors, of equal length and cut between elements. It
// must not change in, keep either slice, or make a collective call on the same communicator.
type Op[T any] func(acc, in []T)

// Summable is any type that [Sum] can add and [Prod] can multiply.
type Summable interface {
	Number | ~complex64 | ~complex128
}

// Number is any integer or floating-point type.
type Number interface {
	Integer | ~float32 | ~float64
}

// Integer is any type that [And], [Or] and [Xor] can combine.
type Integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 |
		~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr
}

// Sum is the [Op] that adds. Integers wrap round.
func Sum[T Summable](acc, in []T) {
	announce(coll.Sum, element.Address(acc))
	vector.Sum(acc, acc, in)
}

// Prod is the [Op] that multiplies. Integers wrap round.
func Prod[T Summable](acc, in []T) {
	announce(coll.Prod, element.Address(acc))
	vector.Prod(acc, acc, in)
}

// Min is the [Op] that keeps the lesser. As with the built-in min, a NaN wins.
func Min[T Number](acc, in []T) {
	announce(coll.Min, element.Address(acc))
	vector.Min(acc, acc, in)
}

// Max is the [Op] that keeps the greater. As with the built-in max, a NaN wins.
func Max[T Number](acc, in []T) {
	announce(coll.Max, element.Address(acc))
	vector.Max(acc, acc, in)
}

// And is the [Op] that keeps the bits that are set on every rank.
func And[T Integer](acc, in []T) {
	announce(coll.And, element.Address(acc))
	vector.And(acc, acc, in)
}

// Or is the [Op] that keeps the bits that are set on any rank.
func Or[T Integer](acc, in []T) {
	announce(coll.Or, element.Address(acc))
	vector.Or(acc, acc, in)
}

// Xor is the [Op] that keeps the bits that are set on an odd number of ranks.
func Xor[T Integer](acc, in []T) {
	announce(coll.Xor, element.Address(acc))
	vector.Xor(acc, acc, in)
}

// vectorOps gives the function that each built-in operator calls.
var vectorOps = map[coll.Builtin]vector.Op{
	coll.Sum:  vector.OpSum,
	coll.Prod: vector.OpProd,
	coll.Min:  vector.OpMin,
	coll.Max:  vector.OpMax,
	coll.And:  vector.OpAnd,
	coll.Or:   vector.OpOr,
	coll.Xor:  vector.OpXor,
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
	// The kernel of a built-in one. Types that share code have one underlying type, so it suits them all.
	kernel vector.Kernel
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
	known := &knownOp{code: op.code(), builtin: builtin}
	if vectorOp, ok := vectorOps[builtin]; ok {
		known.kernel = vectorOp.Kernel(reflect.TypeFor[T]().Kind())
	}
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
	t, key := new(trial), element.Address(acc)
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
func announce(builtin coll.Builtin, acc uintptr) {
	if trialCount.Load() != 0 {
		announceToTrial(builtin, acc)
	}
}

// announceToTrial is the rare part of announce, which is kept apart so that the rest is inlined.
func announceToTrial(builtin coll.Builtin, acc uintptr) {
	found, ok := trials.Load(acc)
	if !ok {
		return
	}
	var returnPC [1]uintptr
	runtime.Callers(5, returnPC[:]) // skips Callers, this function, announce, the operator and its caller
	if t := found.(*trial); t.returnPC == returnPC {
		t.builtin = builtin
	}
}
