// Package smcore is the machinery that sm and vader share: a segment per pair
// of processes, and fragments drawn from bounded free lists.
//
//	sender                                        receiver
//	take a fragment, copy the payload in
//	queue {header, fragment's place}        ->    lend the payload in place
//	free the fragment                       <-    queue {same header, status}
//
// Each process owns one segment of fragments, which its peers map read-only.
// What says which fragment is free or in flight stays in private memory, and
// the receiver needs no descriptor beyond the entry that it is looking at.
package smcore

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"

	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

// Params are the parameters of the machinery under one component's name.
type Params struct {
	name                    string
	eagerLimit, maxSendSize *params.Param[int]
	listNum, listInc        *params.Param[int]
	listMax                 *params.Param[int]
}

// NewParams makes the parameters transport_<name>_*.
func NewParams(name string) *Params {
	prefix := "transport_" + name + "_"
	return &Params{
		name: name,
		eagerLimit: params.Size(prefix+"eager_limit", 4<<10, 64, maxFragment,
			"size of a small fragment"),
		maxSendSize: params.Size(prefix+"max_send_size", 32<<10, transport.MinFrame, maxFragment,
			"size of a large fragment, and so of the longest frame"),
		listNum: params.Int(prefix+"free_list_num", 8, 0, 1<<16,
			"fragments on each free list at the start"),
		listInc: params.Int(prefix+"free_list_inc", 8, 1, 1<<16,
			"fragments added when a free list is empty"),
		listMax: params.Int(prefix+"free_list_max", 256, 1, 1<<16,
			"most small fragments; the list of large ones holds as many bytes"),
	}
}

// Decls lists the parameters for registration.
func (p *Params) Decls() []params.Decl {
	return []params.Decl{p.eagerLimit, p.maxSendSize, p.listNum, p.listInc, p.listMax}
}

// Check reports why the machinery cannot run here. A resource limit is no such
// reason: Open names it, where stepping aside would hide it.
func Check(*params.Set) error {
	s, err := shm.NewSegment("gomca-probe", 1)
	switch {
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE), errors.Is(err, syscall.EFBIG):
		return nil
	case err != nil:
		return err
	}
	return s.Close()
}

// An Extension is what a component adds to the machinery.
type Extension struct {
	// Extra is the number of bytes, a multiple of 64, that each side gets for the
	// component in the segments that we make. They cost nothing until touched.
	Extra int
	// Inline sends the shortest frames in the queue itself, with no fragment and no ACK.
	Inline bool
	// Note is given to the peer's Finish.
	Note [2]uint64
	// Finish completes a connection. It calls [Conn.SetFragments] with a mapping
	// of the peer's fragments, whose segment is closed when it returns.
	Finish func(c *Conn, peer Peer) (transport.Conn, error)
}

// Peer is what Finish learns of the other end.
type Peer struct {
	Socket    *net.UnixConn
	Fragments *shm.Segment
	Note      [2]uint64
	// Latches and extra bytes, ours first. The dialer chose how many extra.
	Latches, Extra [2][]byte
}

type endpoint struct {
	transport.Transport
	name      string
	ext       Extension
	store     *store
	guests    bool
	closeOnce sync.Once
}

// maxGuestSegment bounds what a guest can make us map and touch.
const maxGuestSegment = 64 << 20

// Open starts a transport.
func Open(env transport.Env, p *Params, ext Extension) (transport.Transport, error) {
	s, err := p.newStore(env.Params)
	if err != nil {
		return nil, err
	}
	if env.Guests {
		s.close() // it has shown that the parameters work
		return transport.ListenLocal(env, p.name, func(sock *net.UnixConn, dialer bool) (transport.Conn, error) {
			// Each guest gets fragments of its own, which last as long as its connection.
			s, err := p.newStore(env.Params)
			if err != nil {
				return nil, err
			}
			defer s.close()
			return (&endpoint{name: p.name, ext: ext, store: s, guests: true}).setup(sock, dialer)
		})
	}
	e := &endpoint{name: p.name, ext: ext, store: s}
	if e.Transport, err = transport.ListenLocal(env, p.name, e.setup); err != nil {
		s.close()
		return nil, err
	}
	return e, nil
}

