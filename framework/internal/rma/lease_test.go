package rma

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// In the first tests rank 0 holds the lease, and the script owns the window.

func forBothLeases(t *testing.T, test func(t *testing.T, s *directScene, r *Remote, id uint64)) {
	for _, mapped := range []bool{true, false} {
		t.Run(fmt.Sprint("mapped=", mapped), func(t *testing.T) {
			s := newDirectScene(t, 1)
			r, id := s.open(mapped)
			test(t, s, r, id)
		})
	}
}

func TestLeaseNeedsNoAnswerFromTheOwner(t *testing.T) {
	forBothLeases(t, func(t *testing.T, s *directScene, r *Remote, id uint64) {
		require.NoError(t, s.startPut(r, "abcd")())
		got := make([]byte, 3)
		require.NoError(t, r.Transfer(t.Context(), 1, got, false))
		require.Equal(t, "bcd", string(got))
		for _, want := range []int64{0, 5} {
			old, err := r.Update(t.Context(), wire.Access{Op: wire.OpAdd, Offset: 8, New: 5})
			require.NoError(t, err)
			require.Equal(t, want, old)
		}
		require.Zero(t, s.theirs[0].Load())

		r.Close()
		r.Close()
		s.expectRelease(id)
		require.Zero(t, s.mappings.Load())
		require.ErrorIs(t, s.startPut(r, "efgh")(), link.ErrClosed)
	})
}

func TestCountedRevokeStopsCopiesBeforeItsFrameArrives(t *testing.T) {
	forBothLeases(t, func(t *testing.T, s *directScene, r *Remote, id uint64) {
		s.theirs[0].Add(oneRevoke)
		put := s.startPut(r, "abcd")
		request := s.expectAccess(wire.OpPutEnd)
		s.peer.Post(wire.Revoke{ID: id, Word: 1}.Encode())
		s.peer.Post(wire.Result{ID: request.ID, Outcome: wire.Closed}.Encode())
		require.ErrorIs(t, put(), ErrKey)
		s.expectRelease(id)

		require.ErrorIs(t, s.startPut(r, "abcd")(), ErrKey)
		require.Equal(t, make([]byte, 64), s.mem)
		require.Zero(t, s.theirs[0].Load())
		require.Zero(t, s.mappings.Load())
	})
}

func TestRevokeThatCrossesItsReleaseSparesTheWordsOtherLeases(t *testing.T) {
	forBothLeases(t, func(t *testing.T, s *directScene, r *Remote, _ uint64) {
		other, id := s.open(true)
		other.Close()
		s.theirs[0].Add(oneRevoke)
		s.peer.Post(wire.Revoke{ID: id, Word: 1}.Encode())
		require.NoError(t, s.startPut(r, "abcd")())
		require.Equal(t, "abcd", string(s.mem[:4]))
		require.Zero(t, s.theirs[0].Load())
	})
}

func TestOwnersFailureEndsTheLease(t *testing.T) {
	forBothLeases(t, func(t *testing.T, s *directScene, r *Remote, id uint64) {
		s.peer.Post(wire.Revoke{ID: id, Word: 2}.Encode()) // there is no such word
		s.table.poller.Do(r.peer.link.Drain)
		err := s.startPut(r, "abcd")()
		require.ErrorIs(t, err, link.ErrPeerGone)
		require.ErrorIs(t, err, wire.ErrViolation)
		require.Zero(t, s.mappings.Load())
	})
}

