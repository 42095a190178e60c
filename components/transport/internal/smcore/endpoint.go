// Package smcore is the machinery that sm and vader share.
//
// Each pair of processes has a segment with a small ring each way, its queue. A short
// frame goes in the queue itself. A longer one is copied into a fragment, and the queue
// carries a note of its place:
//
//	sender                                        receiver
//	take a fragment, copy the payload in
//	queue a note                            ->    lend the payload in place
//	free the fragment                       <-    release the note
//
// Each process owns one segment of fragments, which its peers map read-only. What says
// which fragment is free stays in private memory (store.go, ledger.go). With a budget
// for them, the busiest connections get a large ring in place of both (box.go).
//
// Guests get none of that, only a large ring each way (guest.go).
package smcore

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"

	"github.com/gomca/gomca/framework/handshake"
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
			"the size of a small fragment, which is a shared buffer that carries one frame"),
		maxSendSize: params.Size(prefix+"max_send_size", 32<<10, transport.MinFrame, maxFragment,
			"the size of a large fragment, and so of the longest frame"),
		listNum: params.Int(prefix+"free_list_num", 8, 0, 1<<16,
			"how many fragments of each size a rank starts with"),
		listInc: params.Int(prefix+"free_list_inc", 8, 1, 1<<16,
			"how many fragments a rank adds when it runs out"),
		listMax: params.Int(prefix+"free_list_max", 256, 1, 1<<16,
			"the most small fragments that a rank may have; its large ones may take as many bytes; -1 means 65536",
			params.Accepts(map[string]string{"-1": "65536"})),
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
	// BoxSize is the capacity of the fast boxes in the segments that we make, or 0.
	// We may use BoxBudget bytes of boxes, for peers that we have sent BoxThreshold frames.
	BoxSize, BoxBudget, BoxThreshold int
	// Greeting is given to the peer's Finish.
	Greeting []byte
	// Finish, if not nil, completes a connection.
	Finish func(c *Conn, sock *net.UnixConn, greeting []byte) (transport.Conn, error)
}

type endpoint struct {
	transport.Transport
	name      string
	ext       Extension
	store     *store
	closeOnce sync.Once
}

// Open starts a transport. The parameters and the extension do not apply to guests.
func Open(env transport.Env, p *Params, ext Extension) (transport.Transport, error) {
	if env.Guests {
		return transport.ListenLocal(env, p.name, guests{p.name}.setup)
	}
	s, err := p.newStore(env.Params, ext)
	if err != nil {
		return nil, err
	}
	e := &endpoint{name: p.name, ext: ext, store: s}
	if e.Transport, err = transport.ListenLocal(env, p.name, e.setup); err != nil {
		s.close()
		return nil, err
	}
	return e, nil
}

func (p *Params) newStore(set *params.Set, ext Extension) (*store, error) {
	small, large := p.eagerLimit.Get(set), p.maxSendSize.Get(set)
	if small > large {
		return nil, fmt.Errorf("%s: %s (%d) is above %s (%d): lower the first or raise the second",
			p.name, p.eagerLimit.Name(), small, p.maxSendSize.Name(), large)
	}
	s, err := newStore("gomca-"+p.name+"-fragments", small, large, p.listNum.Get(set), p.listInc.Get(set), p.listMax.Get(set))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.name, err)
	}
	s.boxBudget, s.boxThreshold = ext.BoxBudget, ext.BoxThreshold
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
	if err == nil {
		if err = shm.SendSegments(sock, hello{greeting: e.ext.Greeting}.encode(), e.store.segment); err == nil {
			return conn, nil
		}
		defer conn.Close()
	}
	refuse(sock, err)
	return nil, err
}

func refuse(sock *net.UnixConn, cause error) {
	why := cause.Error()
	_ = protocol.Write(sock, kindRefusal, []byte(why[:min(len(why), maxHello)])) // it is only a courtesy
}

func (e *endpoint) propose(sock *net.UnixConn) (transport.Conn, error) {
	ours := hello{geometry{reserve: e.store.maxPayload(), box: e.ext.BoxSize}, e.ext.Greeting}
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
	return e.connect(sock, 0, hello{ours.geometry, theirs.greeting}, pair, segments[0])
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
	return e.connect(sock, 1, theirs, segments[0], segments[1])
}

func receiveHello(sock *net.UnixConn, n int) (h hello, segments []*shm.Segment, err error) {
	head := make([]byte, handshake.HeadSize)
	segments, refusal, err := shm.ReceiveSegments(sock, head, n)
	if err != nil {
		return h, nil, err
	}
	kind, body, err := protocol.Read(io.MultiReader(bytes.NewReader(head), sock), maxHello)
	if err == nil {
		h, err = decodeHello(kind, body)
	}
	if err = cmp.Or(err, refusal); err != nil {
		closeAll(segments)
		return h, nil, err
	}
	return h, segments, nil
}

func closeAll(segments []*shm.Segment) {
	for _, s := range segments {
		_ = s.Close()
	}
}

// connect maps the segments, by the dialer's geometry and with the peer's greeting.
func (e *endpoint) connect(sock *net.UnixConn, side int, h hello, pair, fragments *shm.Segment) (transport.Conn, error) {
	mem, err := pair.Map(0, h.size(), true)
	if err != nil {
		return nil, err
	}
	peerFragments, err := fragments.Map(0, fragments.Size(), false)
	if err != nil {
		return nil, errors.Join(err, shm.Unmap(mem))
	}
	c, err := newConn(e.name, e.store, sock, mem, h.side(mem, side), h.side(mem, 1-side), peerFragments)
	if err != nil {
		return nil, errors.Join(err, shm.Unmap(mem), shm.Unmap(peerFragments))
	}
	if e.ext.Finish == nil {
		return c, nil
	}
	conn, err := e.ext.Finish(c, sock, h.greeting)
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return conn, nil
}
