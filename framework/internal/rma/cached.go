package rma

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/gomca/gomca/framework/transport"
)

// The calls that take a key are served by remotes that stay open behind the scenes.

// maxCached is how many of a peer's windows stay looked up.
const maxCached = 32

// Transfer is a Put or a Get by key.
func (t *Table) Transfer(ctx context.Context, rawKey []byte, offset int, buf []byte, put bool) error {
	r := t.recent(rawKey)
	if r == nil {
		k, err := parseKey(rawKey, t.job, len(t.peers))
		if err == nil {
			err = k.allows(accessFor(put), offset, len(buf))
		}
		if err == nil {
			r, err = t.lookUp(ctx, k)
		}
		if err != nil {
			return err
		}
	}
	return r.Transfer(ctx, offset, buf, put)
}

// recent returns the remote of a key, if that can be found outside the monitor.
func (t *Table) recent(rawKey []byte) *Remote {
	if len(rawKey) != keySize {
		return nil
	}
	rank := binary.LittleEndian.Uint32(rawKey[keyRankAt:])
	if uint64(rank) >= uint64(len(t.peers)) {
		return nil
	}
	if r := t.peers[rank].recent[rawKey[keyWindowAt]%maxCached].Load(); r != nil && string(r.rawKey[:]) == string(rawKey) {
		return r
	}
	return nil
}

// lookUp returns the cached remote for a key, and opens one if there is none. Opening waits for the
// owner, so another goroutine may have cached the same key meanwhile. That one's remote is kept.
func (t *Table) lookUp(ctx context.Context, k key) (*Remote, error) {
	p := &t.peers[k.rank]
	var cached *Remote
	t.poller.Do(func() { cached = p.cache(k, nil) })
	if cached != nil {
		return cached, nil
	}
	r, err := t.open(ctx, k, true)
	if err != nil {
		return nil, err
	}
	t.poller.Do(func() { cached = p.cache(k, r) })
	if cached != r {
		r.Close()
	}
	return cached, nil
}

// cache returns the remote for a key, and makes it the latest used. If there is none it adds r, and
// evicts another if the cache is full. With a nil r it only looks.
func (p *peer) cache(k key, r *Remote) *Remote {
	if i := slices.IndexFunc(p.cached, func(r *Remote) bool { return r.key == k }); i >= 0 {
		r = p.cached[i]
		p.cached = slices.Delete(p.cached, i, i+1)
	}
	if r == nil {
		return nil
	}
	if len(p.cached) == maxCached {
		// One whose window has closed goes first, and otherwise the one looked up longest ago.
		p.uncache(max(0, slices.IndexFunc(p.cached, func(r *Remote) bool { return r.lease != nil && r.lease.ended.Load() != nil })))
	}
	p.cached = append(p.cached, r)
	p.recent[k.window%maxCached].Store(r)
	return r
}

// uncache evicts the remote at an index of cached, and gives its lease back.
func (p *peer) uncache(i int) {
	r := p.cached[i]
	if r.lease != nil {
		r.lease.end(transport.ErrIndirect) // a transfer that is using it goes on in frames
	}
	p.recent[r.key.window%maxCached].CompareAndSwap(r, nil)
	p.cached = slices.Delete(p.cached, i, i+1)
}

// mayKeepMapped reports whether one more window of this size is within the transport's limits.
func (p *peer) mayKeepMapped(size int) bool {
	windows := 1
	for _, r := range p.cached {
		if r.lease != nil && r.lease.mem != nil && r.lease.ended.Load() == nil {
			size, windows = size+len(r.lease.mem), windows+1
		}
	}
	return size <= p.link.Info().KeepBytes && windows <= p.link.Info().KeepWindows
}
