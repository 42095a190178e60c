// Package value sends Go values, with their strings, slices, maps and pointers, between the ranks
// of a communicator.
//
// Values travel as CBOR, by github.com/fxamacker/cbor. A value arrives unchanged, or the call fails
// with an error that names the field. Floating-point numbers keep their bits, strings need not be
// UTF-8, and nil stays distinct from empty. A time keeps its instant, to the nanosecond, and its
// offset, but not its location. Two pointers to one variable arrive as pointers to two copies.
// A type that has MarshalBinary and UnmarshalBinary travels by those methods.
//
// What the encoding would lose or change is refused with [ErrUnsupported]: unexported fields, tags
// that drop data, clashing field names, interfaces, channels, functions, complex numbers, pointers
// to pointers, cycles, and the rarer cases that docs/values.md lists.
// Each message describes its type, and one that differs from the receiver's in anything but the
// names of types is refused with [ErrType].
//
// The calls are comm's in every other respect: order, wildcards, cancelling and death.
package value

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gomca/gomca/framework/comm"
)

// Errors to test for with errors.Is.
var (
	// ErrUnsupported means that a value could not have arrived unchanged, and was not sent.
	ErrUnsupported = errors.New("cannot be sent")
	// ErrType means that a message does not hold a value of the receiver's type.
	ErrType = errors.New("the message does not fit")
)

// buffers holds Send's messages for reuse, unless they are longer than maxPooled.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

const maxPooled = 64 << 10

// Send sends v to a rank, as [comm.Comm.Send] sends bytes. If v is refused, nothing is sent.
func Send[T any](ctx context.Context, c *comm.Comm, to, tag int, v T) error {
	buf := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	message, err := appendMessage((*buf)[:0], &v)
	if err != nil {
		return fmt.Errorf("value: Send: %w", err)
	}
	if cap(message) <= maxPooled {
		*buf = message
	}
	return c.Send(ctx, to, tag, message)
}

// Recv waits for the oldest matching message and returns its value. A message that does not fit T
// is used up, and the Status says where it came from.
func Recv[T any](ctx context.Context, c *comm.Comm, from, tag int) (v T, status comm.Status, err error) {
	if err := schemaFor[T]().err; err != nil {
		return v, comm.Status{Source: comm.AnySource}, fmt.Errorf("value: Recv: %w", err)
	}
	message, status, err := c.RecvBytes(ctx, from, tag)
	if err != nil || from == comm.ProcNull {
		return v, status, err
	}
	v, err = decodeFrom[T]("Recv", status.Source, message)
	return v, status, err
}

// Bcast returns the root's v on every rank. Other ranks' v is ignored. It is collective. If v is
// refused, every rank gets the error, and later calls work.
func Bcast[T any](ctx context.Context, c *comm.Comm, root int, v T) (got T, err error) {
	var message []byte
	var refused error
	if c.Rank() == root {
		message, refused = contribute("Bcast", &v)
	}
	message, err = c.BcastBytes(ctx, root, message)
	if err := errors.Join(refused, err); err != nil {
		return got, err
	}
	if c.Rank() == root {
		return v, nil
	}
	return decodeFrom[T]("Bcast", root, message)
}

// Scatter returns element i of the root's all on rank i. Other ranks' all is ignored. It is
// collective. If an element is refused, or there is not one for each rank, every rank gets the
// error, and later calls work.
func Scatter[T any](ctx context.Context, c *comm.Comm, root int, all []T) (got T, err error) {
	var messages []byte
	var sizes []int
	var refused error
	if c.Rank() == root {
		messages, sizes, refused = appendEach(all, c.Size())
	}
	if refused != nil {
		refusal := appendRefusal(nil, refused)
		messages, sizes = slices.Repeat(refusal, c.Size()), slices.Repeat([]int{len(refusal)}, c.Size())
		refused = fmt.Errorf("value: Scatter: %w", refused)
	}
	size := []int{0}
	if err := comm.Scatter(ctx, c, root, sizes, size); err != nil {
		return got, errors.Join(refused, err)
	}
	// If the root is in some other call the size means nothing, and Scatterv finds the mismatch.
	if size[0] < 0 || size[0] > maxMessage {
		size[0] = 0
	}
	message := make([]byte, size[0])
	if err := errors.Join(refused, comm.Scatterv(ctx, c, root, messages, sizes, message)); err != nil {
		return got, err
	}
	return decodeFrom[T]("Scatter", root, message)
}

// appendEach encodes a value for each rank, one after another.
func appendEach[T any](all []T, ranks int) (messages []byte, sizes []int, err error) {
	if len(all) != ranks {
		return nil, nil, fmt.Errorf("%d values for %d ranks %w", len(all), ranks, ErrUnsupported)
	}
	for i := range all {
		start := len(messages)
		if messages, err = appendMessage(messages, &all[i]); err != nil {
			return nil, nil, fmt.Errorf("for rank %d: %w", i, err)
		}
		sizes = append(sizes, len(messages)-start)
	}
	return messages, sizes, nil
}

// Gather returns every rank's v, in rank order, on the root, and nil elsewhere. It is collective.
// If a rank's v is refused, that rank and the root get the error, and later calls work.
func Gather[T any](ctx context.Context, c *comm.Comm, root int, v T) ([]T, error) {
	return collect("Gather", &v, func(own []byte) ([][]byte, error) { return comm.GatherSlices(ctx, c, root, own) })
}

// Allgather is a [Gather] whose result, or error, every rank gets.
func Allgather[T any](ctx context.Context, c *comm.Comm, v T) ([]T, error) {
	return collect("Allgather", &v, func(own []byte) ([][]byte, error) { return comm.AllgatherSlices(ctx, c, own) })
}

// collect gives v's message to gather, and decodes the messages that it returns.
func collect[T any](call string, v *T, gather func([]byte) ([][]byte, error)) ([]T, error) {
	own, refused := contribute(call, v)
	messages, err := gather(own)
	if err := errors.Join(refused, err); err != nil || len(messages) == 0 {
		return nil, err
	}
	all := make([]T, len(messages))
	for rank, message := range messages {
		if all[rank], err = decodeFrom[T](call, rank, message); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// contribute returns this rank's message for a collective call. With an error it returns a
// refusal, which the caller must still send, so that no other rank is left waiting.
func contribute[T any](call string, v *T) ([]byte, error) {
	message, err := appendMessage(nil, v)
	if err != nil {
		return appendRefusal(nil, err), fmt.Errorf("value: %s: %w", call, err)
	}
	return message, nil
}

func decodeFrom[T any](call string, rank int, message []byte) (T, error) {
	v, err := decodeMessage[T](message)
	if err != nil {
		return v, fmt.Errorf("value: %s from rank %d: %w", call, rank, err)
	}
	return v, nil
}
