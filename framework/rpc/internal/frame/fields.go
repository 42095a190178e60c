package frame

import (
	"encoding/binary"
	"math"
	"time"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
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
	Status  *status.Status // nil for OK
	Trailer metadata.MD
}

// Call adds that frame. The error has a status.
func (w *Writer) Call(flags Flags, c *Call) error {
	return w.fields(KindCall, flags, func(b []byte) []byte {
		return appendMetadata(binary.AppendUvarint(appendText(appendText(b, c.Method), c.Codec), uint64(c.Timeout)), c.Metadata)
	})
}

// Header adds that frame. The error has a status.
func (w *Writer) Header(md metadata.MD) error {
	return w.fields(KindHeader, 0, func(b []byte) []byte { return appendMetadata(b, md) })
}

// Status adds that frame. If it is too long, one that says so takes its place.
func (w *Writer) Status(flags Flags, s Status) {
	err := w.fields(KindStatus, flags, func(b []byte) []byte {
		b = binary.AppendUvarint(b, uint64(s.Status.Code()))
		if s.Status.Code() != codes.OK {
			// The message travels by itself, since a protocol buffer would refuse one that is not UTF-8.
			details, _ := proto.Marshal(&spb.Status{Details: s.Status.Proto().GetDetails()})
			b = appendText(appendText(b, s.Status.Message()), string(details))
		}
		return appendMetadata(b, s.Trailer)
	})
	if err != nil {
		w.Status(flags, Status{Status: status.Convert(err)})
	}
}

func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

func appendMetadata(b []byte, md metadata.MD) []byte {
	for key, values := range md {
		for _, value := range values {
			b = appendText(appendText(b, key), value)
		}
	}
	return b
}

// Call reads that frame's body.
func (r Reader) Call(h Head) (Call, error) {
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
func (r Reader) Status(h Head) (s Status, err error) {
	p := r.parser(h)
	if code := uint32(p.number()); code != 0 {
		var full spb.Status
		message := p.text()
		if proto.Unmarshal([]byte(p.text()), &full) != nil {
			p.fail()
		}
		full.Code, full.Message = int32(code), message
		s.Status = status.FromProto(&full)
	}
	s.Trailer = p.metadata()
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

func (p *parser) fail() {
	if p.rest = nil; p.err == nil {
		p.err = ErrCorrupt
	}
}

func (p *parser) number() uint64 {
	n, size := binary.Uvarint(p.rest)
	if size <= 0 {
		p.fail()
		return 0
	}
	p.rest = p.rest[size:]
	return n
}

func (p *parser) text() string {
	n := p.number()
	if n > uint64(len(p.rest)) {
		p.fail()
		return ""
	}
	text := string(p.rest[:n])
	p.rest = p.rest[n:]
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
