package smcore

import (
	"bytes"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

var testParams = NewParams("test")

func init() { params.Declare(testParams.Decls()...) }

func testEnv(t *testing.T, name, value string) transport.Env {
	set, err := params.Load(params.Isolated(), params.With("transport_test_"+name, value))
	require.NoError(t, err)
	return transport.Env{Params: set, Secret: []byte("secret")}
}

func open(t *testing.T, fragments string) *endpoint { return openWith(t, fragments, Extension{}) }

func openWith(t *testing.T, fragments string, ext Extension) *endpoint {
	e, err := Open(testEnv(t, "free_list_max", fragments), testParams, ext)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Close()) })
	return e.(*endpoint)
}

// link connects e to a new peer.
func link(t *testing.T, e *endpoint) (near, far *Conn) {
	peer := open(t, "8")
	a, err := e.Dial(t.Context(), peer.Addr())
	require.NoError(t, err)
	b, err := peer.Accept(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	return a.(*Conn), b.(*Conn)
}

// fill sends frames of one byte value until there is no room, and counts them.
func fill(t *testing.T, c *Conn, size int, value byte) (n int) {
	for ; ; n++ {
		if err := c.Send(transport.Header{}, bytes.Repeat([]byte{value}, size)); err != nil {
			require.ErrorIs(t, err, transport.ErrFull)
			return n
		}
	}
}

func drain(t *testing.T, c *Conn, n, size int, value byte) {
	for range n {
		_, p, ok, err := c.Poll()
		require.True(t, ok, err)
		require.Equal(t, size, bytes.Count(p, []byte{value}))
		c.Release()
	}
}

func TestEagerLimitAboveMaxSendSizeIsAnError(t *testing.T) {
	_, err := Open(testEnv(t, "eager_limit", "64k"), testParams, Extension{})
	require.ErrorContains(t, err, "transport_test_max_send_size")
}

func TestOnePeerHoldsNoMoreThanItsQuota(t *testing.T) {
	near, far := link(t, open(t, "256"))
	for range 20 { // through every alignment of the two rings
		for size, want := range map[int]int{maxInline + 1: quota, 4096: quota, 4097: largeQuota} {
			require.Equal(t, want, fill(t, near, size, 1))
			drain(t, far, want, size, 1)
			require.NoError(t, near.Send(transport.Header{}, nil))
			drain(t, far, 1, 0, 1)
		}
	}
}

func TestShortFramesTakeNoFragment(t *testing.T) {
	near, far := link(t, open(t, "256"))
	for size := range maxInline + 1 { // through many alignments of the ring
		n := fill(t, near, size, byte(size))
		require.Greater(t, n, quota/2)
		require.Zero(t, near.ledger.count)

		woken := make(chan struct{}, 1)
		require.False(t, near.Arm(transport.Writable, func() { woken <- struct{}{} }))
		drain(t, far, n, size, byte(size))
		select {
		case <-woken:
		case <-time.After(20 * time.Second):
			t.Fatal("the queue has room, and the sender sleeps on")
		}
	}
}

func TestStalledPeerDoesNotStarveAnother(t *testing.T) {
	e := open(t, "16")
	stalled, sleeper := link(t, e)
	require.Equal(t, 2, fill(t, stalled, 32<<10, 1), "the whole list of large fragments")
	near, far := link(t, e)
	for i := range byte(5) {
		require.Equal(t, 1, fill(t, near, 32<<10, 2+i), "the reserve")
		drain(t, far, 1, 32<<10, 2+i)
	}
	drain(t, sleeper, 2, 32<<10, 1)
	require.Equal(t, 2, fill(t, near, 32<<10, 9), "the fragments of an idle connection are collected too")
}

func TestFragmentsOfAClosedConnectionWaitForItsPeer(t *testing.T) {
	e := open(t, "4")
	closed, reader := link(t, e)
	require.Equal(t, 4, fill(t, closed, 200, 1))
	require.NoError(t, closed.Close())
	near, far := link(t, e)
	drain(t, far, fill(t, near, 200, 2), 200, 2)
	drain(t, reader, 2, 200, 1)
	require.NoError(t, reader.Close())
	require.Eventually(t, func() bool {
		e.store.mu.Lock()
		defer e.store.mu.Unlock()
		return len(e.store.small.free) == 4
	}, 20*time.Second, time.Millisecond, "unread fragments return once the peer has gone")
}

func TestImpossibleNotesCostTheConnection(t *testing.T) {
	for _, n := range []note{
		{}, {kind: 9}, {kind: inFragment, offset: 1 << 63}, {kind: inFragment, length: 1 << 31},
		{kind: inReserve, offset: 32 << 10, length: 1}, {kind: toBox}, {kind: toQueue},
	} {
		near, far := link(t, open(t, "4"))
		require.NoError(t, near.SendNote(transport.Header{}, n.encode(&near.note)))
		_, _, _, err := far.Poll()
		require.ErrorIs(t, err, shm.ErrCorrupt, "%+v", n)
		require.ErrorIs(t, far.Send(transport.Header{}, nil), shm.ErrCorrupt)
		<-near.Bell.Done()
	}
}

func TestBadProposalsAreRefusedWithTheCause(t *testing.T) {
	e := open(t, "4")
	segment, err := shm.NewSegment("test", sideSize)
	require.NoError(t, err)
	defer segment.Close()
	good := hello{geometry: geometry{reserve: 512}}.encode()
	for want, msg := range map[string][]byte{
		"too short": good, "impossible layout": hello{geometry: geometry{reserve: 511}}.encode(),
		"but version 9": append([]byte("GMCS\x09"), good[5:]...), "does not speak": make([]byte, 256),
	} {
		peer, err := transport.ListenLocal(testEnv(t, "free_list_max", "4"), "test", func(sock *net.UnixConn, _ bool) (transport.Conn, error) {
			require.NoError(t, shm.SendSegments(sock, msg, segment, segment))
			_, _, err := receiveHello(sock, 1)
			require.ErrorContains(t, err, want)
			return nil, err
		})
		require.NoError(t, err)
		_, err = peer.Dial(t.Context(), e.Addr())
		require.ErrorContains(t, err, "the peer refused")
		require.NoError(t, peer.Close())
	}
	link(t, e)
}
