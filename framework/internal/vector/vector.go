// Package vector holds the loops of the built-in reduction operators.
//
// Each function sets dst[i] to lower[i] op higher[i] for every element of dst, which may be
// the very same memory as either operand, or apart from both.
//
// The portable loops in this file define the results. Where the processor has vector
// instructions, those take the whole blocks of a long input, and the portable loop takes the
// rest. Both give the same bits, NaNs included, so a result does not depend on how a
// collective call cut its buffers into pieces.
package vector

import (
	"reflect"
	"unsafe"
)

// Integer is any integer type.
type Integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr
}

// Real is any integer or floating-point type.
type Real interface{ Integer | ~float32 | ~float64 }

// Number is any numeric type.
type Number interface {
	Real | ~complex64 | ~complex128
}

// Sum adds. Of two NaNs, it keeps the payload of lower's.
func Sum[T Number](dst, lower, higher []T) {
	if isLong(dst) {
		dst, lower, higher = combineBlocks(OpSum, dst, lower, higher)
	}
	for i := range dst {
		a, b := lower[i], higher[i]
		if isNaN(a) {
			b = copyNaNs(b, a)
		}
		dst[i] = a + b
	}
}

// Prod multiplies. Of two NaNs, it keeps the payload of lower's.
func Prod[T Number](dst, lower, higher []T) {
	if isLong(dst) {
		dst, lower, higher = combineBlocks(OpProd, dst, lower, higher)
	}
	for i := range dst {
		a, b := lower[i], higher[i]
		if isNaN(a) {
			b = copyNaNs(b, a)
		}
		dst[i] = a * b
	}
}

// Min applies the built-in min.
func Min[T Real](dst, lower, higher []T) {
	if isLong(dst) {
		dst, lower, higher = combineBlocks(OpMin, dst, lower, higher)
	}
	for i := range dst {
		dst[i] = min(lower[i], higher[i])
	}
}

// Max applies the built-in max.
func Max[T Real](dst, lower, higher []T) {
	if isLong(dst) {
		dst, lower, higher = combineBlocks(OpMax, dst, lower, higher)
	}
	for i := range dst {
		dst[i] = max(lower[i], higher[i])
	}
}

// And keeps the bits that are set in both operands.
func And[T Integer](dst, lower, higher []T) {
	if isLong(dst) {
		dst, lower, higher = combineBlocks(OpAnd, dst, lower, higher)
	}
	for i := range dst {
		dst[i] = lower[i] & higher[i]
	}
}

// Or keeps the bits that are set in either operand.
func Or[T Integer](dst, lower, higher []T) {
	if isLong(dst) {
		dst, lower, higher = combineBlocks(OpOr, dst, lower, higher)
	}
	for i := range dst {
		dst[i] = lower[i] | higher[i]
	}
}

// Xor keeps the bits that are set in just one operand.
func Xor[T Integer](dst, lower, higher []T) {
	if isLong(dst) {
		dst, lower, higher = combineBlocks(OpXor, dst, lower, higher)
	}
	for i := range dst {
		dst[i] = lower[i] ^ higher[i]
	}
}

// isNaN reports whether any part of x is a NaN. For integers it compiles to nothing.
func isNaN[T Number](x T) bool { return x != x } //nolint:gocritic,staticcheck // only a NaN differs from itself

// copyNaNs returns to, with each part replaced that is a NaN in from, of which at least one is.
//
// Given two NaNs, a processor picks the payload by the order of the operands, and the
// compiler is free to swap those. Once both are the same NaN, the order does not matter.
func copyNaNs[T Number](to, from T) T {
	switch reflect.TypeFor[T]().Kind() {
	case reflect.Complex64:
		copyNaNParts((*[2]float32)(unsafe.Pointer(&to)), (*[2]float32)(unsafe.Pointer(&from)))
	case reflect.Complex128:
		copyNaNParts((*[2]float64)(unsafe.Pointer(&to)), (*[2]float64)(unsafe.Pointer(&from)))
	default:
		return from
	}
	return to
}

func copyNaNParts[F float32 | float64](to, from *[2]F) {
	for i, part := range from {
		if isNaN(part) {
			to[i] = part
		}
	}
}
