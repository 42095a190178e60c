package rma

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/gomca/gomca/framework/internal/element"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// An atomic operation is always one instruction of this host's processor on the window's own
// memory: the origin's if it has that mapped, and otherwise the owner's.

var errUnaligned = fmt.Errorf("comm: %w: an atomic operation needs an address that is a multiple of 8", ErrAccess)

// Update performs op, which is an OpAdd or an OpSwap, and returns the word as it was before. After a
// failed swap it returns some value other than op.Old. It uses the lease if that reaches the window
// by a mapping, and otherwise asks the owner.
func (r *Remote) Update(ctx context.Context, op wire.Access) (old int64, err error) {
	if err := r.check(ctx, pool.ReadWrite, op.Offset, 8); err != nil {
		return 0, err
	}
	if r.lease != nil && r.lease.region.Mechanism == transport.Mapped {
		old, err = r.lease.update(&op)
		if !errors.Is(err, transport.ErrIndirect) {
			r.table.noteCopy(r.key.rank, &r.lease.region)
			return old, err
		}
	}
	if r.peer == nil {
		var outcome wire.Outcome
		r.table.poller.Do(func() { old, outcome = r.own.update(op) }) // so a rank that polls its own window serves its peers
		return old, r.ownOutcome(outcome)
	}
	op.Window = r.key.window
	c := &call{request: op}
	err = r.peer.perform(ctx, c)
	r.table.noteCopy(r.key.rank, nil)
	return c.result.Value, err
}

// update is the owner's performance of an atomic operation.
func (w *Window) update(op wire.Access) (old int64, outcome wire.Outcome) {
	var word *atomic.Int64
	outcome = w.use(pool.ReadWrite, op.Offset, 8, func(mem []byte) {
		word = wordAt(mem)
		if word != nil {
			old = updateForPeer(word, &op)
		}
	})
	if outcome == wire.Done && word == nil {
		outcome = wire.Unaligned
	}
	return old, outcome
}

// wordAt returns the first 8 bytes of mem, or nil if they are not aligned.
func wordAt(mem []byte) *atomic.Int64 {
	if element.Address(mem)%8 != 0 {
		return nil
	}
	return (*atomic.Int64)(unsafe.Pointer(&mem[:8][0]))
}

// updateWord returns the word as it was before. After a failed swap it returns some value other
// than op.Old.
func updateWord(word *atomic.Int64, op *wire.Access) (old int64) {
	if op.Op == wire.OpAdd {
		return word.Add(op.New) - op.New
	}
	if swapped := word.CompareAndSwap(op.Old, op.New); swapped {
		return op.Old
	}
	return ^op.Old
}