func TestCopyDoesNotOvertakeAnAbandonedWrite(t *testing.T) {
	forBothLeases(t, func(t *testing.T, s *directScene, r *Remote, _ uint64) {
		ctx, cancel := context.WithCancel(t.Context())
		inFrames := &Remote{table: s.table, key: r.key, peer: r.peer}
		first := start(t, func() error { return inFrames.Transfer(ctx, 0, []byte("old"), true) })
		abandoned := s.expectAccess(wire.OpPutEnd)
		cancel()
		require.ErrorIs(t, first(), context.Canceled)

		second := s.startPut(r, "new")
		behind := s.expectAccess(wire.OpPutEnd)
		s.peer.Post(wire.Result{ID: abandoned.ID}.Encode())
		s.peer.Post(wire.Result{ID: behind.ID}.Encode())
		require.NoError(t, second())
		require.Equal(t, make([]byte, 64), s.mem)

		require.NoError(t, s.startPut(r, "end")())
		require.Equal(t, "end", string(s.mem[:3]))
	})
}

// stallCopy starts a Put, and returns when it is inside the connection's copy. Finish lets it go on.
func (s *directScene) stallCopy(r *Remote) (finish func() error) {
	copying, resumed := make(chan struct{}), make(chan struct{})
	resume := sync.OnceFunc(func() { close(resumed) })
	s.t.Cleanup(resume)
	s.onCopy = func() error {
		close(copying)
		<-resumed
		return nil
	}
	put := s.startPut(r, "abcd")
	<-copying
	return func() error {
		resume()
		return put()
	}
}

func TestRevokeDuringACopyIsReleasedAfterIt(t *testing.T) {
	s := newDirectScene(t, 1)
	r, id := s.open(false)
	finish := s.stallCopy(r)
	require.Equal(t, oneRevoke+tag(id), s.theirs[0].Add(oneRevoke))
	s.peer.Post(wire.Revoke{ID: id, Word: 1}.Encode())
	require.NoError(t, finish())
	s.expectRelease(id)
	require.Equal(t, "abcd", string(s.mem[:4]))
	require.Zero(t, s.theirs[0].Load())
}

func TestClosingALeaseDuringASlowCopyDoesNotHoldUpTheRank(t *testing.T) {
	s := newDirectScene(t, 1)
	r, id := s.open(false)
	finish := s.stallCopy(r)
	require.NoError(t, start(t, func() error {
		r.Close()
		_, err := s.table.Expose(make([]byte, 8), pool.Read)
		return err
	})())
	_, _, arrived, err := s.peer.Poll()
	require.NoError(t, err)
	require.False(t, arrived, "the Release must wait for the copy")
	require.NoError(t, finish())
	s.expectRelease(id)
}

func TestCopyThatFails(t *testing.T) {
	s := newDirectScene(t, 1)
	r, id := s.open(false)
	s.onCopy = func() error { return errRefused }
	err := s.startPut(r, "abcd")()
	require.ErrorIs(t, err, errRefused)
	require.ErrorContains(t, err, "rank 1")

	// ErrIndirect ends the lease, and the bytes go in frames.
	s.onCopy = func() error { return transport.ErrIndirect }
	put := s.startPut(r, "abcd")
	s.expectRelease(id)
	_, payload := s.peer.Expect(wire.KindPut)
	require.Equal(t, "abcd", string(payload))
	s.answer(wire.OpPutEnd, wire.Done)
	require.NoError(t, put())
}

func TestAtomicOperationOnAnUnmappedLeaseFallsBack(t *testing.T) {
	s := newDirectScene(t, 1)
	r, _ := s.open(false)
	add := func(offset int) error {
		_, err := r.Update(t.Context(), wire.Access{Op: wire.OpAdd, Offset: offset, New: 1})
		return err
	}
	s.wordErr = errRefused
	require.ErrorIs(t, add(0), errRefused)

	s.wordErr = transport.ErrIndirect
	byOwner := start(t, func() error { return add(0) })
	s.answer(wire.OpAdd, wire.Done)
	require.NoError(t, byOwner())
	require.Zero(t, wordAt(s.mem).Load())

	s.attachErr = nil
	require.NoError(t, add(0))
	require.ErrorIs(t, add(1), ErrAccess)
	require.EqualValues(t, 1, wordAt(s.mem).Load())
	require.Zero(t, s.mappings.Load())
}

