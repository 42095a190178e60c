package shm

import (
	"math"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/transport"
)

func sockets(t *testing.T) (a, b *net.UnixConn) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	adopt := func(fd int) *net.UnixConn {
		file := os.NewFile(uintptr(fd), "socket")
		defer file.Close()
		sock, err := net.FileConn(file)
		require.NoError(t, err)
		t.Cleanup(func() { _ = sock.Close() })
		return sock.(*net.UnixConn)
	}
	return adopt(fds[0]), adopt(fds[1])
}

func bell(t *testing.T, sock *net.UnixConn, ours, theirs []byte) *Doorbell {
	d, err := NewDoorbell(sock, ours, theirs)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Close()) })
	return d
}

func bells(t *testing.T) (a, b *Doorbell) {
	first, second := make([]byte, BellSize), make([]byte, BellSize)
	x, y := sockets(t)
	return bell(t, x, first, second), bell(t, y, second, first)
}

func armed(d *Doorbell, e transport.Events) <-chan struct{} {
	woken := make(chan struct{})
	d.Arm(e, func() { close(woken) }) // a second call would panic
	return woken
}

func await(t *testing.T, c <-chan struct{}) {
	t.Helper()
	select {
	case <-c:
	case <-time.After(20 * time.Second):
		t.Fatal("no wake-up")
	}
}

func TestRingWritesOnlyToAnArmedPeer(t *testing.T) {
	x, y := sockets(t)
	d := bell(t, x, make([]byte, BellSize), make([]byte, BellSize))
	ours, theirs := d.ours.waiting, d.theirs.waiting
	d.Ring(transport.Readable)
	theirs.Store(uint64(transport.Readable | transport.Writable))
	d.Ring(transport.Readable)
	d.Ring(transport.Readable)
	require.EqualValues(t, transport.Writable, theirs.Load())
	d.Leave()
	got := make([]byte, 8)
	n, err := y.Read(got)
	require.NoError(t, err)
	require.Equal(t, []byte{0}, got[:n])

	d.Arm(transport.Readable|transport.Writable, func() {})
	d.Disarm(transport.Writable)
	require.EqualValues(t, transport.Readable, ours.Load())
}

func TestEachArmIsWokenOnce(t *testing.T) {
	a, b := bells(t)
	for i := range 200 {
		e := transport.Events(1 << (i % 2))
		woken := armed(a, e)
		b.Ring(e)
		await(t, woken)
	}
	require.False(t, a.Gone())
}

func TestLeavingWakesThePeerAndKeepsWatching(t *testing.T) {
	a, b := bells(t)
	reader, writer := armed(a, transport.Readable), armed(a, transport.Writable)
	b.Leave()
	await(t, reader)
	await(t, writer)
	require.True(t, a.Gone())
	require.False(t, b.Gone())
	require.NoError(t, a.Close())
	await(t, b.Done())
}

func TestOffersArriveAtOnceAndCloseWithTheBell(t *testing.T) {
	before := descriptors(t)
	a, b := bells(t)
	for i := range MaxOffers {
		s := segment(t, i+1)
		require.NoError(t, a.Offer(i, s))
		require.NoError(t, a.Offer(0, s), "a repeat, which is not sent")
		require.Error(t, a.Offer(MaxOffers, s))
		require.NoError(t, s.Close())
		for _, index := range []int{i, 0} {
			got, err := b.Offered(index)
			require.NoError(t, err)
			require.Equal(t, index+1, got.Size())
		}
	}
	_, err := a.Offered(0)
	require.ErrorContains(t, err, "offered no segment 0")
	require.NoError(t, a.Close())
	require.NoError(t, b.Close())
	require.LessOrEqual(t, descriptors(t), before+2, "the network poller may have started")
}

func TestBadOffersCostOnlyThemselves(t *testing.T) {
	x, y := sockets(t)
	d := bell(t, x, make([]byte, BellSize), make([]byte, BellSize))
	unsealed, err := unix.MemfdCreate("test", 0)
	require.NoError(t, err)
	defer func() { _ = unix.Close(unsealed) }()
	before := descriptors(t)
	for index, want := range []string{"not sealed", "0 segments, not 1"} {
		_, _, err = y.WriteMsgUnix([]byte{byte(1 + index)}, [][]byte{unix.UnixRights(unsealed), nil}[index], nil)
		require.NoError(t, err)
		_, err = d.Offered(index)
		require.ErrorContains(t, err, want)
	}
	_, _, err = y.WriteMsgUnix([]byte{255}, unix.UnixRights(unsealed), nil)
	require.NoError(t, err)
	_, err = d.Offered(254)
	require.Error(t, err)
	require.Equal(t, before, descriptors(t))
	require.False(t, d.Gone())
}

// In each round one end stores and rings, while the other arms and looks. One of them must see the other.
// The words are in mapped memory, since the race detector gives only those a weaker store.
func TestARingAndAnArmNeverMissEachOther(t *testing.T) {
	mem, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	defer func() { require.NoError(t, Unmap(mem)) }()
	ringer, sleeper := newDoorbell(mem[:BellSize], mem[128:]), newDoorbell(mem[128:], mem[:BellSize])
	ringer.local = sleeper
	word := func(line int) *atomic.Uint64 { return &Words(mem[line*128:])[0] }
	event, begun, rung := word(2), word(3), word(4)
	await := func(w *atomic.Uint64, round uint64) {
		for polls := 0; w.Load() < round; polls++ {
			if polls > 1000 {
				runtime.Gosched()
			}
		}
	}
	var ringing sync.WaitGroup
	defer ringing.Wait()
	defer begun.Store(math.MaxUint64)
	ringing.Go(func() {
		for round := uint64(1); begun.Load() != math.MaxUint64; round++ {
			await(begun, round)
			for range round % 64 { // which moves the two ends past each other
				begun.Load()
			}
			event.Store(round)
			ringer.Ring(transport.Readable)
			rung.Store(round)
		}
	})
	for round, end := uint64(1), time.Now().Add(300*time.Millisecond); time.Now().Before(end); round++ {
		event.Load() // so that the ringer's store has to wait for the line
		begun.Store(round)
		sleeper.Arm(transport.Readable, func() {})
		found := event.Load() == round
		await(rung, round)
		if !found && sleeper.ours.waiting.Load() != 0 {
			t.Fatalf("in round %d the sleeper neither found the event nor was rung", round)
		}
		sleeper.Disarm(transport.Readable)
	}
}
