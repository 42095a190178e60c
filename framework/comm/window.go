package comm

import (
	"context"
	"fmt"

	"github.com/gomca/gomca/framework/internal/rma"
	"github.com/gomca/gomca/framework/pool"
)

// A Window is memory that other ranks may read or write without this one's help.
// Nothing orders their accesses with each other or with ours; messages do that.
type Window struct {
	window   *rma.Window
	observer *observer
}

// Expose opens buf, which may be any memory, to the ranks that get its key.
// Access says what they may do. A rank can have 2^20 windows open.
func (c *Comm) Expose(buf []byte, access pool.Access) (*Window, error) {
	w, err := c.job.windows.Expose(buf, access)
	if err != nil {
		return nil, err
	}
	return &Window{w, c.observer}, nil
}

// Key returns the window's name, to be sent in an ordinary message.
func (w *Window) Key() []byte { return w.window.Key() }

// Close makes the key invalid. Once it returns, no peer reads or writes the memory,
// except through a view. So it waits if a peer is in the middle of a copy, for a piece
// of at most 512 KiB. A second Close does nothing.
func (w *Window) Close() error {
	if w.observer != nil {
		defer w.observer.beginOther("Window.Close", 0).end()
	}
	w.window.Close()
	return nil
}

// Put copies src into a window, from offset on. When it returns nil the bytes are
// in place. If it is cancelled or the window closes meanwhile, some may be, but none
// arrives after this rank's next access to the window.
func (c *Comm) Put(ctx context.Context, key []byte, offset int, src []byte) error {
	if c.observer != nil {
		defer c.observer.beginOther("Put", len(src)).end()
	}
	return c.renumber(c.job.windows.Transfer(ctx, key, offset, src, true))
}

// Get fills dst from a window, from offset on.
func (c *Comm) Get(ctx context.Context, key []byte, offset int, dst []byte) error {
	if c.observer != nil {
		defer c.observer.beginOther("Get", len(dst)).end()
	}
	return c.renumber(c.job.windows.Transfer(ctx, key, offset, dst, false))
}

// A View is a window's own memory, mapped into this process.
type View struct{ view *rma.View }

// Attach maps a readable window of [Comm.Alloc] memory on this host, with no copy.
// Writing to the view faults unless the window allows writing. The view keeps its
// bytes until its Close, even if the owner frees them or dies, or c is closed.
func (c *Comm) Attach(ctx context.Context, key []byte) (*View, error) {
	if c.observer != nil {
		defer c.observer.beginOther("Attach", 0).end()
	}
	v, err := c.job.windows.Attach(ctx, key)
	if err != nil {
		return nil, c.renumber(err)
	}
	return &View{v}, nil
}

// Bytes returns the memory, which must not be used after Close.
func (v *View) Bytes() []byte { return v.view.Bytes() }

// Close lets the owner reuse the memory. A second Close does nothing.
func (v *View) Close() error {
	v.view.Close()
	return nil
}

// renumber gives the owner of a window its rank in c, if an error names it.
func (c *Comm) renumber(err error) error {
	if err == nil {
		return nil
	}
	return c.renumberPeer(err)
}

func (c *Comm) renumberPeer(err error) error {
	peerErr, ok := err.(*PeerError) //nolint:errorlint // it comes unwrapped
	if !ok {
		return err
	}
	if rank := c.members.RankOf(peerErr.Rank); rank >= 0 {
		return &PeerError{Rank: rank, Err: peerErr.Err}
	}
	return fmt.Errorf("comm: world rank %d, which is outside this communicator: %w", peerErr.Rank, peerErr.Err)
}
