package vector

import (
	"reflect"

	"github.com/gomca/gomca/framework/internal/element"
)

// An Op names one of this package's functions.
type Op uint8

// The functions.
const (
	OpSum Op = iota
	OpProd
	OpMin
	OpMax
	OpAnd
	OpOr
	OpXor
	opCount
)

// A Kernel is one of this package's functions, for one type, on the bytes of the elements.
type Kernel = func(dst, lower, higher []byte)

const kindCount = reflect.Complex128 + 1

var kernels = [kindCount][opCount]Kernel{
	reflect.Int: integerKernels[int](), reflect.Uint: integerKernels[uint](), reflect.Uintptr: integerKernels[uintptr](),
	reflect.Int8: integerKernels[int8](), reflect.Uint8: integerKernels[uint8](),
	reflect.Int16: integerKernels[int16](), reflect.Uint16: integerKernels[uint16](),
	reflect.Int32: integerKernels[int32](), reflect.Uint32: integerKernels[uint32](),
	reflect.Int64: integerKernels[int64](), reflect.Uint64: integerKernels[uint64](),
	reflect.Float32: realKernels[float32](), reflect.Float64: realKernels[float64](),
	reflect.Complex64: numberKernels[complex64](), reflect.Complex128: numberKernels[complex128](),
}

// Kernel returns the function for a numeric kind of element, or nil if it does not take that kind.
func (op Op) Kernel(kind reflect.Kind) Kernel { return kernels[kind][op] }

func numberKernels[T Number]() [opCount]Kernel {
	return [opCount]Kernel{OpSum: onBytes(Sum[T]), OpProd: onBytes(Prod[T])}
}

func realKernels[T Real]() [opCount]Kernel {
	k := numberKernels[T]()
	k[OpMin], k[OpMax] = onBytes(Min[T]), onBytes(Max[T])
	return k
}

func integerKernels[T Integer]() [opCount]Kernel {
	k := realKernels[T]()
	k[OpAnd], k[OpOr], k[OpXor] = onBytes(And[T]), onBytes(Or[T]), onBytes(Xor[T])
	return k
}

func onBytes[T Number](f func(dst, lower, higher []T)) Kernel {
	return func(dst, lower, higher []byte) {
		f(element.Slice[T](dst), element.Slice[T](lower), element.Slice[T](higher))
	}
}
