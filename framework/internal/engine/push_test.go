package engine

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/transport"
)

// slowToReclaim stands in for the processor until the test's engines have closed.
func slowToReclaim(t *testing.T, slow bool) {
	was := lines.SlowToReclaim
	t.Cleanup(func() { lines.SlowToReclaim = was })
	lines.SlowToReclaim = slow
}

// invited returns a receive whose sender was asked to copy it all, and has
// claimed that or not.
func invited(t *testing.T, claimed bool) (s *script, h Request, buf []byte) {
	s, buf = newScript(t, withLatches), make([]byte, 5000)
	s.awake = true
	if claimed {
		s.conn.theirs[0].Store(1<<8 | latchHelping | latchPulled)
	}
	h = s.Irecv(context.Background(), 1, 0, buf)
	s.offer(len(buf))
	return s, h, buf
}

func TestReceiverLeavesAShortCopyToASenderThatClaimsIt(t *testing.T) {
	slowToReclaim(t, false)
	s, h, buf := invited(t, true)
	s.wrote(frameShare)
	require.Equal(t, make([]byte, len(buf)), buf, "the receiver copied too")
	s.feed(frameDone, 0, 1, nil)
	s.ends(h, nil)
}

func TestReceiverCopiesHalfOfAShortMessageWhereLinesAreSlowToReclaim(t *testing.T) {
	slowToReclaim(t, true)
	s, buf := newScript(t, withLatches), make([]byte, 5000)
	s.awake = true
	s.conn.theirs[0].Store(1<<8 | latchHelping)
	h := s.Irecv(context.Background(), 1, 0, buf)
	s.offer(len(buf))
	s.wrote(frameShare)
	s.feed(frameDone, 0, 1, nil)
	s.ends(h, nil)
	require.Equal(t, append(text(2496), make([]byte, 2504)...), buf)
}

func TestReceiverCopiesWhatItsSenderDoesNot(t *testing.T) {
	slowToReclaim(t, false)
	for _, declined := range []bool{false, true} {
		s, h, buf := invited(t, declined)
		if declined {
			s.settle()
			s.conn.theirs[0].And(^uint64(latchHelping))
			s.feed(frameDecline, 0, 1, nil)
		}
		s.ends(h, nil)
		s.wrote(frameShare, frameTaken)
		require.Equal(t, text(len(buf)), buf)
	}
}

func TestCancellableReceiveHasAnAwakeSenderStream(t *testing.T) {
	s := newScript(t, withLatches)
	s.awake = true
	s.conn.theirs[0].Store(1<<8 | latchPushing)
	ctx, _ := s.context()
	s.Irecv(ctx, 1, 0, make([]byte, 5000))
	s.offer(5000)
	s.wrote(frameGrant)
}

func TestSenderCopiesAllOfAMessageUnlessItWasStolen(t *testing.T) {
	for _, stolen := range []bool{false, true} {
		s := newScript(t, withLatches)
		s.conn.remote = make([]byte, 5000)
		h := s.Isend(context.Background(), 1, 0, text(5000))
		s.wrote(frameOffer)
		if stolen {
			s.conn.ours[0].Or(latchStolen)
		}
		s.feed(frameShare, 5000, 1, body(nil).word(0).region(mapped(5000)))
		if stolen {
			s.wrote()
			require.Equal(t, make([]byte, 5000), s.conn.remote)
			s.feed(frameTaken, 0, 1, nil)
		} else {
			s.wrote(frameDone)
			require.Equal(t, text(5000), s.conn.remote)
		}
		s.ends(h, nil)
	}
}

func TestMessagesCarryCreditBothWays(t *testing.T) {
	s, ctx := newScript(t, framesOnly), context.Background()
	const cost = messageCost + testChunk
	s.feed(frameEager, 0, 0, text(10))
	s.ends(s.Irecv(ctx, 1, 0, make([]byte, 10)), nil)
	var credits []uint64
	for range testWindow / cost {
		s.ends(s.Isend(ctx, 1, 0, text(testChunk)), nil)
	}
	s.conn.change(func() {
		for _, f := range s.conn.out {
			credits = append(credits, f.header.B)
		}
		s.conn.out = nil
	})
	require.Equal(t, []uint64{messageCost + 10, 0, 0, 0, 0}, credits)

	held := s.Isend(ctx, 1, 0, text(transport.MinFrame))
	s.wrote(frameHolding)
	s.feed(frameEager, 0, cost, nil)
	s.wrote(frameHolding, frameEager)
	s.ends(held, nil)
}

func TestPeerThatIsCutOffCanStartNoCopy(t *testing.T) {
	s := newScript(t, withLatches)
	send := s.Isend(context.Background(), 1, 0, text(5000))
	s.wrote(frameOffer)
	receive := s.Irecv(context.Background(), 1, 0, make([]byte, 5000))
	s.conn.theirs[0].Store(1 << 8)
	s.conn.change(func() {
		offer := body(nil).region(mapped(5000)).flagged(1, true)
		s.conn.in = append(s.conn.in, testFrame{header(frameOffer, 0, 1), offer}, testFrame{header(200, 0, 0), nil})
	})
	s.ends(receive, ErrPeerGone)
	s.ends(send, ErrPeerGone)
	require.False(t, latch{&s.conn.theirs[0], 1, 1}.set(latchHelping, latchStolen), "it may write the receive's buffer")
	require.False(t, latch{&s.conn.ours[0], 1, 1}.set(latchPulling, latchRevoked), "it may read the send's")
}

// A receiver that granted, then tried to copy and failed, has sent all three.
func TestInvitationAfterAGrantIsIgnored(t *testing.T) {
	for frames := range 3 {
		s := newScript(t, withLatches)
		h := s.Isend(context.Background(), 1, 0, text(5000))
		s.wrote(frameOffer)
		s.allow(frames)
		s.feed(frameGrant, 5000, 1, nil)
		s.feed(frameShare, 5000, 1, body(nil).word(2496).region(mapped(5000)))
		s.feed(frameGrant, 5000, 1, nil)
		s.allow(100)
		s.ends(h, nil)
	}
}
