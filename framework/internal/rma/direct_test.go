package rma

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/meshtest"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// A directScene is a scene whose connection has direct copies and shared words. They reach mem, which
// stands for the script's one window. A test sets the hooks before it starts the access that meets them.
type directScene struct {
	t     *testing.T
	table *Table
	peer  meshtest.Script

	mem               []byte
	ours, theirs      []atomic.Uint64 // rank 0's words, and the script's
	exports, mappings atomic.Int32    // how many are in force

	onCopy    func() error // runs at the start of each Put and Get
	attachErr error
	wordErr   error
}

var errRefused = errors.New("the kernel refuses")

func newDirectScene(t *testing.T, words int) *directScene {
	s := &directScene{
		t: t, mem: make([]byte, 64), ours: make([]atomic.Uint64, words), theirs: make([]atomic.Uint64, words),
		onCopy: func() error { return nil },
	}
	s.table, s.peer = newSceneOver(t, func(pipes transport.Transport) transport.Transport { return directTransport{pipes, s} })
	return s
}

type directTransport struct {
	transport.Transport
	scene *directScene
}

func (d directTransport) Dial(ctx context.Context, addr []byte) (transport.Conn, error) {
	conn, err := d.Transport.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	return directConn{conn, d.scene}, nil
}

type directConn struct {
	transport.Conn
	scene *directScene
}

func (c directConn) Limits() transport.Limits {
	limits := c.Conn.Limits()
	limits.KeepBytes, limits.KeepWindows = 1<<20, 2
	return limits
}

func (c directConn) Latches() (ours, theirs []atomic.Uint64) { return c.scene.ours, c.scene.theirs }

func (c directConn) Export(buf []byte, _ pool.Access) (transport.Region, error) {
	c.scene.exports.Add(1)
	return transport.Region{Size: len(buf), Mechanism: transport.Mapped}, nil
}

func (c directConn) Unexport(transport.Region) { c.scene.exports.Add(-1) }

func (c directConn) Get(_ transport.Region, offset int, dst []byte) error {
	return c.copy(dst, c.scene.mem[offset:])
}

func (c directConn) Put(_ transport.Region, offset int, src []byte) error {
	return c.copy(c.scene.mem[offset:], src)
}

func (c directConn) copy(dst, src []byte) error {
	err := c.scene.onCopy()
	if err == nil {
		copy(dst, src)
	}
	return err
}

func (c directConn) Attach(transport.Region, bool) (mem []byte, detach func(), err error) {
	if c.scene.attachErr != nil {
		return nil, nil, c.scene.attachErr
	}
	c.scene.mappings.Add(1)
	return c.scene.mem, func() { c.scene.mappings.Add(-1) }, nil
}

func (c directConn) UseWord(_ transport.Region, offset int, use func(*atomic.Int64)) error {
	if c.scene.wordErr == nil {
		use(wordAt(c.scene.mem[offset:]))
	}
	return c.scene.wordErr
}

// start runs a call in the background. The function that it returns waits for the call's error.
func start(t *testing.T, call func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return func() error {
		t.Helper()
		select {
		case err := <-done:
			return err
		case <-time.After(10 * time.Second):
			t.Fatal("the call does not return")
			return nil
		}
	}
}

// key returns the key of one of the script's windows.
func (s *directScene) key(window uint64) []byte {
	k := key{access: pool.ReadWrite, rank: 1, job: 1, window: window, size: len(s.mem)}
	return k.encode()
}

func (s *directScene) expectAccess(op wire.Op) wire.Access {
	access, err := wire.ParseAccess(s.peer.Expect(wire.KindAccess))
	require.NoError(s.t, err)
	require.Equal(s.t, op, access.Op)
	return access
}

func (s *directScene) expectRelease(id uint64) {
	h, _ := s.peer.Expect(wire.KindRelease)
	require.Equal(s.t, id, wire.ParseSignal(h))
}

// answer waits for a request, and ends it with an outcome.
func (s *directScene) answer(op wire.Op, outcome wire.Outcome) {
	s.peer.Post(wire.Result{ID: s.expectAccess(op).ID, Outcome: outcome}.Encode())
}

// grant waits for a request for a lease, and grants it under the script's first word.
func (s *directScene) grant() (id uint64) {
	id = s.expectAccess(wire.OpLease).ID
	s.peer.Post(wire.Result{ID: id, Word: 1, Region: transport.Region{Size: len(s.mem), Mechanism: transport.Mapped}}.Encode())
	return id
}

// open gives rank 0 a lease on window 1. Unless it is mapped, its copies go through the connection.
func (s *directScene) open(mapped bool) (r *Remote, id uint64) {
	s.attachErr = errRefused
	if mapped {
		s.attachErr = nil
	}
	opened := start(s.t, func() (err error) {
		r, err = s.table.Open(s.t.Context(), s.key(1))
		return err
	})
	id = s.grant()
	require.NoError(s.t, opened())
	return r, id
}

func (s *directScene) startPut(r *Remote, text string) (wait func() error) {
	return start(s.t, func() error { return r.Transfer(s.t.Context(), 0, []byte(text), true) })
}
