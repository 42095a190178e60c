package comm

import (
	"context"

	"github.com/gomca/gomca/framework/internal/rma"
	"github.com/gomca/gomca/framework/internal/wire"
)

// A Remote is a window, a peer's or this rank's own, that has been looked up once. On
// [Comm.Alloc] memory within a host its calls are loads and stores, and need nothing of the
// owner. It is safe for concurrent use.
//
// Its atomic operations need a window exposed for pool.ReadWrite, and an address that is a
// multiple of 8. They work over every transport, and are atomic with each other and with the
// owner's own calls of sync/atomic. One that fails may have happened, but never after this rank's
// next access to the window.
type Remote struct {
	comm   *Comm
	remote *rma.Remote
}

// Open looks up the window that has this key. A rank can have 2^20 Remotes and views that reach
// one peer's memory directly.
func (c *Comm) Open(ctx context.Context, key []byte) (*Remote, error) {
	if c.observer != nil {
		defer c.observer.beginOther("Open", 0).end()
	}
	r, err := c.job.windows.Open(ctx, key)
	if err != nil {
		return nil, c.renumber(err)
	}
	return &Remote{c, r}, nil
}

// Put copies src into the window, from offset on, as [Comm.Put] does.
func (r *Remote) Put(ctx context.Context, offset int, src []byte) error {
	if o := r.comm.observer; o != nil {
		defer o.beginOther("Remote.Put", len(src)).end()
	}
	return r.comm.renumber(r.remote.Transfer(ctx, offset, src, true))
}

// Get fills dst from the window, from offset on.
func (r *Remote) Get(ctx context.Context, offset int, dst []byte) error {
	if o := r.comm.observer; o != nil {
		defer o.beginOther("Remote.Get", len(dst)).end()
	}
	return r.comm.renumber(r.remote.Transfer(ctx, offset, dst, false))
}

// FetchAdd adds delta to the int64 at offset, and returns the value that it had before.
func (r *Remote) FetchAdd(ctx context.Context, offset int, delta int64) (old int64, err error) {
	if o := r.comm.observer; o != nil {
		defer o.beginOther("Remote.FetchAdd", 0).end()
	}
	old, err = r.remote.Update(ctx, wire.Access{Op: wire.OpAdd, Offset: offset, New: delta})
	return old, r.comm.renumber(err)
}

// CompareAndSwap replaces the int64 at offset by new if it equals old, and reports whether it did.
func (r *Remote) CompareAndSwap(ctx context.Context, offset int, old, new int64) (swapped bool, err error) { //nolint:revive // sync/atomic's names
	if o := r.comm.observer; o != nil {
		defer o.beginOther("Remote.CompareAndSwap", 0).end()
	}
	found, err := r.remote.Update(ctx, wire.Access{Op: wire.OpSwap, Offset: offset, Old: old, New: new})
	return err == nil && found == old, r.comm.renumber(err)
}

// Size returns the window's length.
func (r *Remote) Size() int { return r.remote.Size() }

// Close releases the window. Later calls fail with [ErrClosed], and a second Close does nothing.
func (r *Remote) Close() error {
	r.remote.Close()
	return nil
}
