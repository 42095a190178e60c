package p2p

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/meshtest"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

const (
	oneCopy    = 64 << 10
	manyCopies = 4 * link.CopyPiece
)

// A directScene has direct copies, and one message with tag 7 and id 1 in either direction.
type directScene struct {
	scene
	memory       *meshtest.Memory
	message, buf []byte
	word         *atomic.Uint64 // of the message, once it is offered
}

func newDirectScene(t *testing.T, memory *meshtest.Memory, size int) *directScene {
	s := newUnconnectedScene(t, meshtest.NewDirectJob(2, memory)).connected()
	return &directScene{scene: s, memory: memory, message: pattern(size), buf: make([]byte, size), word: new(atomic.Uint64)}
}

func mapped() *meshtest.Memory { return &meshtest.Memory{Preferred: true, Words: 1} }

func (s *directScene) export(buf []byte) transport.Region {
	region, err := s.memory.Export(buf, pool.Write)
	require.NoError(s.t, err)
	return region
}

// offerDirect has the peer offer the message, with flags in its word. Then rank 0 does what it can.
func (s *directScene) offerDirect(flags uint64) {
	if ours, _ := s.peer.Conn.(transport.Latcher).Latches(); len(ours) > 0 {
		s.word = &ours[0]
	}
	s.word.Store(1<<8 | flags)
	s.control(wire.Offer{Envelope: s.envelope(7), ID: 1, Region: s.export(s.message), Word: s.memory.Words}.Encode())
}

// send has rank 0 offer the message.
func (s *directScene) send(ctx context.Context) Request {
	send := s.Isend(ctx, 1, 7, s.message)
	require.Equal(s.t, len(s.message), s.expectOffer().Region.Size)
	if _, theirs := s.peer.Conn.(transport.Latcher).Latches(); len(theirs) > 0 {
		s.word = &theirs[0]
	}
	return send
}

// share has the peer invite rank 0 to copy the second half.
func (s *directScene) share() {
	s.control(wire.Share{ID: 1, From: len(s.buf) / 2, Region: s.export(s.buf)}.Encode())
}

func (s *directScene) duringCopy(f func()) {
	s.memory.BeforeNextCopy(func() error { f(); return nil })
}

func (s *directScene) failCopy(err error) { s.memory.BeforeNextCopy(func() error { return err }) }

func (s *directScene) requireReceived(receive Request) {
	s.t.Helper()
	require.NoError(s.t, s.outcome(receive))
	require.True(s.t, slices.Equal(s.message, s.buf))
}

// requireUndone has the peer cancel, and requires that the receive takes the next message instead.
func (s *directScene) requireUndone(receive Request) {
	s.t.Helper()
	s.requirePending(receive)
	s.control(wire.Signal(wire.KindCancel, 1))
	s.eager(7, "next")
	require.NoError(s.t, s.outcome(receive))
	require.Equal(s.t, "next", string(s.buf[:4]))
	require.Zero(s.t, s.word.Load()&committed)
}

func TestReceiverCommitsInTheWord(t *testing.T) {
	s := newDirectScene(t, mapped(), manyCopies)
	receive := s.Irecv(t.Context(), 1, 7, s.buf)
	s.offerDirect(0)
	s.requireReceived(receive)
	require.NotZero(t, s.word.Load()&committed)
	require.Len(t, s.sent(wire.KindTaken), 1)
}

func TestCancelDuringThePullBeatsTheCommit(t *testing.T) {
	for _, race := range []func(*directScene) error{
		func(s *directScene) error { s.word.Or(revoked); return nil },
		func(s *directScene) error { s.word.Store(2 << 8); return nil }, // the word has been used again
		func(s *directScene) error { s.word.Or(revoked); return transport.ErrIndirect },
	} {
		s := newDirectScene(t, mapped(), oneCopy)
		s.offerDirect(0)
		s.memory.BeforeNextCopy(func() error { return race(s) })
		s.requireUndone(s.Irecv(t.Context(), 1, 7, s.buf))
		require.Empty(t, s.sent(wire.KindTaken))
	}
}

