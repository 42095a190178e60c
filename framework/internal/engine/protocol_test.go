package engine

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
)

const plenty = math.MaxInt

// A situation brings a request to one stage. After it is cancelled, the peer
// must be told with the given frames.
type situation struct {
	name      string
	abilities int
	size      int
	reach     func(*script)
	stage     stage
	tells     []kind
}

var sendSituations = []situation{
	{"queued", framesOnly, 10, func(*script) {}, queued, nil},
	{"streaming", framesOnly, testEager, func(s *script) { s.allow(1); s.wrote(frameStart) }, streaming, []kind{frameAbort}},
	{"offer queued", withLatches, 5000, func(*script) {}, queued, nil},
	{"offered", withLatches, 5000, func(s *script) { s.allow(1); s.wrote(frameOffer) }, offered, []kind{frameCancel}},
	{"granted", framesOnly, 5000, func(s *script) {
		s.allow(1)
		s.feed(frameGrant, 5000, 1, nil)
		s.wrote(frameOffer)
	}, granted, []kind{frameCancel}},
	{"resumed", framesOnly, 5000, func(s *script) {
		s.allow(3)
		s.feed(frameGrant, 5000, 1, nil)
		s.wrote(frameOffer, frameResume, frameMore)
	}, streaming, []kind{frameAbort}},
	// Success here would be a lie if the process exited before there was room.
	{"committing", withDirect, 5000, func(s *script) {
		s.allow(1)
		s.feed(framePulled, 0, 1, nil)
		s.wrote(frameOffer)
	}, committing, []kind{frameCancel}},
}

var receiveSituations = []situation{
	{"posted", framesOnly, 5000, func(*script) {}, posted, nil},
	{"filling", framesOnly, 5000, func(s *script) { s.feed(frameStart, 0, 600, text(100)) }, filling, nil},
	{"accepted", framesOnly, 5000, func(s *script) { s.offer(5000); s.wrote(frameGrant) }, accepted, []kind{frameRefuse}},
	{"resumed", framesOnly, 5000, func(s *script) {
		s.offer(5000)
		s.feed(frameResume, 5000, 1, text(100))
		s.wrote(frameGrant)
	}, filling, []kind{frameRefuse}},
	{"pulled", withDirect, 5000, func(s *script) { s.offer(5000); s.wrote(framePulled) }, accepted, []kind{frameRefuse}},
}

func (c situation) start(t *testing.T) (s *script, h Request, cancel func()) {
	s = newScript(t, c.abilities)
	ctx, cancel := s.context()
	if c.stage < posted {
		s.allow(0)
		h = s.Isend(ctx, 1, 0, text(c.size))
	} else {
		h = s.Irecv(ctx, 1, 0, make([]byte, c.size))
	}
	c.reach(s)
	s.mu.Lock()
	defer s.mu.Unlock()
	require.Equal(t, c.stage, h.request.stage)
	return s, h, cancel
}

func TestEveryStageCanEnd(t *testing.T) {
	for side, situations := range map[string][]situation{"send": sendSituations, "receive": receiveSituations} {
		for _, c := range situations {
			t.Run(side+"/"+c.name+"/cancel", func(t *testing.T) {
				s, h, cancel := c.start(t)
				cancel()
				if status := s.ends(h, context.Canceled); side == "receive" {
					require.Equal(t, c.stage != posted, status.Source == 1)
				}
				s.allow(plenty)
				s.wrote(c.tells...)
				require.NoError(t, s.Send(context.Background(), 1, 0, nil))
				s.wrote(frameEager)
			})
			t.Run(side+"/"+c.name+"/death", func(t *testing.T) {
				s, h, _ := c.start(t)
				s.kill()
				if status := s.ends(h, ErrPeerGone); side == "receive" {
					require.Equal(t, 1, status.Source)
				}
			})
			t.Run(side+"/"+c.name+"/close", func(t *testing.T) {
				s, h, _ := c.start(t)
				require.NoError(t, s.Close())
				s.ends(h, ErrClosed)
			})
		}
	}
}

