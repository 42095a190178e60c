package value

import (
	"cmp"
	"encoding"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fxamacker/cbor/v2"
)

// A schema is what is known of a type that a call has been given.
type schema struct {
	name        string
	root        *node
	description string // a line for each part: its path and its kind
	header      []byte // how every message of the type starts
	err         error  // set if the type is refused
}

var schemas sync.Map // of *schema, by reflect.Type

func schemaFor[T any]() *schema {
	t := reflect.TypeFor[T]()
	if s, ok := schemas.Load(t); ok {
		return s.(*schema)
	}
	b := builder{name: t.String(), named: map[reflect.Type]*node{}}
	s := &schema{name: b.name}
	s.root, s.err = b.build(t, "")
	s.description = b.description.String()
	s.header = slices.Concat([]byte{valueMark}, []byte(s.description), []byte{0})
	schemas.Store(t, s)
	return s
}

// A node guides the guard through a type's values. The nodes of a recursive type form a cycle.
type node struct {
	path      string // where the type first occurs
	safe      bool   // every value arrives unchanged, so the guard need not look
	key, elem *node
	fields    []field // those that are not safe
}

type field struct {
	*node
	index []int
	step  string // the names that lead to it, each after a dot
}

var timeType = reflect.TypeFor[time.Time]()

func has[M any](t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[M]()) || reflect.PointerTo(t).Implements(reflect.TypeFor[M]())
}

func hasBinaryMethod(t reflect.Type) bool {
	return has[encoding.BinaryMarshaler](t) || has[encoding.BinaryUnmarshaler](t)
}

// A builder checks one type, and makes its nodes and its description.
type builder struct {
	name        string
	named       map[reflect.Type]*node // the named types with parts that it has entered
	description strings.Builder
}

func (b *builder) describe(path, kind string) {
	fmt.Fprintf(&b.description, "%s %s\n", path, kind)
}

func (b *builder) refuse(path, reason string) error {
	return fmt.Errorf("%s%s %w: %s", b.name, path, ErrUnsupported, reason)
}

// build takes the cases in the order in which cbor chooses how to encode a type.
func (b *builder) build(t reflect.Type, path string) (*node, error) {
	if n := b.named[t]; n != nil {
		b.describe(path, "like ("+n.path+")")
		return n, nil
	}
	n := &node{path: path}
	switch kind := t.Kind(); {
	case kind == reflect.Interface:
		return nil, b.refuse(path, "it is an interface, so the receiver could not know its type")
	case kind == reflect.Pointer:
		return n, b.buildParts(n, t, path)
	case t == timeType, t == reflect.TypeFor[big.Int]():
		n.safe = t != timeType
		b.describe(path, t.String())
	case has[cbor.Marshaler](t), has[cbor.Unmarshaler](t):
		return nil, b.refuse(path, "it has CBOR methods, whose output cannot be checked")
	case hasBinaryMethod(t):
		n.safe = true
		b.describe(path, t.String())
		return n, b.checkMethods(t, path)
	case slices.Contains([]reflect.Kind{reflect.Struct, reflect.Array, reflect.Slice, reflect.Map}, kind):
		return n, b.buildParts(n, t, path)
	case isExact(kind), kind == reflect.Float32, kind == reflect.Float64:
		n.safe = kind != reflect.Float32
		b.describe(path, kind.String())
	default:
		return nil, b.refuse(path, fmt.Sprintf("a %v has no encoding", kind))
	}
	return n, nil
}

// isExact reports whether kind is that of a boolean, a string or an integer other than uintptr.
func isExact(kind reflect.Kind) bool {
	return reflect.Bool <= kind && kind <= reflect.Uint64 || kind == reflect.String
}

func (b *builder) checkMethods(t reflect.Type, path string) error {
	if !has[encoding.BinaryMarshaler](t) || !has[encoding.BinaryUnmarshaler](t) {
		return b.refuse(path, "it has only one of MarshalBinary and UnmarshalBinary")
	}
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if f.Anonymous && hasBinaryMethod(f.Type) {
				return b.refuse(path+"."+f.Name, "it is embedded, so its MarshalBinary may stand for the whole struct; give the field a name")
			}
		}
	}
	return nil
}