func TestReceiverWithoutAWordAsks(t *testing.T) {
	for _, confirmed := range []bool{true, false} {
		s := newDirectScene(t, &meshtest.Memory{Preferred: true}, oneCopy)
		first := make([]byte, oneCopy)
		cancel := s.cancellable(7, first)
		s.offerDirect(0)
		s.peer.Expect(wire.KindPulled)
		cancel()
		clear(first)
		receive := s.Irecv(t.Context(), 1, 7, s.buf)
		if confirmed {
			s.control(wire.Signal(wire.KindConfirm, 1))
			s.requireReceived(receive)
		} else {
			s.requireUndone(receive)
		}
	}
}

func TestReceiveCancelledDuringThePullStopsAndLeavesTheMessage(t *testing.T) {
	s := newDirectScene(t, mapped(), manyCopies)
	ctx, cancel := context.WithCancel(t.Context())
	s.duringCopy(cancel)
	receive := s.Irecv(ctx, 1, 7, s.buf)
	s.offerDirect(0)
	require.ErrorIs(t, s.outcome(receive), context.Canceled)
	require.Zero(t, s.word.Load()&committed)
	s.requireReceived(s.Irecv(t.Context(), 1, 7, s.buf))
}

func TestFailedPullTurnsToFrames(t *testing.T) {
	for _, ctx := range []context.Context{t.Context(), context.Background()} {
		s := newDirectScene(t, mapped(), oneCopy)
		s.failCopy(transport.ErrIndirect)
		receive := s.Irecv(ctx, 1, 7, s.buf)
		s.offerDirect(0)
		require.Equal(t, wire.Grant{ID: 1, To: oneCopy}, s.expectGrant())
		s.control(wire.Signal(wire.KindCopied, 1)) // it may cross the Grant
		s.stream(1, s.message)
		s.requireReceived(receive)
	}
}

func TestReceiverCopiesItsHalf(t *testing.T) {
	copyHalf := func(s *directScene) {
		share, err := wire.ParseShare(s.peer.Expect(wire.KindShare))
		require.NoError(t, err)
		require.NoError(t, s.memory.Put(share.Region, share.From, s.message[share.From:]))
		s.peer.Post(wire.Signal(wire.KindCopied, 1))
	}
	start := func(size int) (*directScene, Request) {
		s := newDirectScene(t, mapped(), size)
		return s, s.Irecv(context.Background(), 1, 7, s.buf)
	}

	s, receive := start(oneCopy) // the sender is absent
	s.offerDirect(0)
	s.requireReceived(receive)
	require.NotZero(t, s.word.Load()&receiverClaimed)
	require.Equal(t, 1, s.memory.Exported(), "only the peer's buffer")

	s, receive = start(oneCopy) // it finishes last
	s.offerDirect(senderClaimed)
	s.requirePending(receive)
	copyHalf(s)
	s.requireReceived(receive)

	s, receive = start(manyCopies) // it finishes first
	s.duringCopy(func() { copyHalf(s) })
	s.offerDirect(senderClaimed)
	s.requireReceived(receive)

	s, receive = start(oneCopy) // it cannot copy
	s.offerDirect(senderClaimed)
	s.control(wire.Signal(wire.KindDeclined, 1))
	s.requireReceived(receive)

	s, receive = start(oneCopy) // it copies, and cancels
	s.offerDirect(senderClaimed)
	s.word.Or(revoked)
	copyHalf(s)
	s.requireUndone(receive)
}

func TestCloseDuringThePullEndsTheReceive(t *testing.T) {
	s := newDirectScene(t, mapped(), manyCopies)
	s.duringCopy(func() { _ = s.group.Close(false) })
	receive := s.Irecv(context.Background(), 1, 7, s.buf)
	s.offerDirect(0)
	require.ErrorIs(t, s.outcome(receive), link.ErrClosed)
	require.EqualValues(t, receiverClaimed, uint8(s.word.Load()))
}