func TestPiecesOfACancelledReceiveGoNowhere(t *testing.T) {
	s := newScript(t, framesOnly)
	ctx, cancel := s.context()
	buf := make([]byte, 600)
	h := s.Irecv(ctx, 1, 0, buf)
	s.feed(frameStart, 0, 600, text(300))
	cancel()
	s.ends(h, context.Canceled)
	clear(buf)
	s.feed(frameMore, 0, 0, text(300))
	require.Equal(t, make([]byte, 600), buf)
	s.feed(frameEager, 0, 0, text(3))
	require.Equal(t, Status{1, 0, 3}, s.ends(s.Irecv(context.Background(), 1, 0, buf), nil))
}

func TestReceiveJoinsAMessageThatIsHalfThere(t *testing.T) {
	s := newScript(t, framesOnly)
	s.feed(frameStart, 0, 600, text(600)[:300])
	buf := make([]byte, 600)
	h := s.Irecv(context.Background(), 1, 0, buf)
	s.feed(frameMore, 0, 0, text(600)[300:])
	s.ends(h, nil)
	require.Equal(t, text(600), buf)
}

func TestCommittedSendIgnoresCancelAndDeath(t *testing.T) {
	for _, death := range []bool{false, true} {
		s := newScript(t, withLatches)
		ctx, cancel := s.context()
		h := s.Isend(ctx, 1, 0, text(5000))
		s.wrote(frameOffer)
		s.conn.ours[0].Or(latchPulling | latchCommitted)
		if cancel(); death {
			s.kill()
		}
		s.ends(h, nil)
		s.wrote()
	}
}

func TestRevokedOfferIsNeverReceived(t *testing.T) {
	s := newScript(t, withLatches)
	s.offer(5000)
	s.conn.theirs[0].Or(latchRevoked)
	h := s.Irecv(context.Background(), 1, 0, make([]byte, 5000))
	s.wrote()
	s.feed(frameCancel, 0, 1, nil)
	require.Equal(t, 1, s.ends(h, ErrAborted).Source)
}

func TestOnlyAReceiveThatCannotBeCancelledIsWrittenByItsSender(t *testing.T) {
	for _, shared := range []bool{false, true} {
		s := newScript(t, withLatches)
		ctx, _ := s.context()
		want := []kind{frameTaken}
		if shared {
			ctx, want = context.Background(), []kind{frameShare, frameTaken}
		}
		buf := make([]byte, 5000)
		h := s.Irecv(ctx, 1, 0, buf)
		s.offer(5000)
		s.ends(h, nil)
		s.wrote(want...)
		require.Equal(t, text(5000), buf)
	}
}

func TestRefusedCopyFallsBackOnFrames(t *testing.T) {
	s := newScript(t, withLatches)
	s.mu.Lock()
	s.conn.refusal = transport.ErrIndirect
	s.mu.Unlock()
	buf := make([]byte, 400)
	h := s.Irecv(context.Background(), 1, 0, buf)
	s.offer(400)
	s.wrote(frameGrant)
	require.Zero(t, s.conn.theirs[0].Load()&latchPulling)
	s.feed(frameResume, 400, 1, text(400))
	s.ends(h, nil)
	require.Equal(t, text(400), buf)
}

func TestHeldMessageIsPickedAndKeepsItsPlaceIfRefused(t *testing.T) {
	s := newScript(t, framesOnly)
	ctx, _ := s.context()
	for range testWindow / (messageCost + testChunk) {
		s.ends(s.Isend(ctx, 1, 0, text(testChunk)), nil)
		s.wrote(frameEager)
	}
	first, second := s.Isend(ctx, 1, 0, text(testChunk)), s.Isend(ctx, 1, 1, text(1))
	s.wrote(frameHolding)
	s.feed(frameWant, 1, 0, nil)
	s.wrote(framePick)
	s.feed(framePicked, 0, 1, nil)
	s.wrote()
	s.feed(frameCredit, 0, testWindow/2, nil)
	s.wrote(frameHolding, frameEager, frameEager)
	s.ends(first, nil)
	s.ends(second, nil)
}

