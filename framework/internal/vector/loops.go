//go:build !race && (amd64 || arm64)

package vector

import (
	"reflect"
	"runtime"
	"unsafe"

	"golang.org/x/sys/cpu"
)

func supportedLoops() (table [kindCount][opCount]loop) {
	if runtime.GOARCH == "amd64" && !cpu.X86.HasAVX2 { // every arm64 has NEON
		return table
	}
	integer := func(sum, least, greatest loop) [opCount]loop {
		return [opCount]loop{OpSum: sum, OpMin: least, OpMax: greatest, OpAnd: andBits, OpOr: orBits, OpXor: xorBits}
	}
	table = [kindCount][opCount]loop{
		reflect.Int8:       integer(sum8, minInt8, maxInt8),
		reflect.Int16:      integer(sum16, minInt16, maxInt16),
		reflect.Int32:      integer(sum32, minInt32, maxInt32),
		reflect.Int64:      integer(sum64, minInt64, maxInt64),
		reflect.Uint8:      integer(sum8, minUint8, maxUint8),
		reflect.Uint16:     integer(sum16, minUint16, maxUint16),
		reflect.Uint32:     integer(sum32, minUint32, maxUint32),
		reflect.Uint64:     integer(sum64, minUint64, maxUint64),
		reflect.Float32:    {OpSum: sumFloat32, OpProd: prodFloat32, OpMin: minFloat32, OpMax: maxFloat32},
		reflect.Float64:    {OpSum: sumFloat64, OpProd: prodFloat64, OpMin: minFloat64, OpMax: maxFloat64},
		reflect.Complex64:  {OpSum: sumFloat32},
		reflect.Complex128: {OpSum: sumFloat64},
	}
	table[reflect.Int], table[reflect.Uint], table[reflect.Uintptr] = table[reflect.Int64], table[reflect.Uint64], table[reflect.Uint64]
	return table
}

// Each of these is a [loop], which the macro LOOP defines.

func sum8(dst, lower, higher unsafe.Pointer, size int)
func sum16(dst, lower, higher unsafe.Pointer, size int)
func sum32(dst, lower, higher unsafe.Pointer, size int)
func sum64(dst, lower, higher unsafe.Pointer, size int)
func minInt8(dst, lower, higher unsafe.Pointer, size int)
func minInt16(dst, lower, higher unsafe.Pointer, size int)
func minInt32(dst, lower, higher unsafe.Pointer, size int)
func minInt64(dst, lower, higher unsafe.Pointer, size int)
func minUint8(dst, lower, higher unsafe.Pointer, size int)
func minUint16(dst, lower, higher unsafe.Pointer, size int)
func minUint32(dst, lower, higher unsafe.Pointer, size int)
func minUint64(dst, lower, higher unsafe.Pointer, size int)
func maxInt8(dst, lower, higher unsafe.Pointer, size int)
func maxInt16(dst, lower, higher unsafe.Pointer, size int)
func maxInt32(dst, lower, higher unsafe.Pointer, size int)
func maxInt64(dst, lower, higher unsafe.Pointer, size int)
func maxUint8(dst, lower, higher unsafe.Pointer, size int)
func maxUint16(dst, lower, higher unsafe.Pointer, size int)
func maxUint32(dst, lower, higher unsafe.Pointer, size int)
func maxUint64(dst, lower, higher unsafe.Pointer, size int)
func sumFloat32(dst, lower, higher unsafe.Pointer, size int)
func sumFloat64(dst, lower, higher unsafe.Pointer, size int)
func prodFloat32(dst, lower, higher unsafe.Pointer, size int)
func prodFloat64(dst, lower, higher unsafe.Pointer, size int)
func minFloat32(dst, lower, higher unsafe.Pointer, size int)
func minFloat64(dst, lower, higher unsafe.Pointer, size int)
func maxFloat32(dst, lower, higher unsafe.Pointer, size int)
func maxFloat64(dst, lower, higher unsafe.Pointer, size int)
func andBits(dst, lower, higher unsafe.Pointer, size int)
func orBits(dst, lower, higher unsafe.Pointer, size int)
func xorBits(dst, lower, higher unsafe.Pointer, size int)