func TestCancelledOpenReleasesTheLeaseThatComesLate(t *testing.T) {
	s := newDirectScene(t, 1)
	ctx, cancel := context.WithCancel(t.Context())
	open := start(t, func() error {
		_, err := s.table.Open(ctx, s.key(1))
		return err
	})
	id := s.expectAccess(wire.OpLease).ID
	cancel()
	require.ErrorIs(t, open(), context.Canceled)
	s.peer.Post(wire.Result{ID: id, Word: 1, Region: transport.Region{Size: 64, Mechanism: transport.Mapped}}.Encode())
	s.expectRelease(id)
	roundTrip(t, s.peer)
	require.Zero(t, s.mappings.Load())
}

func TestCacheBoundsItsLeasesAndMappings(t *testing.T) {
	s := newDirectScene(t, 1)
	put := func(window uint64) error { return s.table.Transfer(t.Context(), s.key(window), 0, []byte("a"), true) }
	var ids []uint64
	for window := range uint64(maxCached + 1) {
		first := start(t, func() error { return put(window) })
		ids = append(ids, s.grant())
		require.NoError(t, first())
		require.NoError(t, put(window))
		require.LessOrEqual(t, s.mappings.Load(), int32(2))
	}
	s.expectRelease(ids[0])
}

// In the remaining tests rank 0 owns the window, and the script holds the lease.

func (s *directScene) expose() (w *Window, word int) {
	w, err := s.table.Expose(make([]byte, 8), pool.ReadWrite)
	require.NoError(s.t, err)
	result := ask(s.t, s.peer, wire.Access{ID: 7, Op: wire.OpLease, Window: w.key.window})
	require.Equal(s.t, wire.Done, result.Outcome)
	return w, result.Word
}

// startClose returns when the script has the Revoke.
func (s *directScene) startClose(w *Window) (wait func() error) {
	wait = start(s.t, func() error {
		w.Close()
		return nil
	})
	h, _ := s.peer.Expect(wire.KindRevoke)
	require.EqualValues(s.t, 7, wire.ParseRevoke(h).ID)
	roundTrip(s.t, s.peer)
	return wait
}

func TestCloseDoesNotWaitForAnIdleHolder(t *testing.T) {
	s := newDirectScene(t, 1)
	w, word := s.expose()
	require.NoError(t, s.startClose(w)())
	require.EqualValues(t, oneRevoke, s.ours[word-1].Load())
	s.peer.Post(wire.Signal(wire.KindRelease, 7)) // it comes late, and changes nothing
	roundTrip(t, s.peer)
	require.Zero(t, s.exports.Load())
}

func TestCloseWaitsForAHolderThatMayBeCopying(t *testing.T) {
	for name, end := range map[string]func(*directScene){
		"release": func(s *directScene) { s.peer.Post(wire.Signal(wire.KindRelease, 7)) },
		"death":   func(s *directScene) { _ = s.peer.Close() },
	} {
		for words := range 2 {
			t.Run(fmt.Sprint(name, "/words=", words), func(t *testing.T) {
				s := newDirectScene(t, words)
				w, word := s.expose()
				if word != 0 {
					s.ours[word-1].Add(tag(7))
				}
				closed := s.startClose(w)
				require.EqualValues(t, 1, s.exports.Load())
				end(s)
				require.NoError(t, closed())
				windows, _ := s.table.Dump()
				require.Zero(t, windows)
			})
		}
	}
}

func TestTableCloseGivesUpOnAStoppedHolder(t *testing.T) {
	s := newDirectScene(t, 1)
	_, word := s.expose()
	s.ours[word-1].Add(tag(7))
	ctx, cancel := context.WithCancel(t.Context())
	closed := start(t, func() error { return s.table.Close(ctx) })
	s.peer.Expect(wire.KindRevoke)
	cancel()
	require.ErrorContains(t, closed(), "still copying")
}
