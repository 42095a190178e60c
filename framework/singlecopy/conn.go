package singlecopy

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// A Conn reaches one peer's memory by the mechanisms that both ends have. It is a
// [transport.Direct], [transport.Attacher], [transport.Atomics] and [transport.Namer], for a
// transport's connection to embed. Its methods are called one at a time.
type Conn struct {
	set    *Set
	only   bool
	names  []string // sorted, so that a region's Variant means the same at both ends
	routes []*route // by falling priority
	closed bool
}

// A route is one mechanism's way to the peer.
type route struct {
	*member
	variant uint8
	peer    Peer
	err     error // why there is no peer
	caches  []*Mappings
}

// Connect takes the greeting of the process at the other end of sock, whose doorbell is bell.
func (s *Set) Connect(sock *net.UnixConn, bell *shm.Doorbell, greeting []byte) (*Conn, error) {
	var addrs map[string][]byte
	if err := json.Unmarshal(greeting, &addrs); err != nil {
		return nil, fmt.Errorf("singlecopy: the peer's list of mechanisms is corrupt: %w", err)
	}
	s.mu.Lock()
	if s.users == 0 {
		s.mu.Unlock()
		return nil, transport.ErrClosed
	}
	s.users++
	s.mu.Unlock()

	c := &Conn{set: s, only: s.Only()}
	for _, m := range s.members {
		if _, common := addrs[m.name]; common {
			c.names, c.routes = append(c.names, m.name), append(c.routes, &route{member: m})
		}
	}
	slices.Sort(c.names)
	peer, _ := unixsock.PeerCredentials(sock) // without credentials its pid is 0
	for _, r := range c.routes {
		r.variant = uint8(slices.Index(c.names, r.name))
		newMappings := func(mapper Mapper) *Mappings { return s.newMappings(r, mapper) }
		r.peer, r.err = r.Connect(Link{Addr: addrs[r.name], PID: peer.PID, Bell: bell, NewMappings: newMappings})
		if r.err != nil {
			r.peer, r.err = nil, Denied(r.err)
		}
	}
	return c, nil
}

// Variants implements [transport.Namer].
func (c *Conn) Variants() []string { return c.names }

var errNoMechanism = fmt.Errorf("%w: the two ranks have no single-copy mechanism in common; see single_copy_mechanism", transport.ErrIndirect)

// Export implements [transport.Direct].
func (c *Conn) Export(buf []byte, access pool.Access) (transport.Region, error) {
	refusal := errNoMechanism
	for _, r := range c.routes {
		if r.peer == nil {
			continue
		}
		region, err := r.peer.Export(buf, access)
		switch {
		case err == nil:
			// Whether a list leaves only one mechanism depends on the host, so that makes no
			// message wait. A forced mechanism works or fails the job, so it may.
			region.KeepEager = c.set.forced == "" && (region.KeepEager || !region.Preferred)
			region.Variant, region.Preferred = r.variant, region.Preferred || c.only
			return region, nil
		case !errors.Is(err, transport.ErrIndirect):
			return transport.Region{}, fmt.Errorf("%w: %s: %w", transport.ErrIndirect, r.name, err)
		}
		refusal = err
	}
	return transport.Region{}, refusal
}

// find returns the peer that serves a range of a region.
func (c *Conn) find(region transport.Region, offset, length int) (Peer, error) {
	switch {
	case c.closed:
		return nil, transport.ErrClosed
	case offset < 0 || region.Size < offset || length > region.Size-offset:
		return nil, fmt.Errorf("singlecopy: %d bytes at offset %d lie outside a region of %d", length, offset, region.Size)
	}
	for _, r := range c.routes {
		if r.variant == region.Variant {
			return r.peer, r.err
		}
	}
	return nil, errNoMechanism
}

// Unexport implements [transport.Direct].
func (c *Conn) Unexport(region transport.Region) {
	if p, err := c.find(region, 0, 0); err == nil {
		p.Unexport(region)
	}
}

// Get implements [transport.Direct].
func (c *Conn) Get(region transport.Region, offset int, dst []byte) error {
	p, err := c.find(region, offset, len(dst))
	if err == nil && len(dst) > 0 {
		err = p.Get(region, offset, dst)
	}
	return insist(c.set.forced, err)
}

// Put implements [transport.Direct].
func (c *Conn) Put(region transport.Region, offset int, src []byte) error {
	p, err := c.find(region, offset, len(src))
	if err == nil && len(src) > 0 {
		err = p.Put(region, offset, src)
	}
	return insist(c.set.forced, err)
}

// Attach implements [transport.Attacher].
func (c *Conn) Attach(region transport.Region, writable bool) (mem []byte, detach func(), err error) {
	p, err := c.find(region, 0, 1)
	if err != nil {
		return nil, nil, err
	}
	if a, ok := p.(transport.Attacher); ok {
		return a.Attach(region, writable)
	}
	return nil, nil, fmt.Errorf("%w: it does not come from Alloc, or single_copy_mechanism rules attach out", transport.ErrIndirect)
}

// UseWord implements [transport.Atomics].
func (c *Conn) UseWord(region transport.Region, offset int, use func(*atomic.Int64)) error {
	p, err := c.find(region, offset, 8)
	if a, ok := p.(transport.Atomics); ok {
		return insist(c.set.forced, a.UseWord(region, offset, use))
	}
	if err == nil {
		err = transport.ErrIndirect
	}
	return insist(c.set.forced, err)
}

// Count reports the peer's mappings, as [transport.Counter] does.
func (c *Conn) Count(add func(name string, value uint64)) {
	var hits, misses, held uint64
	for _, r := range c.routes {
		for _, m := range r.caches {
			stats := m.Stats()
			hits, misses, held = hits+stats.Hits, misses+stats.Misses, held+stats.Items
		}
	}
	add("attach_hits", hits)
	add("attach_misses", misses)
	add("attach_mappings", held)
}

// Close releases the peer's mappings, except those that are attached. A second Close does nothing.
func (c *Conn) Close() (err error) {
	if c.closed {
		return nil
	}
	c.closed = true
	for _, r := range c.routes {
		for _, m := range r.caches {
			err = errors.Join(err, c.set.closeMappings(r.member, m))
		}
		if r.peer != nil {
			err = errors.Join(err, r.peer.Close())
		}
	}
	return errors.Join(err, c.set.Close())
}
