package element

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"reflect"
	"sync"
)

// A Layout stands for the size of a type and for the kind and offset of each number in
// it. Names play no part. That of a lone number is its [reflect.Kind], and any other is a
// checksum with the highest bit set.
type Layout uint32

const compound Layout = 1 << 31

// String describes elements of the layout, in the plural.
func (l Layout) String() string {
	switch {
	case l&compound != 0:
		return fmt.Sprintf("elements of layout %08x", uint32(l))
	case l == Layout(reflect.Uint8):
		return "bytes"
	}
	return reflect.Kind(l).String()
}

// numbers has the layouts of the kinds that are one number. gomca runs only on 64-bit machines.
var numbers = [reflect.UnsafePointer + 1]reflect.Kind{
	reflect.Bool: reflect.Bool, reflect.Float32: reflect.Float32, reflect.Float64: reflect.Float64,
	reflect.Int8: reflect.Int8, reflect.Int16: reflect.Int16, reflect.Int32: reflect.Int32,
	reflect.Uint8: reflect.Uint8, reflect.Uint16: reflect.Uint16, reflect.Uint32: reflect.Uint32,
	reflect.Int64: reflect.Int64, reflect.Int: reflect.Int64,
	reflect.Uint64: reflect.Uint64, reflect.Uint: reflect.Uint64, reflect.Uintptr: reflect.Uint64,
}

var known sync.Map // from a reflect.Type to its Layout

// Check returns the layout of T, or why its values cannot travel as bytes.
func Check[T any]() (Layout, error) {
	t := reflect.TypeFor[T]()
	if kind := numbers[t.Kind()]; kind != reflect.Invalid {
		return Layout(kind), nil
	}
	if layout, ok := known.Load(t); ok {
		return layout.(Layout), nil
	}
	if t.Size() == 0 {
		return 0, fmt.Errorf("type %v has no size", t)
	}
	var w walker
	if pointer := w.walk(t, 0); pointer != nil {
		return 0, fmt.Errorf("type %v holds a pointer, in a %v, which would mean nothing to another process; "+
			"use only numbers, and arrays and structs of them", t, pointer)
	}
	layout := Layout(w.kind)
	if w.count > 1 || w.size != t.Size() {
		w.add(reflect.Invalid, t.Size(), 0)
		layout = Layout(w.sum) | compound
	}
	known.Store(t, layout)
	return layout, nil
}

// A walker sums up the numbers in a type.
type walker struct {
	sum   uint32
	count int
	// These describe the latest.
	kind reflect.Kind
	size uintptr
}

func (w *walker) add(kind reflect.Kind, offset, size uintptr) {
	w.sum = crc32.Update(w.sum, crc32.IEEETable, binary.LittleEndian.AppendUint64(nil, uint64(offset)<<8|uint64(kind)))
	w.count, w.kind, w.size = w.count+1, kind, size
}

// walk returns the first part of t that has a pointer, or nil.
func (w *walker) walk(t reflect.Type, offset uintptr) (pointer reflect.Type) {
	switch kind := t.Kind(); {
	case t.Size() == 0:
	case numbers[kind] != reflect.Invalid:
		w.add(numbers[kind], offset, t.Size())
	case kind == reflect.Complex64:
		return w.walk(reflect.TypeFor[[2]float32](), offset)
	case kind == reflect.Complex128:
		return w.walk(reflect.TypeFor[[2]float64](), offset)
	case kind == reflect.Array:
		for i := 0; i < t.Len() && pointer == nil; i++ {
			pointer = w.walk(t.Elem(), offset+uintptr(i)*t.Elem().Size())
		}
	case kind == reflect.Struct:
		for i := 0; i < t.NumField() && pointer == nil; i++ {
			pointer = w.walk(t.Field(i).Type, offset+t.Field(i).Offset)
		}
	default:
		return t
	}
	return pointer
}
