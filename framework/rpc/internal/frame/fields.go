package frame

import (
	"cmp"
	"math"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
)

// The bodies of Call, Header and Status are fields, in the order of their structs. A number is a
// uvarint, and text is its length and its bytes. Metadata comes last, as pairs of key and value.

// A Call begins a call.
type Call struct {
	Method   string
	Codec    string        // its registered name; empty for proto
	Timeout  time.Duration // 0 for none
	Metadata metadata.MD
}

// A Status ends one.
type Status struct {
	Code    codes.Code
	Message string
	Trailer metadata.MD
}

// Call adds that frame, unless it is too long.
func (w *Writer) Call(c *Call) error {
	return w.fields(KindCall, func(b []byte) []byte {
		b = protowire.AppendString(protowire.AppendString(b, c.Method), c.Codec)
		return appendMetadata(protowire.AppendVarint(b, uint64(c.Timeout)), c.Metadata)
	})
}

// Header adds that frame, unless it is too long.
func (w *Writer) Header(md metadata.MD) error {
	return w.fields(KindHeader, func(b []byte) []byte { return appendMetadata(b, md) })
}

// Status adds that frame, unless it is too long.
func (w *Writer) Status(s Status) error {
	return w.fields(KindStatus, func(b []byte) []byte {
		return appendMetadata(protowire.AppendString(protowire.AppendVarint(b, uint64(s.Code)), s.Message), s.Trailer)
	})
}

func appendMetadata(b []byte, md metadata.MD) []byte {
	for key, values := range md {
		for _, value := range values {
			b = protowire.AppendString(protowire.AppendString(b, key), value)
		}
	}
	return b
}

// Call reads that frame's body.
func (r Reader) Call(h Head) (Call, error) {
	if h.Kind != KindCall {
		return Call{}, ErrCorrupt
	}
	p := r.parser(h)
	c := Call{Method: p.text(), Codec: p.text(), Timeout: time.Duration(min(p.number(), math.MaxInt64)), Metadata: p.metadata()}
	return c, p.err
}

// Header reads that frame's body.
func (r Reader) Header(h Head) (metadata.MD, error) {
	p := r.parser(h)
	md := p.metadata()
	return md, p.err
}

// Status reads that frame's body.
func (r Reader) Status(h Head) (Status, error) {
	p := r.parser(h)
	s := Status{Code: codes.Code(p.number()), Message: p.text(), Trailer: p.metadata()}
	return s, p.err
}

// A parser takes a body apart. After a fault it yields zeros.
type parser struct {
	rest []byte
	err  error
}

func (r Reader) parser(h Head) parser {
	body, err := r.body(h)
	return parser{body, err}
}

// skip passes a field that package protowire has read.
func (p *parser) skip(size int) {
	if size < 0 {
		p.rest, p.err = nil, cmp.Or(p.err, ErrCorrupt)
		return
	}
	p.rest = p.rest[size:]
}

func (p *parser) number() uint64 {
	n, size := protowire.ConsumeVarint(p.rest)
	p.skip(size)
	return n
}

func (p *parser) text() string {
	text, size := protowire.ConsumeString(p.rest)
	p.skip(size)
	return text
}

func (p *parser) metadata() (md metadata.MD) {
	for len(p.rest) > 0 {
		if md == nil {
			md = metadata.MD{}
		}
		md.Append(p.text(), p.text())
	}
	return md
}
