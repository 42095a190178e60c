package rma

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/element"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// A Remote is a window that has been looked up.
type Remote struct {
	table  *Table
	key    key
	rawKey [keySize]byte
	own    *Window // set if the window is this rank's
	peer   *peer   // set if it is not
	lease  *lease  // nil if its bytes go in frames
	closed atomic.Bool
}

var errRemoteClosed = fmt.Errorf("%w: the Remote's Close has been called", link.ErrClosed)

// Open looks a window up.
func (t *Table) Open(ctx context.Context, rawKey []byte) (*Remote, error) {
	k, err := parseKey(rawKey, t.job, len(t.peers))
	if err != nil {
		return nil, err
	}
	return t.open(ctx, k, false)
}

// open makes the remote for a key. For another rank's window it asks the owner for a lease, which also
// shows whether the window is open. A remote for the cache skips that round trip if the connection is
// known to have no direct copies, since its first access will show the same.
func (t *Table) open(ctx context.Context, k key, forCache bool) (*Remote, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	r := &Remote{table: t, key: k, rawKey: [keySize]byte(k.encode())}
	indirect := false
	t.poller.Do(func() {
		if k.rank == t.rank {
			r.own = t.windows[k.window]
			return
		}
		r.peer = &t.peers[k.rank]
		_, err := r.peer.link.Direct()
		indirect = err != nil && r.peer.link.Info().Transport != "" && r.peer.link.Fate() == nil
	})
	if r.peer == nil {
		return r, r.ownOutcome(r.own.use(0, 0, 0, func([]byte) {}))
	}
	if indirect && forCache {
		return r, nil
	}
	c := &call{request: wire.Access{Op: wire.OpLease, Window: k.window}, writable: k.access&pool.Write != 0, forCache: forCache}
	if err := r.peer.perform(ctx, c); err != nil {
		return nil, err
	}
	r.lease = c.lease
	if r.lease != nil && r.lease.region.Size != k.size {
		r.Close()
		return nil, errCorruptKey
	}
	return r, nil
}

// Size returns the window's length.
func (r *Remote) Size() int { return r.key.size }

// Close gives the lease back. Calls fail from then on.
func (r *Remote) Close() {
	r.closed.Store(true)
	if r.lease != nil {
		r.table.poller.Do(func() { r.lease.end(errRemoteClosed) })
	}
}

// check returns why an access cannot begin.
func (r *Remote) check(ctx context.Context, need pool.Access, offset, length int) error {
	if r.closed.Load() {
		return errRemoteClosed
	}
	if err := r.key.allows(need, offset, length); err != nil {
		return err
	}
	return ctx.Err()
}

func accessFor(put bool) pool.Access {
	if put {
		return pool.Write
	}
	return pool.Read
}

// Transfer is a Put or a Get. It copies through the lease for as long as that works, and asks the owner
// for the rest.
func (r *Remote) Transfer(ctx context.Context, offset int, buf []byte, put bool) error {
	if err := r.check(ctx, accessFor(put), offset, len(buf)); err != nil {
		return err
	}
	defer r.table.heap.Hold(buf).Release()
	if r.peer == nil {
		return r.transferOwn(ctx, offset, buf, put)
	}
	for r.lease != nil {
		n := min(len(buf), link.CopyPiece)
		err := r.lease.copyPiece(offset, buf[:n], put)
		if errors.Is(err, transport.ErrIndirect) {
			break
		}
		r.table.noteCopy(r.key.rank, &r.lease.region)
		offset, buf = offset+n, buf[n:]
		if err != nil || len(buf) == 0 {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	c := &call{request: wire.Access{Op: wire.OpGet, Window: r.key.window, Offset: offset, Length: len(buf)}, buf: buf}
	if put {
		c.request.Op = wire.OpPutEnd
	}
	err := r.peer.perform(ctx, c)
	r.table.noteCopy(r.key.rank, nil)
	return err
}

// transferOwn is Transfer for a window of this rank's. It copies piece by piece, so that Close and the
// context can interrupt it. Buf may lie in the window, so the pieces go from the end if the
// destination is the higher address, and the result is that of the built-in copy.
func (r *Remote) transferOwn(ctx context.Context, offset int, buf []byte, put bool) error {
	for done := 0; ; {
		n := min(len(buf)-done, link.CopyPiece)
		outcome := r.own.use(accessFor(put), offset, len(buf), func(mem []byte) {
			dst, src, from := buf, mem, done
			if put {
				dst, src = mem, buf
			}
			if element.Address(dst) > element.Address(src) {
				from = len(buf) - done - n
			}
			copy(dst[from:from+n], src[from:])
		})
		r.table.poller.Do(func() {}) // a rank that only makes accesses must still serve its peers
		done += n
		if outcome != wire.Done || done == len(buf) {
			return r.ownOutcome(outcome)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

// ownOutcome returns the error of an access to a window of this rank's.
func (r *Remote) ownOutcome(outcome wire.Outcome) error {
	switch {
	case outcome == wire.Done:
		return nil
	case r.table.closed.Load():
		return link.ErrClosed
	}
	return refusal(outcome, r.key.rank)
}
