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

func open(t *testing.T, fragments string) *endpoint {
	e, err := Open(testEnv(t, "free_list_max", fragments), testParams, Extension{Finish: func(c *Conn, peer Peer) (transport.Conn, error) {
		mem, err := peer.Fragments.Map(0, peer.Fragments.Size(), false)
		c.SetFragments(mem, func() { _ = shm.Unmap(mem) })
		return c, err
	}})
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
		for size, want := range map[int]int{0: quota, 4096: quota, 4097: largeQuota} {
			require.Equal(t, want, fill(t, near, size, 1))
			drain(t, far, want, size, 1)
			require.NoError(t, near.Send(transport.Header{}, nil))
			drain(t, far, 1, 0, 1)
		}
	}
}

func TestFramesInTheQueueTakeNoFragmentAndLeaveRoomForTheMark(t *testing.T) {
	near, far := link(t, open(t, "256"))
	near.inline = true
	for size := range maxInQueue + 1 { // through many alignments of the ring
		n := fill(t, near, size, byte(size))
		require.Greater(t, n, quota)
		require.Zero(t, near.ledger.count)
		require.Zero(t, fill(t, near, 4096, 0), "the queue is full for longer frames too")

		woken := make(chan struct{})
		require.False(t, near.Arm(transport.Writable, func() { close(woken) }))
		drain(t, far, n, size, byte(size))
		select {
		case <-woken:
		case <-time.After(20 * time.Second):
			t.Fatal("the queue has room, and the sender sleeps on")
		}
		require.False(t, near.ledger.acks.Ready())
	}
	n := fill(t, near, 8, 1)
	require.NoError(t, near.Mark())
	drain(t, far, n, 8, 1)
	_, _, ok, err := far.Poll()
	require.NoError(t, err)
	require.True(t, !ok && far.Marked())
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
	require.Equal(t, 2, fill(t, near, 32<<10, 9), "the ACKs of an idle connection are collected too")
}

func TestFragmentsOfAClosedConnectionWaitForItsPeer(t *testing.T) {
	e := open(t, "4")
	closed, reader := link(t, e)
	require.Equal(t, 4, fill(t, closed, 100, 1))
	require.NoError(t, closed.Close())
	near, far := link(t, e)
	drain(t, far, fill(t, near, 100, 2), 100, 2)
	drain(t, reader, 2, 100, 1)
	require.NoError(t, reader.Close())
	require.Eventually(t, func() bool {
		e.store.mu.Lock()
		defer e.store.mu.Unlock()
		return len(e.store.small.free) == 4
	}, 20*time.Second, time.Millisecond, "unread fragments return once the peer has gone")
}

func TestImpossibleEntriesCostTheConnection(t *testing.T) {
	for _, e := range []entry{
		{}, {kind: ackTaken}, {kind: inFragment, offset: 1 << 63}, {kind: inFragment, length: 1 << 31}, {kind: inReserve, offset: 32 << 10, length: 1},
		{kind: inQueue, length: 1}, {kind: inQueue, length: 1 << 31},
	} {
		near, far := link(t, open(t, "4"))
		require.NoError(t, near.enqueue(transport.Header{}, e, nil))
		_, _, _, err := far.Poll()
		require.ErrorIs(t, err, shm.ErrCorrupt, "%+v", e)
		require.ErrorIs(t, far.Send(transport.Header{}, nil), shm.ErrCorrupt)
		<-near.Bell.Done()
	}
}

func TestWrongACKCostsTheConnectionAndWakesItsReceiver(t *testing.T) {
	near, far := link(t, open(t, "1"))
	require.NoError(t, near.Send(transport.Header{A: 1}, []byte{1}))
	far.lentHeader.A = 2
	far.acknowledge(ackTaken)
	woken := make(chan struct{})
	require.False(t, near.Arm(transport.Readable, func() { close(woken) }))
	require.ErrorIs(t, near.Send(transport.Header{}, []byte{1}), shm.ErrCorrupt)
	select {
	case <-woken:
	case <-time.After(5 * time.Second):
		t.Fatal("Poll has an error to report, and the receiver sleeps on")
	}
}

// Arm says that it is worth trying again, so Send must not go on finding no room.
func TestWrongACKIsReportedWhateverIsFull(t *testing.T) {
	for _, filler := range []int{8, 100, 5000} {
		for _, size := range []int{8, 100, 5000} {
			near, far := link(t, open(t, "256"))
			near.inline = true
			require.NoError(t, near.Send(transport.Header{A: 1}, make([]byte, 100)))
			fill(t, near, filler, 0)
			far.acknowledge(ackRefused)
			require.True(t, near.Arm(transport.Writable, func() {}))
			var err error
			for range queueSlots {
				if err = near.Send(transport.Header{}, make([]byte, size)); err != nil {
					break
				}
			}
			require.ErrorIs(t, err, shm.ErrCorrupt, "frames of %d, then of %d", filler, size)
		}
	}
}

func TestBadProposalsAreRefusedWithTheCause(t *testing.T) {
	e := open(t, "4")
	segment, err := shm.NewSegment("test", fixedSize)
	require.NoError(t, err)
	defer segment.Close()
	good := hello{geometry: geometry{reserve: 512}}.encode()
	for want, msg := range map[string][]byte{
		"too short": good, "impossible layout": hello{geometry: geometry{reserve: 513}}.encode(),
		"version 2": append([]byte("GMCS\x02"), good[5:]...), "did not send": make([]byte, helloSize),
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
