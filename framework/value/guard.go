package value

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"
)

// cycleDepth is the depth at which the guard starts to look for cycles. Every cycle gets there.
const cycleDepth = 64

// A guard finds the values of an accepted type that cbor would change, or never finish encoding.
type guard struct {
	open map[reference]bool // the pointers, slices and maps that it is inside, below cycleDepth
}

type reference struct {
	node    *node
	address uintptr
	length  int
}

// check looks at v, which is inside depth structs, arrays, slices and maps.
func (g *guard) check(n *node, v reflect.Value, depth int) *fault {
	switch {
	case n.safe:
		return nil
	case depth > maxDepth:
		return &fault{reason: fmt.Sprintf("it is nested more than %d deep", maxDepth)}
	case v.Kind() == reflect.Float32:
		return checkFloat32(v)
	case v.Type() == timeType:
		return checkTime(v)
	case v.Kind() == reflect.Struct:
		for _, field := range n.fields {
			if f := g.check(field.node, v.FieldByIndex(field.index), depth+1); f != nil {
				return f.in(field.step)
			}
		}
		return nil
	case v.Kind() != reflect.Array && depth > cycleDepth:
		r := reference{node: n, address: v.Pointer()}
		if v.Kind() == reflect.Slice {
			r.length = v.Len()
		}
		if g.open[r] {
			return &fault{reason: "it is part of a cycle"}
		}
		if g.open == nil {
			g.open = map[reference]bool{}
		}
		g.open[r] = true
		defer delete(g.open, r)
	}
	return g.contents(n, v, depth)
}

// contents looks inside a pointer, array, slice or map.
func (g *guard) contents(n *node, v reflect.Value, depth int) *fault {
	switch {
	case v.Kind() == reflect.Pointer:
		if v.IsNil() {
			return nil
		}
		if !n.elem.safe || v.Elem().Kind() == reflect.Slice && !hasBinaryMethod(v.Type()) {
			if isNull(v.Elem()) {
				return &fault{reason: "it points to a nil slice, a nil map or the zero time, and would arrive as nil"}
			}
		}
		return g.check(n.elem, v.Elem(), depth)
	case v.Len() > maxLength:
		return &fault{reason: fmt.Sprintf("it has more than %d elements", maxLength)}
	case v.Kind() != reflect.Map:
		for i := 0; !n.elem.safe && i < v.Len(); i++ {
			if f := g.check(n.elem, v.Index(i), depth+1); f != nil {
				return f.in(fmt.Sprintf("[%d]", i))
			}
		}
	case !n.key.safe || !n.elem.safe:
		for entry := v.MapRange(); entry.Next(); {
			if f := g.check(n.key, entry.Key(), depth+1); f != nil {
				return f.in("{key}")
			}
			if f := g.check(n.elem, entry.Value(), depth+1); f != nil {
				return f.in(fmt.Sprintf("[%v]", entry.Key()))
			}
		}
	}
	return nil
}

// isNull reports whether cbor writes v as it writes a nil pointer.
func isNull(v reflect.Value) bool {
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		return v.IsNil()
	}
	return v.Type() == timeType && v.Interface().(time.Time).IsZero()
}

// checkFloat32 refuses a signalling NaN, which cbor's decoder makes quiet by widening it.
func checkFloat32(v reflect.Value) *fault {
	const quiet = 1 << 22
	if math.IsNaN(v.Float()) && math.Float32bits(v.Convert(reflect.TypeFor[float32]()).Interface().(float32))&quiet == 0 {
		return &fault{reason: "it is a signalling float32 NaN, and would arrive as a quiet one"}
	}
	return nil
}

// checkTime refuses what RFC 3339 cannot express. cbor writes the zero instant without its offset.
func checkTime(v reflect.Value) *fault {
	const day = 24 * 60 * 60
	t, _ := reflect.TypeAssert[time.Time](v)
	switch _, offset := t.Zone(); {
	case t.Year() < 0 || t.Year() > 9999:
		return &fault{reason: "its year is outside 0 to 9999"}
	case offset%60 != 0 || max(offset, -offset) >= day || offset != 0 && t.IsZero():
		return &fault{reason: "its zone's offset cannot be encoded; send it in UTC"}
	}
	return nil
}

// A fault is an error in a part of a value. It learns its place as the recursion unwinds.
type fault struct {
	reason string
	steps  []string // innermost first
}

func (f *fault) in(step string) *fault {
	f.steps = append(f.steps, step)
	return f
}

// path names the part, leaving out the middle of a long way to it.
func (f *fault) path(root string) string {
	const ends = 6
	steps := slices.Clone(f.steps)
	slices.Reverse(steps)
	if len(steps) > 2*ends {
		steps = slices.Replace(steps, ends, len(steps)-ends, " ... ")
	}
	return root + strings.Join(steps, "")
}
