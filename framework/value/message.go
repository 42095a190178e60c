package value

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"reflect"
	"strings"

	"github.com/fxamacker/cbor/v2"
)

// A message is one of these. The first byte also serves as the layout's version.
//
//	| valueMark | the type's description | 0 | the value in CBOR |
//	| refusalMark | the text of the sender's error |
const (
	valueMark   = 0xf7
	refusalMark = 0xf6
)

const (
	maxMessage = 16 << 30      // the most that comm receives into a new buffer
	maxLength  = math.MaxInt32 // the most elements that cbor decodes
	maxDepth   = 65_000        // leaves room under cbor's limit for the levels that the guard skips
)

var (
	encoder = must(cbor.EncOptions{
		NaNConvert: cbor.NaNConvertNone,
		InfConvert: cbor.InfConvertNone,
		Time:       cbor.TimeRFC3339Nano,
	}.UserBufferEncMode())
	decoder = must(cbor.DecOptions{
		MaxNestedLevels:   math.MaxUint16,
		MaxArrayElements:  maxLength,
		MaxMapPairs:       maxLength,
		UTF8:              cbor.UTF8DecodeInvalid,
		DupMapKey:         cbor.DupMapKeyEnforcedAPF,
		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
		ExtraReturnErrors: cbor.ExtraDecErrorUnknownField,
	}.DecMode())
)

func must[T any](mode T, err error) T {
	if err != nil {
		panic(err)
	}
	return mode
}

func appendMessage[T any](buf []byte, v *T) ([]byte, error) {
	c := schemaFor[T]()
	if c.err != nil {
		return nil, c.err
	}
	if f := new(guard).check(c.root, reflect.ValueOf(v).Elem(), 0); f != nil {
		return nil, fmt.Errorf("%s %w: %s", f.path(c.name), ErrUnsupported, f.reason)
	}
	out := bytes.NewBuffer(append(buf, c.header...))
	if err := encoder.MarshalToBuffer(v, out); err != nil {
		return nil, fmt.Errorf("%s %w: %w", c.name, ErrUnsupported, err)
	}
	if size := out.Len() - len(buf); size > maxMessage {
		return nil, fmt.Errorf("%s %w: it takes %d bytes, and the limit is %d", c.name, ErrUnsupported, size, maxMessage)
	}
	return out.Bytes(), nil
}

func appendRefusal(buf []byte, err error) []byte {
	return append(append(buf, refusalMark), err.Error()...)
}

// A refusal is the text of another rank's [ErrUnsupported].
type refusal string

func (r refusal) Error() string { return string(r) }
func (r refusal) Unwrap() error { return ErrUnsupported }

func decodeMessage[T any](message []byte) (zero T, err error) {
	c := schemaFor[T]()
	if c.err != nil {
		return zero, c.err
	}
	body, ok := bytes.CutPrefix(message, c.header)
	if !ok {
		return zero, c.explain(message)
	}
	var v T
	if err := decoder.Unmarshal(body, &v); err != nil {
		return zero, fmt.Errorf("%w %s: %w", ErrType, c.name, err)
	}
	return v, nil
}

// explain says why a message does not start with the schema's header.
func (c *schema) explain(message []byte) error {
	if text, ok := bytes.CutPrefix(message, []byte{refusalMark}); ok {
		return refusal(text)
	}
	rest, ok := bytes.CutPrefix(message, []byte{valueMark})
	theirs, _, ended := strings.Cut(string(rest), "\x00")
	if !ok || !ended {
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
