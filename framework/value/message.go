package value

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// A message is one of these. The first byte also serves as the layout's version.
//
//	| valueMark | length | the type's description | the value |
//	| refusalMark | the text of the sender's error |
//
// Numbers and strings are written by protowire. Since both ends have the same type, a value is just
// its parts in order. A pointer, slice or map starts with 0 if it is nil, or else its length plus 1.
const (
	valueMark   = 0xf5
	refusalMark = 0xf6
)

const (
	maxMessage = 16 << 30 // the most that comm receives into a new buffer
	maxDepth   = 250_000  // keeps the recursion well within a goroutine's stack
)

var errTooDeep = fmt.Errorf("it is nested more than %d deep", maxDepth)

func appendMessage[T any](buf []byte, v *T) ([]byte, error) {
	c := codecFor[T]()
	if c.err != nil {
		return nil, c.err
	}
	e := encoder{buf: append(buf, c.header...)}
	if f := e.encode(c.root, reflect.ValueOf(v).Elem(), 0); f != nil {
		return nil, fmt.Errorf("%s %w: %w", f.path(c.name), ErrUnsupported, f.cause)
	}
	if size := len(e.buf) - len(buf); size > maxMessage {
		return nil, fmt.Errorf("%s %w: it takes %d bytes, and the limit is %d", c.name, ErrUnsupported, size, maxMessage)
	}
	return e.buf, nil
}

func appendRefusal(buf []byte, err error) []byte {
	return append(append(buf, refusalMark), err.Error()...)
}

// A refusal is the text of another rank's [ErrUnsupported].
type refusal string

func (r refusal) Error() string { return string(r) }
func (r refusal) Unwrap() error { return ErrUnsupported }

func decodeMessage[T any](message []byte) (zero T, err error) {
	c := codecFor[T]()
	if c.err != nil {
		return zero, c.err
	}
	body, ok := bytes.CutPrefix(message, c.header)
	if !ok {
		return zero, c.explain(message)
	}
	var v T
	d := decoder{rest: body, unclaimed: len(body)}
	f := d.decode(c.root, reflect.ValueOf(&v).Elem(), 0)
	if f == nil && len(d.rest) > 0 {
		f = &fault{cause: errors.New("bytes follow the value")}
	}
	if f != nil {
		return zero, fmt.Errorf("%w %s: %w", ErrType, f.path(c.name), f.cause)
	}
	return v, nil
}

// explain says why a message does not start with the codec's header.
func (c *codec) explain(message []byte) error {
	if text, ok := bytes.CutPrefix(message, []byte{refusalMark}); ok {
		return refusal(text)
	}
	rest, ok := bytes.CutPrefix(message, []byte{valueMark})
	theirs, n := protowire.ConsumeString(rest)
	if !ok || n < 0 {
		return fmt.Errorf("%w %s: it was not sent by package value", ErrType, c.name)
	}
	for ours := c.description; ; {
		var sent, wanted string
		sent, theirs, _ = strings.Cut(theirs, "\n")
		wanted, ours, _ = strings.Cut(ours, "\n")
		if sent != wanted || ours == "" && theirs == "" {
			return fmt.Errorf("%w %s: the sender has %.200q where the receiver has %q", ErrType, c.name,
				strings.TrimSpace(cmp.Or(sent, "nothing")), strings.TrimSpace(cmp.Or(wanted, "nothing")))
		}
	}
}

// A fault is an error in a part of a value. It learns its place as the recursion unwinds.
type fault struct {
	cause error
	steps []string // innermost first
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

// faultOf returns nil for nil.
func faultOf(err error) *fault {
	if err == nil {
		return nil
	}
	return &fault{cause: err}
}
