// Package frame reads and writes the frames of package rpc.
//
//	0      1       2        6
//	+------+-------+--------+----------+
//	| kind | flags | length | body ... |
//	+------+-------+--------+----------+
//
// Numbers are little-endian. A call is
//
//	Call  Message ...  End     ->
//	                           <-    Header  Message ...  Status
//
// where the client may set [Last] on a frame in place of sending End, and the server may leave out
// Header. A server that will start no more calls on a connection sends Refusal and closes it.
package frame

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
)

// A Kind says what a frame is.
type Kind uint8

// The kinds.
const (
	KindCall Kind = iota + 1
	KindMessage
	KindEnd
	KindHeader
	KindStatus
	KindRefusal
)

// Flags qualify a frame.
type Flags uint8

// Last on a client's frame says that it sends no more in this call. On a Status it says that the
// server has read that much, so the connection can take another call.
const Last Flags = 1

const (
	headSize = 6
	// MaxFields bounds the body of a frame that is not a message, and so a call's metadata.
	MaxFields = 1 << 20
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
	Flags  Flags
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
	h := Head{Kind(b[0]), Flags(b[1]), int(binary.LittleEndian.Uint32(b[2:]))}
	_, _ = r.Discard(headSize) // it is buffered
	if h.Kind < KindCall || h.Kind > KindRefusal || h.Kind != KindMessage && h.Length > MaxFields || h.Kind == KindEnd && h.Length != 0 {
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

// Message returns a message's bytes, which the caller must free. One over the limit is left
// unread, and gives an error with a status.
func (r Reader) Message(h Head, limit int) (mem.Buffer, error) {
	if h.Length > limit {
		return nil, status.Errorf(codes.ResourceExhausted, "rpc: received a message of %d bytes, over the limit of %d", h.Length, limit)
	}
	if mem.IsBelowBufferPoolingThreshold(h.Length) {
		b := make([]byte, h.Length)
		_, err := io.ReadFull(r, b)
		return mem.SliceBuffer(b), err
	}
	b := mem.DefaultBufferPool().Get(h.Length)
	_, err := io.ReadFull(r, *b)
	return mem.NewBuffer(b, mem.DefaultBufferPool()), err
}

// Decode unmarshals a message and frees its bytes. The error has a status.
func Decode(codec encoding.CodecV2, data mem.Buffer, into any) error {
	defer data.Free()
	if err := codec.Unmarshal(mem.BufferSlice{data}, into); err != nil {
		return status.Errorf(codes.Internal, "rpc: cannot unmarshal the received message: %v", err)
	}
	return nil
}

// Encode marshals a message, whose bytes the caller must free. The error has a status.
func Encode(codec encoding.CodecV2, message any, limit int) (mem.BufferSlice, error) {
	data, err := codec.Marshal(message)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "rpc: cannot marshal the message: %v", err)
	}
	if size, limit := data.Len(), min(limit, MaxMessage); size > limit {
		data.Free()
		return nil, status.Errorf(codes.ResourceExhausted, "rpc: a message of %d bytes is over the limit of %d", size, limit)
	}
	return data, nil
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
	w.buf = binary.LittleEndian.AppendUint32(append(w.buf, byte(h.Kind), byte(h.Flags)), uint32(h.Length))
}

// Empty adds a frame with no body.
func (w *Writer) Empty(kind Kind, flags Flags) { w.head(Head{Kind: kind, Flags: flags}) }

// Message adds a message. A long one is written at once, from where it lies.
func (w *Writer) Message(flags Flags, data mem.BufferSlice) {
	w.head(Head{KindMessage, flags, data.Len()})
	for _, piece := range data {
		if b := piece.ReadOnlyData(); len(b) <= bufferSize {
			w.buf = append(w.buf, b...)
		} else if w.err = w.Flush(); w.err == nil {
			_, w.err = w.to.Write(b)
		}
	}
}

// fields adds a frame whose body fill appends, unless that is too long. The error has a status.
func (w *Writer) fields(kind Kind, flags Flags, fill func([]byte) []byte) error {
	start := len(w.buf)
	w.Empty(kind, flags)
	w.buf = fill(w.buf)
	length := len(w.buf) - start - headSize
	if length > MaxFields {
		w.buf = slices.Clone(w.buf[:start])
		return status.Error(codes.ResourceExhausted, fmt.Sprintf("rpc: metadata and status of %d bytes are over the limit of %d", length, MaxFields))
	}
	binary.LittleEndian.PutUint32(w.buf[start+2:], uint32(length))
	return nil
}

// Flush writes what has been added.
func (w *Writer) Flush() error {
	err := w.err
	if err == nil && len(w.buf) > 0 {
		_, err = w.to.Write(w.buf)
	}
	if w.buf, w.err = w.buf[:0], nil; cap(w.buf) > 4*bufferSize {
		w.buf = nil
	}
	return err
}