func TestClosedGroupWaitsForTheSendersHalfUntilItDies(t *testing.T) {
	s := newDirectScene(t, mapped(), oneCopy)
	receive := s.Irecv(context.Background(), 1, 7, s.buf)
	s.offerDirect(senderClaimed)
	require.NoError(t, s.group.Close(false))
	s.requirePending(receive)
	s.job.Kill(1)
	require.ErrorIs(t, s.outcome(receive), link.ErrClosed)
}

func TestSendersDeathFailsTheReceiveInEachStage(t *testing.T) {
	for stage, test := range map[inboundStage]struct {
		memory *meshtest.Memory
		flags  uint64
	}{
		arriving:    {&meshtest.Memory{Words: 1}, senderClaimed},
		pulling:     {mapped(), 0},
		awaitHalf:   {mapped(), senderClaimed},
		awaitAnswer: {&meshtest.Memory{Preferred: true}, 0},
		awaitCancel: {mapped(), revoked},
	} {
		s := newDirectScene(t, test.memory, oneCopy)
		if stage == pulling {
			s.memory.BeforeNextCopy(func() error { s.job.Kill(1); return link.ErrPeerGone })
		}
		receive := s.Irecv(context.Background(), 1, 7, s.buf)
		s.offerDirect(test.flags)
		if stage != pulling {
			var reached inboundStage
			s.endpoint.poller.Do(func() { reached = receive.request.inbound.stage })
			require.Equal(t, stage, reached)
			s.job.Kill(1)
		}
		require.ErrorIs(t, s.outcome(receive), link.ErrPeerGone)
		requests, unmatched := s.endpoint.Pending()
		require.Empty(t, append(requests, unmatched...))
	}
}

func TestContestedGrantIsCopiedIfTheSenderIsSilent(t *testing.T) {
	s := newDirectScene(t, &meshtest.Memory{Words: 1}, oneCopy)
	receive := s.Irecv(context.Background(), 1, 7, s.buf)
	s.offerDirect(0)
	require.True(t, s.expectGrant().Contested)
	s.peer.Expect(wire.KindTaken)
	s.requireReceived(receive)
}

// The sender would refuse a contested Grant, and a receive that is too short cannot copy.
func TestMessageThatWeHaveClaimedIsNotContestedAgain(t *testing.T) {
	s := newDirectScene(t, &meshtest.Memory{Words: 1}, oneCopy)
	s.offerDirect(receiverClaimed) // as a receive leaves it that was cancelled while it copied
	s.Irecv(t.Context(), 1, 7, s.buf)
	require.False(t, s.expectGrant().Contested)
}

// The receive has to save its bytes, and must wait for the link before it can. The rest of its message
// may be handled first.
func TestReceiveCancelledDuringAnotherCopyKeepsItsMessage(t *testing.T) {
	for range 20 {
		s := newDirectScene(t, mapped(), oneCopy)
		ctx, cancel := context.WithCancel(t.Context())
		buf, ended := make([]byte, 6), make(chan error)
		streamed := s.Irecv(ctx, 1, 8, buf)
		s.offer(2, 8, 6)
		s.stream(2, []byte("abc"))
		s.duringCopy(func() {
			cancel()
			waiting := make(chan struct{})
			go func() {
				var err error
				s.endpoint.poller.Do(func() {
					close(waiting)
					_, err = streamed.spend()
				})
				ended <- err
			}()
			<-waiting
			s.endpoint.poller.Do(func() {}) // it has left the monitor
			require.NoError(t, s.peer.Send(wire.Data(2, 0), []byte("def")))
		})
		pulled := s.Irecv(t.Context(), 1, 7, s.buf)
		s.offerDirect(0)
		if err := <-ended; err != nil {
			s.expect(8, "abcdef")
		} else {
			require.Equal(t, "abcdef", string(buf))
		}
		s.requireReceived(pulled)
	}
}

