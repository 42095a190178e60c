package comm

import (
	"context"
	"fmt"
	"reflect"

	"github.com/gomca/gomca/framework/internal/element"
	"github.com/gomca/gomca/framework/internal/p2p"
)

// Send is [Comm.Send] for elements of any type with a size and no pointers. A message is only their
// bytes, so the receiver must know the type.
func Send[T any](ctx context.Context, c *Comm, to, tag int, buf []T) error {
	if err := checkElement[T]("Send"); err != nil {
		return err
	}
	return c.Send(ctx, to, tag, element.Bytes(buf))
}

// Recv is [Comm.Recv] for elements, and returns how many it has put in buf. Status.Size still counts
// bytes. A message that ends in part of an element is taken, and is an error.
func Recv[T any](ctx context.Context, c *Comm, from, tag int, buf []T) (n int, status Status, err error) {
	if err := checkElement[T]("Recv"); err != nil {
		return 0, noStatus, err
	}
	status, err = c.Recv(ctx, from, tag, element.Bytes(buf))
	if err == nil {
		err = checkWhole[T](status)
	}
	return min(status.Size/element.Size[T](), len(buf)), status, err
}

// RecvSlice is [Recv] into a new slice of the message's length. See [Comm.RecvBytes].
func RecvSlice[T any](ctx context.Context, c *Comm, from, tag int) ([]T, Status, error) {
	if err := checkElement[T]("RecvSlice"); err != nil {
		return nil, noStatus, err
	}
	buf, status, err := c.RecvBytes(ctx, from, tag)
	if err == nil {
		err = checkWhole[T](status)
	}
	if err != nil {
		return nil, status, err
	}
	// Go aligns an allocation to the greatest power of two, up to 8, that divides its length.
	elements, err := AsSlice[T](buf)
	return elements, status, err
}

// Isend starts a [Send] and returns at once. See [Comm.Isend].
func Isend[T any](ctx context.Context, c *Comm, to, tag int, buf []T) Request {
	if err := checkElement[T]("Isend"); err != nil {
		return c.refuse(err)
	}
	return c.Isend(ctx, to, tag, element.Bytes(buf))
}

// Irecv is [Comm.Irecv] for elements. Its Request knows only bytes: Status.Size counts them, and
// unlike [Recv] it gives no error for a message that ends in part of an element.
func Irecv[T any](ctx context.Context, c *Comm, from, tag int, buf []T) Request {
	if err := checkElement[T]("Irecv"); err != nil {
		return c.refuse(err)
	}
	return c.Irecv(ctx, from, tag, element.Bytes(buf))
}

// refuse returns a request that has failed.
func (c *Comm) refuse(err error) Request {
	task, request := c.members.TagSpace(p2p.Messages).NewTask()
	task.Finish(err)
	return Request(request)
}

func checkWhole[T any](status Status) error {
	if size := element.Size[T](); status.Size%size != 0 {
		return fmt.Errorf("comm: the message from rank %d with tag %d ends in part of an element: it has %d bytes, and each %v has %d",
			status.Source, status.Tag, status.Size, reflect.TypeFor[T](), size)
	}
	return nil
}
