package value

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"reflect"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

var (
	errOverflow = errors.New("the number overflows it")
	errLength   = errors.New("its length is more than the message holds")
)

type decoder struct {
	rest []byte
	err  error // set by a read that fails, which returns zero
	// unclaimed is the message's length less the minSize of all that has been allocated for it.
	// It keeps the memory that false lengths can take in proportion to the message.
	unclaimed int
}

// read takes one item from the message, by one of protowire's functions.
func read[T any](d *decoder, consume func([]byte) (T, int)) T {
	x, n := consume(d.rest)
	if n < 0 {
		d.err = protowire.ParseError(n)
	} else {
		d.rest = d.rest[n:]
	}
	return x
}

func (d *decoder) uint() uint64  { return read(d, protowire.ConsumeVarint) }
func (d *decoder) int() int64    { return protowire.DecodeZigZag(d.uint()) }
func (d *decoder) bytes() []byte { return read(d, protowire.ConsumeBytes) }
func (d *decoder) word() uint32  { return read(d, protowire.ConsumeFixed32) }
func (d *decoder) real() float64 { return math.Float64frombits(read(d, protowire.ConsumeFixed64)) }

// decode sets v, which must be addressable and zero.
func (d *decoder) decode(n *node, v reflect.Value, depth int) *fault {
	if depth > maxDepth {
		return faultOf(errTooDeep)
	}
	switch n.kind {
	case reflect.Bool:
		v.SetBool(protowire.DecodeBool(d.uint()))
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		x := d.int()
		if v.OverflowInt(x) {
			return faultOf(errOverflow)
		}
		v.SetInt(x)
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64, reflect.Uintptr:
		x := d.uint()
		if v.OverflowUint(x) {
			return faultOf(errOverflow)
		}
		v.SetUint(x)
	case reflect.Float32:
		*at[uint32](v) = d.word()
	case reflect.Float64:
		v.SetFloat(d.real())
	case reflect.Complex64:
		*at[[2]uint32](v) = [2]uint32{d.word(), d.word()}
	case reflect.Complex128:
		v.SetComplex(complex(d.real(), d.real()))
	case reflect.String:
		v.SetString(string(d.bytes()))
	case kindTime:
		*at[time.Time](v) = d.time()
	case kindBinary:
		d.unmarshal(v.Addr().Interface().(binaryMethods).UnmarshalBinary)
	case kindGob:
		d.unmarshal(v.Addr().Interface().(gobMethods).GobDecode)
	case reflect.Array:
		return d.elements(n, v, depth)
	case reflect.Struct:
		for _, field := range n.fields {
			if f := d.decode(field.node, v.Field(field.index), depth+1); f != nil {
				return f.in(field.step)
			}
		}
	default:
		return d.indirect(n, v, depth)
	}
	return faultOf(d.err)
}

func (d *decoder) unmarshal(method func([]byte) error) {
	if data := d.bytes(); d.err == nil {
		d.err = method(data[:len(data):len(data)])
	}
}

func (d *decoder) elements(n *node, v reflect.Value, depth int) *fault {
	for i := 0; i < v.Len() && n.elem.minSize > 0; i++ {
		if f := d.decode(n.elem, v.Index(i), depth+1); f != nil {
			return f.in(fmt.Sprintf("[%d]", i))
		}
	}
	return nil
}

// indirect sets a pointer, slice or map.
func (d *decoder) indirect(n *node, v reflect.Value, depth int) *fault {
	prefix := d.uint()
	if prefix == 0 {
		return faultOf(d.err)
	}
	length, each := int(prefix-1), 1
	if n.kind != kindBytes {
		each = n.elem.minSize
	}
	if n.kind == reflect.Map {
		each += n.key.minSize
	}
	single := n.kind == reflect.Pointer || n.kind == reflect.Map && n.key.minSize == 0
	if length < 0 || single && length > 1 || each > 0 && length > min(d.unclaimed, len(d.rest))/each {
		return faultOf(errLength)
	}
	d.unclaimed -= length * each
	switch n.kind {
	case kindBytes:
		v.SetBytes(bytes.Clone(d.rest[:length]))
		d.rest = d.rest[length:]
		return nil
	case reflect.Pointer:
		if length == 0 {
			return faultOf(errors.New("it points to nothing, but is not nil"))
		}
		v.Set(reflect.New(v.Type().Elem()))
		return d.decode(n.elem, v.Elem(), depth+1)
	case reflect.Slice:
		// Elements of blank fields take memory, but no bytes of the message.
		if size := int(v.Type().Elem().Size()); each == 0 && size > 0 && length > maxMessage/size {
			return faultOf(errLength)
		}
		v.Set(reflect.MakeSlice(v.Type(), length, length))
		return d.elements(n, v, depth)
	}
	return d.entries(n, v, length, depth)
}

func (d *decoder) entries(n *node, v reflect.Value, length, depth int) *fault {
	v.Set(reflect.MakeMapWithSize(v.Type(), length))
	key, elem := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
	for range length {
		key.SetZero()
		elem.SetZero()
		if f := d.decode(n.key, key, depth+1); f != nil {
			return f.in("{key}")
		}
		if f := d.decode(n.elem, elem, depth+1); f != nil {
			return f.in(fmt.Sprintf("[%v]", key))
		}
		v.SetMapIndex(key, elem)
	}
	if v.Len() != length {
		return faultOf(errors.New("two of its keys arrive as the same one"))
	}
	return nil
}