func TestSendThatIsCancelledOrLosesItsPeerSucceedsOnlyIfCommitted(t *testing.T) {
	for _, cause := range []error{context.Canceled, link.ErrPeerGone} {
		for _, flags := range []uint64{0, receiverClaimed, committed} {
			s := newDirectScene(t, mapped(), oneCopy)
			ctx, cancel := context.WithCancel(t.Context())
			send := s.send(ctx)
			s.word.Or(flags)
			if cause == context.Canceled { //nolint:errorlint // as it was listed
				cancel()
			} else {
				s.job.Kill(1)
			}
			if err := s.outcome(send); flags == committed {
				require.NoError(t, err)
			} else {
				require.ErrorIs(t, err, cause)
				require.NotZero(t, s.word.Load()&revoked)
			}
			cancel()
		}
	}
}

func TestSenderWithoutAWordConfirmsOrCancels(t *testing.T) {
	for _, answer := range []wire.Kind{wire.KindConfirm, wire.KindCancel} {
		s := newDirectScene(t, &meshtest.Memory{Preferred: true}, oneCopy)
		ctx, cancel := context.WithCancel(t.Context())
		send := s.send(ctx)
		if answer == wire.KindCancel {
			cancel()
		}
		s.control(wire.Signal(wire.KindPulled, 1))
		require.Len(t, s.sent(answer), 1)
		require.Equal(t, answer == wire.KindConfirm, s.outcome(send) == nil)
		require.Zero(t, s.memory.Exported())
		cancel()
	}
}

func TestSenderCopiesItsHalfUnlessItIsClaimedOrFails(t *testing.T) {
	for name, test := range map[string]struct {
		before  func(*directScene)
		answer  wire.Kind
		answers int
	}{
		"copied":  {func(*directScene) {}, wire.KindCopied, 1},
		"claimed": {func(s *directScene) { s.word.Or(receiverClaimed) }, wire.KindCopied, 0},
		"failed":  {func(s *directScene) { s.failCopy(transport.ErrIndirect) }, wire.KindDeclined, 1},
	} {
		s := newDirectScene(t, mapped(), manyCopies)
		send := s.send(t.Context())
		test.before(s)
		s.share()
		require.Len(t, s.sent(test.answer), test.answers, name)
		want := make([]byte, manyCopies)
		if name == "copied" {
			copy(want[manyCopies/2:], s.message[manyCopies/2:])
		}
		require.True(t, slices.Equal(want, s.buf), name)
		s.requirePending(send)
		s.control(wire.Signal(wire.KindTaken, 1))
		require.NoError(t, s.outcome(send))
	}
}

func TestSenderInterruptedInItsHalfStopsAfterThePiece(t *testing.T) {
	for _, cause := range []error{context.Canceled, link.ErrClosed, link.ErrPeerGone} {
		s := newDirectScene(t, mapped(), manyCopies)
		ctx, cancel := context.WithCancel(t.Context())
		send := s.send(ctx)
		s.duringCopy(map[error]func(){
			context.Canceled: cancel,
			link.ErrClosed:   func() { _ = s.group.Close(false) },
			link.ErrPeerGone: func() { s.job.Kill(1) },
		}[cause])
		s.share()
		require.ErrorIs(t, s.outcome(send), cause)
		require.NotZero(t, s.word.Load()&revoked)
		require.Zero(t, s.buf[manyCopies-1])
		cancel()
	}
}

func TestSenderStreamsAContestedGrantOnlyIfItClaimsIt(t *testing.T) {
	for _, flags := range []uint64{0, receiverClaimed} {
		s := newDirectScene(t, &meshtest.Memory{Words: 1}, oneCopy)
		s.send(t.Context())
		s.word.Or(flags)
		s.control(wire.Grant{ID: 1, To: oneCopy, Contested: true}.Encode())
		require.Equal(t, flags == 0, len(s.sent(wire.KindData)) > 0)
	}
}

func TestInvitationOfAnotherSizeCutsThePeerOff(t *testing.T) {
	s := newDirectScene(t, mapped(), oneCopy)
	send := s.send(t.Context())
	s.buf = make([]byte, 2*oneCopy)
	s.share()
	require.ErrorIs(t, s.outcome(send), wire.ErrViolation)
}
