package coll

import (
	"sync"

	"github.com/gomca/gomca/framework/shm"
)

// A workspace is the memory that a call needs while it runs. All communicators share a
// pool of them, so one that is idle holds none.
type workspace struct {
	// The messages of the agreement lie one after another in the arena. Each stays
	// until the call ends, since payloads point into them.
	arena []byte
	used  int

	blocks   []block
	scratch  []byte
	expected int // the bytes of the receives that have been started
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

// workspace returns the call's workspace, which it takes at the first need.
func (g *Group) workspace() *workspace {
	if g.space == nil {
		g.space = workspaces.Get().(*workspace)
	}
	return g.space
}

// releaseWorkspace ends a call. After an error, a pending receive may have a part of the workspace.
func (d *Driver) releaseWorkspace(err error) {
	if d.space == nil {
		return
	}
	if err == nil {
		clear(d.space.blocks)
		d.space.blocks, d.space.used = d.space.blocks[:0], 0
		workspaces.Put(d.space)
	}
	d.space, d.partial = nil, partial{Driver: d}
}

// room returns n free bytes of the arena, which stay free until keep.
func (w *workspace) room(n int) []byte {
	if w.used+n > len(w.arena) {
		w.arena, w.used = make([]byte, 2*(w.used+n)), 0
	}
	return w.arena[w.used : w.used+n]
}

// keep takes the first n bytes of the latest room, and keeps the next room aligned.
func (w *workspace) keep(n int) { w.used += shm.RoundUp(n, 64) }

func (w *workspace) clone(data []byte) []byte {
	room := w.room(len(data))
	w.keep(copy(room, data))
	return room
}
