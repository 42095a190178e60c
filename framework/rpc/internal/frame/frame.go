// Package frame reads and writes the frames of package rpc's short cut.
//
//	0      1        5
//	+------+--------+----------+
//	| kind | length | body ... |
//	+------+--------+----------+
//
// Numbers are little-endian. A call is
//
//	Call  Message  ->
//	               <-  Header  Message  Status
//
// where the server may leave out Header and Message. A server that will start no more calls on a
// connection sends Refusal and closes it.
package frame

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"

	"google.golang.org/grpc/mem"
)

// A Kind says what a frame is.
type Kind uint8

// The kinds.
const (
	KindCall Kind = iota + 1
	KindMessage
	KindHeader
	KindStatus
	KindRefusal
)

const (
	headSize = 5
	// MaxFields bounds the body of a frame that is not a message, as gRPC bounds a call's metadata.
	MaxFields = 16 << 20
	// MaxMessage is the most that a frame's length can say.
	MaxMessage = 1<<31 - 1
	// bufferSize is how much a Reader reads ahead, and the most that a Writer keeps.
	bufferSize = 8 << 10
)

// ErrCorrupt is the error for a frame that no honest peer sends.
var ErrCorrupt = errors.New("the peer sent a malformed frame")

// A Head announces a frame.
type Head struct {
	Kind   Kind
	Length int
}

// A Reader is for one goroutine at a time.
type Reader struct{ *bufio.Reader }

// NewReader returns a reader of r.
func NewReader(r io.Reader) Reader { return Reader{bufio.NewReaderSize(r, bufferSize)} }

// Next returns the head of the next frame. The caller must then read its body, by one of the
// methods for its kind.
func (r Reader) Next() (Head, error) {
	b, err := r.Peek(headSize)
	if err != nil {
		return Head{}, err
	}
	h := Head{Kind(b[0]), int(binary.LittleEndian.Uint32(b[1:]))}
	_, _ = r.Discard(headSize) // it is buffered
	if h.Kind < KindCall || h.Kind > KindRefusal || h.Kind != KindMessage && h.Length > MaxFields {
		return h, ErrCorrupt
	}
	return h, nil
}

// body returns bytes that are valid until the next read. It takes memory only as they arrive.
func (r Reader) body(h Head) ([]byte, error) {
	if h.Length <= bufferSize {
		b, err := r.Peek(h.Length)
		_, _ = r.Discard(len(b))
		return b, err
	}
	b, err := io.ReadAll(io.LimitReader(r, int64(h.Length)))
	if err == nil && len(b) < h.Length {
		err = io.ErrUnexpectedEOF
	}
	return b, err
}

// Message returns a message's bytes, which the caller must free. The caller has checked their number.
func (r Reader) Message(h Head) (mem.Buffer, error) {
	if mem.IsBelowBufferPoolingThreshold(h.Length) {
		b := make([]byte, h.Length)
		_, err := io.ReadFull(r, b)
		return mem.SliceBuffer(b), err
	}
	b := mem.DefaultBufferPool().Get(h.Length)
	_, err := io.ReadFull(r, *b)
	return mem.NewBuffer(b, mem.DefaultBufferPool()), err
}

// A Writer gathers frames until Flush. It is for one goroutine at a time.
type Writer struct {
	to  io.Writer
	buf []byte
	err error // of a write since the last Flush
}

// NewWriter returns a writer to w.
func NewWriter(w io.Writer) *Writer { return &Writer{to: w} }

func (w *Writer) head(h Head) {
	w.buf = binary.LittleEndian.AppendUint32(append(w.buf, byte(h.Kind)), uint32(h.Length))
}

// Refusal adds that frame.
func (w *Writer) Refusal() { w.head(Head{Kind: KindRefusal}) }

// Message adds a message. A long one is written at once, from where it lies.
func (w *Writer) Message(data mem.BufferSlice) {
	w.head(Head{KindMessage, data.Len()})
	for _, piece := range data {
		if b := piece.ReadOnlyData(); len(b) <= bufferSize {
			w.buf = append(w.buf, b...)
		} else {
			w.err = w.Flush()
			w.write(b)
		}
	}
}

var errTooLong = errors.New("peer header list size exceeded limit")

// fields adds a frame whose body fill appends, unless that is too long.
func (w *Writer) fields(kind Kind, fill func([]byte) []byte) error {
	start := len(w.buf)
	w.head(Head{Kind: kind})
	w.buf = fill(w.buf)
	length := len(w.buf) - start - headSize
	if length > MaxFields {
		w.buf = w.buf[:start]
		return errTooLong
	}
	binary.LittleEndian.PutUint32(w.buf[start+1:], uint32(length))
	return nil
}

// write does nothing after an error. One that comes with the last byte does not count, since the
// peer may act on what it has.
func (w *Writer) write(b []byte) {
	if w.err == nil && len(b) > 0 {
		if n, err := w.to.Write(b); n < len(b) {
			w.err = err
		}
	}
}

// Flush writes what has been added. After an error, the peer does not have all of it.
func (w *Writer) Flush() error {
	w.write(w.buf)
	err := w.err
	w.buf, w.err = w.buf[:0], nil
	if cap(w.buf) > 4*bufferSize {
		w.buf = nil
	}
	return err
}
