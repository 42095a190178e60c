package value

import (
	"encoding"
	"encoding/gob"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// A codec is what is known of a type that a call has been given.
type codec struct {
	name        string
	root        *node
	description string // a line for each part: its path and its kind
	header      []byte // how every message of the type starts
	err         error  // set if the type is refused
}

var codecs sync.Map // of *codec, by reflect.Type

func codecFor[T any]() *codec {
	t := reflect.TypeFor[T]()
	if c, ok := codecs.Load(t); ok {
		return c.(*codec)
	}
	b := builder{name: t.String(), named: map[reflect.Type]*node{}}
	c := &codec{name: b.name}
	c.root, c.err = b.build(t, "")
	c.description = b.description.String()
	c.header = protowire.AppendString([]byte{valueMark}, c.description)
	codecs.Store(t, c)
	return c
}

// A node says how a type travels. The nodes of a recursive type form a cycle.
type node struct {
	kind      reflect.Kind // or one of those below
	path      string       // where the type first occurs
	key, elem *node
	fields    []field
	minSize   int // the fewest bytes that a value takes in a message
}

// The kinds that do not travel as reflect's kind for them would.
const (
	kindBytes reflect.Kind = 100 + iota
	kindTime
	kindBinary
	kindGob
)

type field struct {
	*node
	index int
	step  string // a dot and the name
}

type binaryMethods interface {
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

type gobMethods interface {
	gob.GobEncoder
	gob.GobDecoder
}

// hasOwn reports whether *t has the methods of M, and they cannot have been promoted from an
// embedded field. Promoted methods would carry that field alone.
func hasOwn[M any](t reflect.Type) bool {
	has := func(t reflect.Type) bool { return t.Implements(reflect.TypeFor[M]()) }
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if f.Anonymous && (has(f.Type) || has(reflect.PointerTo(f.Type))) {
				return false
			}
		}
	}
	return has(reflect.PointerTo(t))
}

func kindOf(t reflect.Type) reflect.Kind {
	switch {
	case t.Kind() == reflect.Struct && t.ConvertibleTo(reflect.TypeFor[time.Time]()):
		return kindTime
	case hasOwn[binaryMethods](t):
		return kindBinary
	case hasOwn[gobMethods](t):
		return kindGob
	case t.Kind() == reflect.Slice && isByte(t.Elem()):
		return kindBytes
	}
	return t.Kind()
}

func isByte(t reflect.Type) bool { return t.Kind() == reflect.Uint8 && kindOf(t) == reflect.Uint8 }

// A builder makes the nodes and the description of one type.
type builder struct {
	name        string
	named       map[reflect.Type]*node // the named types with parts that it has entered
	description strings.Builder
}

func (b *builder) describe(path string, kind string) {
	fmt.Fprintf(&b.description, "%s %s\n", path, kind)
}

func (b *builder) refuse(path, reason string) error {
	return fmt.Errorf("%s%s %w: %s", b.name, path, ErrUnsupported, reason)
}

func (b *builder) build(t reflect.Type, path string) (n *node, err error) {
	if n := b.named[t]; n != nil {
		b.describe(path, "like ("+n.path+")")
		return n, nil
	}
	n = &node{kind: kindOf(t), path: path, minSize: 1}
	switch n.kind {
	case reflect.Interface:
		return nil, b.refuse(path, "it is an interface, so the receiver could not know its type")
	case reflect.Chan, reflect.Func, reflect.UnsafePointer:
		return nil, b.refuse(path, fmt.Sprintf("a %v means nothing in another process", n.kind))
	case kindBytes:
		b.describe(path, "[]byte")
	case kindTime:
		b.describe(path, "time")
	case kindBinary, kindGob:
		b.describe(path, t.String())
	case reflect.Struct, reflect.Array, reflect.Slice, reflect.Map, reflect.Pointer:
		if t.Name() != "" {
			b.named[t] = n
		}
		err = b.buildParts(n, t, path)
		if err == nil && path == "" {
			setMinSizes(n, t, map[*node]bool{})
		}
	default:
		b.describe(path, n.kind.String())
	}
	return n, err
}

func (b *builder) buildParts(n *node, t reflect.Type, path string) (err error) {
	switch n.kind {
	case reflect.Struct:
		return b.buildFields(n, t, path)
	case reflect.Array:
		n.elem, err = b.build(t.Elem(), fmt.Sprintf("%s[%d]", path, t.Len()))
	case reflect.Slice:
		n.elem, err = b.build(t.Elem(), path+"[]")
	case reflect.Pointer:
		n.elem, err = b.build(t.Elem(), path+"*")
	case reflect.Map:
		if n.key, err = b.build(t.Key(), path+"{key}"); err == nil {
			n.elem, err = b.build(t.Elem(), path+"{}")
		}
	}
	return err
}

func (b *builder) buildFields(n *node, t reflect.Type, path string) error {
	for f := range t.Fields() {
		if f.Name == "_" {
			continue
		}
		step := "." + f.Name
		// The exported fields of an embedded struct can be set, whatever its type is called.
		if !f.IsExported() && (!f.Anonymous || kindOf(f.Type) != reflect.Struct) {
			return b.refuse(path+step, "it is unexported; export it, or give its struct MarshalBinary and UnmarshalBinary")
		}
		part, err := b.build(f.Type, path+step)
		if err != nil {
			return err
		}
		n.fields = append(n.fields, field{part, f.Index[0], step})
	}
	if len(n.fields) == 0 {
		b.describe(path, "struct{}")
	}
	return nil
}

// setMinSizes sets minSize in every node that n leads to, once all of them have been built.
func setMinSizes(n *node, t reflect.Type, done map[*node]bool) {
	if done[n] {
		return
	}
	done[n], n.minSize = true, minSize(n, t)
	for _, f := range n.fields {
		setMinSizes(f.node, t.Field(f.index).Type, done)
	}
	if n.key != nil {
		setMinSizes(n.key, t.Key(), done)
	}
	if n.elem != nil {
		setMinSizes(n.elem, t.Elem(), done)
	}
}

func minSize(n *node, t reflect.Type) (size int) {
	switch n.kind {
	case reflect.Array:
		return t.Len() * minSize(n.elem, t.Elem())
	case reflect.Struct:
		for _, f := range n.fields {
			size += minSize(f.node, t.Field(f.index).Type)
		}
		return size
	}
	return 1
}
