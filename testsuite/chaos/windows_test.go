//go:build linux

package chaos

import (
	"bytes"
	"errors"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
)

// A window is an entry in its owner's log. A read-only one holds noise; a writable
// one has a stripe for each rank.
type window struct {
	key                 [128]byte
	keySize, size       int
	writable, allocated bool
	reused              bool // its owner overwrites it after Close, so it is not for views
	closing, closed     atomic.Bool
}

// openWindows is how many a rank exposes at a time.
const openWindows = 3

// exposeWindows keeps replacing its oldest window, whoever is in it, and frees the
// last ones after Close.
func (r *rank) exposeWindows() {
	d := r.plan.dice("expose", r.Rank())
	var ends []func()
	for r.busy() {
		if len(ends) == openWindows {
			ends[0]()
			ends = ends[1:]
		}
		ends = append(ends, r.expose(d))
		time.Sleep(d.upTo(100 * time.Millisecond))
	}
	for !r.own.closing.Load() {
		time.Sleep(5 * time.Millisecond)
	}
	for _, end := range ends {
		end()
	}
}

func (r *rank) expose(d dice) (end func()) {
	number := int(r.own.windowCount.Load())
	entry, buf := &r.own.windows[number], r.newBuffer(d, max(ranks, d.size(d.sizeClass(longest(r.plan.setups[:]...)))))
	entry.size, entry.allocated, entry.writable = len(buf.bytes), buf.allocated, d.oneIn(2)
	entry.reused = d.oneIn(2)
	access := pool.ReadWrite
	if !entry.writable {
		access = pool.Read
		copy(buf.bytes, r.noise.body(labelOf(r.Rank(), number)))
	}
	w, err := r.Expose(buf.bytes, access)
	if r.judge(steady(), r.Rank(), err) == closed {
		return func() { r.free(buf) }
	}
	entry.keySize = copy(entry.key[:], w.Key())
	r.own.windowCount.Add(1)
	return func() {
		entry.closing.Store(true)
		if !buf.allocated || entry.reused || d.oneIn(2) { // else Free closes it
			r.must(w.Close())
		}
		if entry.reused {
			clear(buf.bytes)
			time.Sleep(d.upTo(5 * time.Millisecond))
			if !allZero(buf.bytes) {
				r.failf("window %d was written after its Close", number)
			}
		}
		r.free(buf)
		entry.closed.Store(true)
	}
}

// A visit is one rank's use of a range of a window.
type visit struct {
	*rank
	dice
	owner  int
	window *window
	offset int
	want   []byte // what the range holds
}

// useWindows visits recent windows, open or not.
func (r *rank) useWindows() {
	d := r.plan.dice("access", r.Rank())
	leave := func() {}
	for r.busy() {
		time.Sleep(d.upTo(4 * time.Millisecond))
		owner := d.IntN(ranks)
		number := int(r.board.ranks[owner].windowCount.Load()) - 1 - d.IntN(openWindows+1)
		if number < 0 {
			continue
		}
		v := visit{rank: r, dice: d, owner: owner, window: &r.board.ranks[owner].windows[number]}
		if !v.prepare(number) {
			continue
		}
		if v.window.reused || d.oneIn(2) {
			v.get()
		} else if next := v.attach(); next != nil && v.window.writable {
			next()
		} else if next != nil { // it stays while the owner frees, closes or dies
			leave()
			leave = next
		}
	}
	leave()
}

// prepare chooses the range and, if the window is writable, puts new bytes there.
func (v *visit) prepare(number int) bool {
	start, room := 0, v.window.size
	if v.window.writable {
		room /= ranks
		start = v.Rank() * room
	}
	size := pick(v.dice, room, v.size(room))
	v.offset = start + v.IntN(room-size+1)
	if !v.window.writable {
		v.want = v.noise.body(labelOf(v.owner, number))[v.offset:][:size]
		return true
	}
	v.want = v.noise.body(v.Uint64())[:size]
	src := v.newBuffer(v.dice, size)
	defer v.free(src)
	defer clear(src.bytes)
	copy(src.bytes, v.want)
	return v.try(func(ctx *fuse, key []byte) error { return v.Put(ctx, key, v.offset, src.bytes) })
}

func (v *visit) get() {
	dst := v.newBuffer(v.dice, len(v.want))
	defer v.free(dst)
	if v.try(func(ctx *fuse, key []byte) error { return v.Get(ctx, key, v.offset, dst.bytes) }) {
		v.compare("Get", dst.bytes)
	}
}

// attach returns nil, or what checks the view once more and closes it.
func (v *visit) attach() (leave func()) {
	var view *comm.View
	v.own.views[v.owner].Add(1)
	if !v.try(func(ctx *fuse, key []byte) (err error) {
		view, err = v.Attach(ctx, key)
		return err
	}) {
		v.own.views[v.owner].Add(-1)
		return nil
	}
	v.own.counts[views].Add(1)
	v.compare("a new view", view.Bytes()[v.offset:][:len(v.want)])
	return func() {
		v.compare("an old view", view.Bytes()[v.offset:][:len(v.want)])
		v.must(view.Close())
		v.own.views[v.owner].Add(-1)
	}
}

func (v *visit) compare(what string, got []byte) {
	if !bytes.Equal(got, v.want) {
		v.failf("%s has the wrong %d bytes (zeros: %t) at %d of rank %d's window (writable: %t, Alloc: %t, closing: %t, owner killed: %t, closing: %t)",
			what, len(got), allZero(got), v.offset, v.owner, v.window.writable, v.window.allocated, v.window.closing.Load(),
			v.board.ranks[v.owner].killed.Load(), v.board.ranks[v.owner].closing.Load())
	}
}

// try makes a call with the window's key, and reports whether it succeeded.
func (v *visit) try(call func(ctx *fuse, key []byte) error) bool {
	ctx, w, owner := v.context(), v.window, &v.board.ranks[v.owner]
	defer ctx.cancel()
	stale := w.closed.Load()
	err := call(ctx, w.key[:w.keySize])
	switch {
	case err == nil && stale:
		v.failf("the key of a window that rank %d had closed was accepted", v.owner)
	case errors.Is(err, comm.ErrKey) && (w.closing.Load() || owner.closing.Load()):
	case errors.Is(err, comm.ErrNoAttach) && (!w.allocated || !v.plan.attaches(v.Rank(), v.owner) || v.own.starved.Load() || owner.starved.Load()):
	case v.judge(ctx, v.owner, err) == succeeded:
		v.own.counts[accesses].Add(1)
	}
	return err == nil
}