func TestViolationsCostTheConnection(t *testing.T) {
	size := body(nil).word(100)[:8:8]
	for name, misbehave := range map[string]func(*script){
		"unknown kind":      func(s *script) { s.feed(200, 0, 0, nil) },
		"second hello":      func(s *script) { s.feed(frameHello, 1, helloMagic, nil) },
		"bad tag":           func(s *script) { s.feed(frameEager, MaxTag+1, 0, nil) },
		"huge message":      func(s *script) { s.feed(frameStart, 1, 1<<60, nil) },
		"beyond the credit": func(s *script) { s.feed(frameStart, 1, testWindow, nil) },
		"stray piece":       func(s *script) { s.feed(frameMore, 0, 0, text(1)) },
		"huge credit":       func(s *script) { s.feed(frameCredit, 0, 1<<63, nil) },
		"short offer":       func(s *script) { s.feed(frameOffer, 0, 1, nil) },
		"no such latch":     func(s *script) { s.feed(frameOffer, 0, 1, body(nil).region(mapped(100)).flagged(9, false)) },
		"empty region":      func(s *script) { s.feed(frameOffer, 0, 1, body(nil).region(mapped(0)).flagged(0, false)) },
		"half a region":     func(s *script) { s.feed(frameOffer, 0, 1, size.word(0)) },
		"repeated id":       func(s *script) { s.feed(frameOffer, 1, 1, size); s.feed(frameOffer, 1, 1, size) },
		"answer to no pick": func(s *script) { s.feed(framePicked, 1, 1, nil) },
		"bad quit":          func(s *script) { s.feed(frameQuit, internalTag, 7, size) },
	} {
		t.Run(name, func(t *testing.T) {
			for abilities := range 3 {
				s := newScript(t, abilities)
				ctx, _ := s.context()
				h := s.Irecv(ctx, 1, 0, make([]byte, 100))
				misbehave(s)
				_, err := h.Wait()
				require.ErrorIs(t, err, ErrPeerGone)
				require.ErrorContains(t, err, "broke the protocol")
			}
		})
	}
}

func TestHello(t *testing.T) {
	window := body(nil).word(testWindow)
	rank, got, err := parseHello(header(frameHello, 2, helloMagic), window, 3)
	require.NoError(t, err)
	require.Equal(t, []int{2, testWindow}, []int{rank, got})
	_, _, err = parseHello(header(frameHello, 2, helloMagic+1), window, 3)
	require.ErrorContains(t, err, "another version")
	_, _, err = parseHello(header(frameHello, 3, helloMagic), window, 3)
	require.ErrorContains(t, err, "malformed")
	_, _, err = parseHello(header(frameHello, 2, helloMagic), window[:7], 3)
	require.ErrorContains(t, err, "malformed")
}

// A change here needs a new version in helloMagic.
func TestWireLayout(t *testing.T) {
	require.Equal(t, uint64(0x61636d6f670001), uint64(helloMagic))
	require.Equal(t, transport.Header{A: 0x1234_03, B: 9}, header(frameEager, 0x1234, 9))
	require.Equal(t, []kind{1, 8, 22}, []kind{frameHello, frameOffer, frameQuit})
	region := mapped(5)
	region.Ref = [3]uint64{6, 7, 8}
	encoded := body(nil).region(region)
	require.Equal(t, body(nil).word(0x503).word(6).word(7).word(8), encoded)
	require.Equal(t, byte(3), encoded[0])
	in := reader{rest: encoded}
	require.Equal(t, region, in.region())
}
