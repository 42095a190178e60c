package value

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"time"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// cycleDepth is the depth at which the encoder starts to look for cycles. Every cycle gets there.
const cycleDepth = 64

type encoder struct {
	buf  []byte
	open map[reference]bool // the pointers, slices and maps that it is inside, below cycleDepth
}

type reference struct {
	node    *node
	address unsafe.Pointer
	length  int
}

// at returns the address of v, whose underlying type must have the layout of T. Unlike reflect's
// Float, this does not widen a float32, which would change a signalling NaN.
func at[T any](v reflect.Value) *T { return (*T)(v.Addr().UnsafePointer()) }

func (e *encoder) uint(x uint64)  { e.buf = protowire.AppendVarint(e.buf, x) }
func (e *encoder) int(x int64)    { e.uint(protowire.EncodeZigZag(x)) }
func (e *encoder) text(s string)  { e.buf = protowire.AppendString(e.buf, s) }
func (e *encoder) word(x uint32)  { e.buf = protowire.AppendFixed32(e.buf, x) }
func (e *encoder) real(x float64) { e.buf = protowire.AppendFixed64(e.buf, math.Float64bits(x)) }

// encode appends v, which must be addressable.
func (e *encoder) encode(n *node, v reflect.Value, depth int) *fault {
	if depth > maxDepth {
		return faultOf(errTooDeep)
	}
	switch n.kind {
	case reflect.Bool:
		e.uint(protowire.EncodeBool(v.Bool()))
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		e.int(v.Int())
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64, reflect.Uintptr:
		e.uint(v.Uint())
	case reflect.Float32:
		e.word(*at[uint32](v))
	case reflect.Float64:
		e.real(v.Float())
	case reflect.Complex64:
		e.word(at[[2]uint32](v)[0])
		e.word(at[[2]uint32](v)[1])
	case reflect.Complex128:
		e.real(real(v.Complex()))
		e.real(imag(v.Complex()))
	case reflect.String:
		e.text(v.String())
	case kindTime:
		e.time(*at[time.Time](v))
	case kindBinary:
		return e.marshalled(v.Addr().Interface().(binaryMethods).MarshalBinary())
	case kindGob:
		return e.marshalled(v.Addr().Interface().(gobMethods).GobEncode())
	case reflect.Array:
		return e.elements(n, v, depth)
	case reflect.Struct:
		for _, field := range n.fields {
			if f := e.encode(field.node, v.Field(field.index), depth+1); f != nil {
				return f.in(field.step)
			}
		}
	default:
		return e.indirect(n, v, depth)
	}
	return nil
}

func (e *encoder) marshalled(data []byte, err error) *fault {
	e.buf = protowire.AppendBytes(e.buf, data)
	return faultOf(err)
}

func (e *encoder) elements(n *node, v reflect.Value, depth int) *fault {
	for i := 0; i < v.Len() && n.elem.minSize > 0; i++ {
		if f := e.encode(n.elem, v.Index(i), depth+1); f != nil {
			return f.in(fmt.Sprintf("[%d]", i))
		}
	}
	return nil
}

// indirect appends a pointer, slice or map.
func (e *encoder) indirect(n *node, v reflect.Value, depth int) *fault {
	if v.IsNil() {
		e.uint(0)
		return nil
	}
	length := 1
	if n.kind != reflect.Pointer {
		length = v.Len()
	}
	e.uint(uint64(length) + 1)
	if depth > cycleDepth {
		r := reference{n, v.UnsafePointer(), length}
		if e.open[r] {
			return faultOf(errors.New("it is part of a cycle"))
		}
		if e.open == nil {
			e.open = map[reference]bool{}
		}
		e.open[r] = true
		defer delete(e.open, r)
	}
	switch n.kind {
	case kindBytes:
		e.buf = append(e.buf, v.Bytes()...)
		return nil
	case reflect.Pointer:
		return e.encode(n.elem, v.Elem(), depth+1)
	case reflect.Slice:
		return e.elements(n, v, depth)
	}
	return e.entries(n, v, depth)
}

func (e *encoder) entries(n *node, v reflect.Value, depth int) *fault {
	key, elem := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
	for entry := v.MapRange(); entry.Next(); {
		key.SetIterKey(entry)
		elem.SetIterValue(entry)
		if f := e.encode(n.key, key, depth+1); f != nil {
			return f.in("{key}")
		}
		if f := e.encode(n.elem, elem, depth+1); f != nil {
			return f.in(fmt.Sprintf("[%v]", key))
		}
	}
	return nil
}