func (p *Params) newStore(set *params.Set) (*store, error) {
	small, large := p.eagerLimit.Get(set), p.maxSendSize.Get(set)
	if small > large {
		return nil, fmt.Errorf("%s: %s (%d) is above %s (%d): lower the first or raise the second",
			p.name, p.eagerLimit.Name(), small, p.maxSendSize.Name(), large)
	}
	s, err := newStore("gomca-"+p.name+"-fragments", small, large, p.listNum.Get(set), p.listInc.Get(set), p.listMax.Get(set))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.name, err)
	}
	return s, nil
}

func (e *endpoint) Close() error {
	err := e.Transport.Close()
	e.closeOnce.Do(e.store.close)
	return err
}

// setup exchanges segments: the dialer sends the pair's and its fragments, and
// the listener answers with its own fragments or with why it will not.
func (e *endpoint) setup(sock *net.UnixConn, dialer bool) (transport.Conn, error) {
	if dialer {
		return e.propose(sock)
	}
	conn, err := e.consider(sock)
	if err != nil {
		refusal := hello{refusal: err.Error()}
		_ = shm.SendSegments(sock, refusal.encode())
		return nil, err
	}
	reply := hello{note: e.ext.Note}
	if err := shm.SendSegments(sock, reply.encode(), e.store.segment); err != nil {
		reply.refusal = err.Error()
		_ = shm.SendSegments(sock, reply.encode())
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func (e *endpoint) propose(sock *net.UnixConn) (transport.Conn, error) {
	ours := hello{geometry: geometry{reserve: roundUp(e.store.maxPayload(), lineSize), extra: e.ext.Extra}, note: e.ext.Note}
	pair, err := shm.NewSegment("gomca-"+e.name+"-pair", ours.size())
	if err != nil {
		return nil, err
	}
	defer pair.Close()
	if err := shm.SendSegments(sock, ours.encode(), pair, e.store.segment); err != nil {
		return nil, err
	}
	theirs, segments, err := receiveHello(sock, 1)
	if err != nil {
		return nil, err
	}
	defer closeAll(segments)
	return e.connect(sock, 0, ours.geometry, pair, Peer{Fragments: segments[0], Note: theirs.note})
}

func (e *endpoint) consider(sock *net.UnixConn) (transport.Conn, error) {
	theirs, segments, err := receiveHello(sock, 2)
	if err != nil {
		return nil, err
	}
	defer closeAll(segments)
	if err := theirs.check(segments[0].Size()); err != nil {
		return nil, err
	}
	return e.connect(sock, 1, theirs.geometry, segments[0], Peer{Fragments: segments[1], Note: theirs.note})
}

func receiveHello(sock *net.UnixConn, n int) (hello, []*shm.Segment, error) {
	msg := make([]byte, helloSize)
	segments, refusal, err := shm.ReceiveSegments(sock, msg, n)
	if err != nil {
		return hello{}, nil, err
	}
	h, err := decodeHello(msg)
	switch {
	case err != nil:
	case h.refusal != "":
		err = fmt.Errorf("the peer refused: %q", h.refusal)
	default:
		err = refusal
	}
	if err != nil {
		closeAll(segments)
		return hello{}, nil, err
	}
	return h, segments, nil
}

func closeAll(segments []*shm.Segment) {
	for _, s := range segments {
		_ = s.Close()
	}
}

func (e *endpoint) connect(sock *net.UnixConn, side int, g geometry, pair *shm.Segment, peer Peer) (transport.Conn, error) {
	if size := max(g.size(), peer.Fragments.Size()); e.guests && size > maxGuestSegment {
		return nil, fmt.Errorf("a segment of %d bytes is over a connection's limit of %d: lower transport_%s_* sizes", size, maxGuestSegment, e.name)
	}
	mem, err := pair.Map(0, g.size(), true)
	if err != nil {
		return nil, err
	}
	ours, theirs := g.side(mem, side), g.side(mem, 1-side)
	c, err := newConn(e.name, e.store, sock, mem, ours, theirs)
	if err != nil {
		return nil, errors.Join(err, shm.Unmap(mem))
	}
	c.inline, peer.Socket = e.ext.Inline, sock
	peer.Latches = [2][]byte{ours.latches, theirs.latches}
	peer.Extra = [2][]byte{ours.extra, theirs.extra}
	conn, err := e.ext.Finish(c, peer)
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return conn, nil
}
