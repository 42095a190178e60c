// Package attach is the single-copy mechanism that maps a peer's Alloc memory. It needs Linux,
// and no privilege. Import it for its side effect, or through vader.
//
// The owner passes each segment of its pool once, as a descriptor. A region names a segment and
// an offset, and the peer maps that part. The mapping outlives the owner, so it can serve as a view.
package attach

import (
	"fmt"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/singlecopy"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/registry"
)

func init() {
	singlecopy.Register(singlecopy.Component{
		Name:      "attach",
		Priority:  50,
		Help:      "maps the peer's Alloc memory",
		Abilities: []registry.Ability{singlecopy.Views},
		New:       func(env singlecopy.Env) (singlecopy.Mechanism, error) { return mechanism{env.Memory}, nil },
	})
}

type mechanism struct{ memory *pool.Pool }

func (mechanism) Addr() []byte { return nil }
func (mechanism) Close() error { return nil }

func (m mechanism) Connect(link singlecopy.Link) (singlecopy.Peer, error) {
	p := &peer{memory: m.memory, bell: link.Bell}
	p.mappings = link.NewMappings(p)
	return p, nil
}

type peer struct {
	memory   *pool.Pool
	bell     *shm.Doorbell
	mappings *singlecopy.Mappings
}

// What a region's Ref holds.
const (
	refSegment = iota // index in the owner's pool
	refOffset
)

// The cache sees one range of addresses, in which read-only and writable mappings never overlap:
//
//	| segment | writable, 1 bit | offset, 40 bits |
const (
	offsetBits = 40

	_ uint64 = 1<<offsetBits - shm.MaxSegmentSize // a segment fits
)

var errNotAlloc = fmt.Errorf("%w: it does not come from Alloc", transport.ErrIndirect)

func (p *peer) Export(buf []byte, _ pool.Access) (transport.Region, error) {
	if p.memory == nil {
		return transport.Region{}, errNotAlloc
	}
	at, ok := p.memory.Locate(buf)
	if !ok {
		return transport.Region{}, errNotAlloc
	}
	if err := p.bell.Offer(at.Index, at.Segment); err != nil {
		return transport.Region{}, err
	}
	r := transport.Region{Size: len(buf), Mechanism: transport.Mapped, Preferred: true}
	r.Ref[refSegment], r.Ref[refOffset] = uint64(at.Index), uint64(at.Offset)
	return r, nil
}

func (p *peer) Unexport(transport.Region) {}

// acquire maps a whole region, which costs nothing for the pages left alone.
func (p *peer) acquire(r transport.Region, writable bool) (m singlecopy.Mapping, err error) {
	index := min(r.Ref[refSegment], pool.MaxSegments)
	segment, err := p.bell.Offered(int(index))
	if err == nil {
		base := 2 * index << offsetBits
		if writable {
			base += 1 << offsetBits
		}
		start := base + r.Ref[refOffset]
		m, err = p.mappings.Acquire(cache.Range{Start: start, End: start + uint64(r.Size)}, cache.Range{Start: base, End: base + uint64(segment.Size())})
	}
	if err != nil {
		return m, fmt.Errorf("%w: attach: %w", transport.ErrIndirect, err)
	}
	return m, nil
}

// Map implements [singlecopy.Mapper].
func (p *peer) Map(r cache.Range) ([]byte, error) {
	segment, err := p.bell.Offered(int(r.Start >> offsetBits / 2))
	if err != nil {
		return nil, err
	}
	return segment.Map(int(r.Start%(1<<offsetBits)), int(r.Size()), r.Start>>offsetBits%2 == 1)
}

// Unmap implements [singlecopy.Mapper].
func (p *peer) Unmap(mem []byte) { _ = shm.Unmap(mem) } // removing a whole mapping cannot fail

func (p *peer) Get(r transport.Region, offset int, dst []byte) error {
	m, err := p.acquire(r, false)
	if err == nil {
		shm.Copy(dst, m.Bytes[offset:])
		m.Release()
	}
	return err
}

func (p *peer) Put(r transport.Region, offset int, src []byte) error {
	m, err := p.acquire(r, true)
	if err == nil {
		shm.Copy(m.Bytes[offset:], src)
		m.Release()
	}
	return err
}

func (p *peer) Attach(r transport.Region, writable bool) ([]byte, func(), error) {
	m, err := p.acquire(r, writable)
	if err != nil {
		return nil, nil, err
	}
	return m.Bytes, m.Release, nil
}

func (p *peer) Close() error { return nil }