func (b *builder) buildParts(n *node, t reflect.Type, path string) (err error) {
	if t.Name() != "" {
		b.named[t] = n
	}
	switch t.Kind() {
	case reflect.Struct:
		err = b.buildFields(n, t, field{}, map[string]string{})
		n.safe = len(n.fields) == 0
	case reflect.Array:
		n.elem, err = b.build(t.Elem(), fmt.Sprintf("%s[%d]", path, t.Len()))
		n.safe = err == nil && n.elem.safe
	case reflect.Slice:
		n.elem, err = b.build(t.Elem(), path+"[]")
		n.safe = t.Elem().Kind() == reflect.Uint8 // a byte string, of any length
	case reflect.Pointer:
		if t.Elem().Kind() == reflect.Pointer {
			return b.refuse(path, "it is a pointer to a pointer, and the encoding has only one nil")
		}
		n.elem, err = b.build(t.Elem(), path+"*")
	default:
		if n.key, err = b.build(t.Key(), path+"{key}"); err == nil {
			n.elem, err = b.build(t.Elem(), path+"{}")
		}
	}
	return err
}

// buildFields adds to n the fields of t, which is n's own struct or the one embedded in it at outer.
// cbor puts them all in one map, and drops those whose keys clash; taken holds each key's field.
func (b *builder) buildFields(n *node, t reflect.Type, outer field, taken map[string]string) (err error) {
	if t.NumField() == 0 {
		b.describe(n.path+outer.step, "struct{}")
	}
	for f := range t.Fields() {
		part := field{index: slices.Concat(outer.index, f.Index), step: outer.step + "." + f.Name}
		path := n.path + part.step
		tag := cmp.Or(f.Tag.Get("cbor"), f.Tag.Get("json"))
		if tag != "" || f.Name == "_" {
			b.describe(path, "tagged "+strconv.Quote(tag))
		}
		if f.Name == "_" {
			continue
		}
		if reason := fieldLoss(f, tag); reason != "" {
			return b.refuse(path, reason)
		}
		if isFlattened(f, tag) {
			if err := b.buildFields(n, f.Type, part, taken); err != nil {
				return err
			}
			continue
		}
		key := keyOf(f, tag)
		if other, clash := taken[key]; clash {
			return b.refuse(path, fmt.Sprintf("it has the same name, %q, as %s; give one a cbor tag", key, other))
		}
		taken[key] = part.step
		if part.node, err = b.build(f.Type, path); err != nil {
			return err
		}
		if !part.safe {
			n.fields = append(n.fields, part)
		}
	}
	return nil
}

// keyOf returns f's key in its struct's map. Numbers are normalised, as the keyasint option does.
func keyOf(f reflect.StructField, tag string) string {
	name, _, _ := strings.Cut(tag, ",")
	if number, err := strconv.Atoi(name); err == nil {
		return strconv.Itoa(number)
	}
	return cmp.Or(name, f.Name)
}

// isFlattened reports whether cbor treats f's fields as those of the struct that embeds it.
func isFlattened(f reflect.StructField, tag string) bool {
	t := f.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return f.Anonymous && t.Kind() == reflect.Struct && (tag == "" || tag[0] == ',')
}

// fieldLoss says how f's declaration would lose something, or returns "".
func fieldLoss(f reflect.StructField, tag string) string {
	const remedy = "; give it a cbor tag with just a name"
	kind, options := f.Type.Kind(), strings.Split(tag, ",")[1:]
	onlyZeroIsEmpty := kind == reflect.Pointer || isExact(kind) && !hasBinaryMethod(f.Type)
	onlyZeroIsZero := f.Type == timeType || f.Type == reflect.PointerTo(timeType) || !has[interface{ IsZero() bool }](f.Type) &&
		(onlyZeroIsEmpty || kind == reflect.Slice || kind == reflect.Map)
	switch {
	case !f.IsExported() && (kind != reflect.Struct || !isFlattened(f, tag)):
		return "it is unexported; export it, or give its struct MarshalBinary and UnmarshalBinary"
	case tag == "-":
		return `its tag "-" would leave it behind` + remedy
	case kind == reflect.Pointer && isFlattened(f, tag):
		return "it is an embedded pointer, which could arrive as nil" + remedy
	case slices.Contains(options, "omitempty") && !onlyZeroIsEmpty:
		return "omitempty would drop values other than its zero value" + remedy
	case slices.Contains(options, "omitzero") && !onlyZeroIsZero:
		return "omitzero could drop values other than its zero value" + remedy
	}
	return ""
}
