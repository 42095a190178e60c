package p2p

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gomca/gomca/framework/internal/heap"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/meshtest"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A scene is rank 0 of two, whose peer is a script.
type scene struct {
	*Context
	job  meshtest.Job
	peer meshtest.Script
	t    *testing.T
}

func newScene(t *testing.T) scene {
	s := newUnconnectedScene(t)
	s.group.reach(1)
	s.answer()
	return s
}

func newUnconnectedScene(t *testing.T) scene {
	set, err := params.Load(params.Isolated(), params.With("comm_credit", "16k"))
	require.NoError(t, err)
	j := meshtest.NewJob(2)
	mesh := j.Mesh(0)
	e := New(set, mesh, heap.New(nil))
	for rank := range j {
		mesh.Link(rank).SetHandlers(e.Handler(rank), meshtest.Ignore)
	}
	g, err := e.NewGroup(nil)
	require.NoError(t, err)
	g.Open(0, []Member{{0, 1}, {1, 1}})
	t.Cleanup(func() {
		j.Kill(1)
		_ = e.Close() // a test may leave sends
		require.NoError(t, mesh.Close(context.Background(), ""))
	})
	return scene{Context: g.Context(Messages), job: j, t: t}
}

// answer has the peer take a dial.
func (s *scene) answer() {
	s.peer = s.job.Answer(s.t, 1)
	s.peer.Post(wire.Bind{Group: 1, SenderGroup: 1, SenderRank: 1}.Encode())
	s.peer.Expect(wire.KindBind)
}

// arrive has the peer send a frame, and handles it.
func (s scene) arrive(h transport.Header, payload string) {
	require.NoError(s.t, s.peer.Send(h, []byte(payload)))
	s.members[1].peer.link.Drain()
}

func (s scene) control(f wire.Frame) { s.arrive(f.Header, string(f.AppendPayload(nil))) }

func (s scene) eager(tag int, text string) { s.arrive(wire.EagerHeader(0, tag, len(text), 0), text) }

func (s scene) expect(tag int, want string) {
	got, _, err := s.RecvNew(s.t.Context(), 1, tag)
	require.NoError(s.t, err)
	require.Equal(s.t, want, string(got))
}

func TestCancelledReceiveGivesBackWhatHasArrived(t *testing.T) {
	s := newScene(t)
	ctx, cancel := context.WithCancel(t.Context())
	buf := make([]byte, 6)
	receive := s.Irecv(ctx, 1, 7, buf)
	s.arrive(wire.EagerHeader(0, 7, 6, 0), "abc")
	cancel()
	_, err := receive.Wait()
	require.ErrorIs(t, err, context.Canceled)
	clear(buf)
	s.arrive(wire.Data(0), "def")
	s.eager(7, "later")
	s.expect(7, "abcdef")
	s.expect(7, "later")
	require.Equal(t, make([]byte, 6), buf)
}

// The sender may succeed and die as soon as it has sent what it was granted.
func TestCancelledShortReceiveLeavesAWholeMessage(t *testing.T) {
	s := newScene(t)
	ctx, cancel := context.WithCancel(t.Context())
	receive := s.Irecv(ctx, 1, 7, make([]byte, 3))
	s.control(wire.Offer{Envelope: wire.Envelope{Tag: 7}, ID: 1, Size: 6}.Encode())
	grant, err := wire.ParseGrant(s.peer.Expect(wire.KindGrant))
	require.NoError(t, err)
	cancel()
	_, err = receive.Wait()
	require.ErrorIs(t, err, context.Canceled)
	s.arrive(wire.Data(1), "abcdef"[:grant.To])
	s.job.Kill(1)
	s.expect(7, "abcdef")
}

func TestReceiveThatTakesOnlyAPartKeepsItsMessage(t *testing.T) {
	cancellable, cancel := context.WithCancel(t.Context())
	for size, ctx := range map[int]context.Context{6: context.Background(), maxSpill + 1: cancellable} {
		s, buf := newScene(t), make([]byte, 3)
		receive := s.Irecv(ctx, 1, 7, buf)
		s.control(wire.Offer{Envelope: wire.Envelope{Tag: 7}, ID: 1, Size: size}.Encode())
		grant, err := wire.ParseGrant(s.peer.Expect(wire.KindGrant))
		require.NoError(t, err)
		require.Equal(t, 3, grant.To)
		if ctx == cancellable {
			cancel()
			receive.request.cancel(ctx.Err())
		}
		s.arrive(wire.Data(1), "abc")
		status, err := receive.Wait()
		require.ErrorIs(t, err, ErrTruncated)
		require.Equal(t, size, status.Size)
		require.Equal(t, "abc", string(buf))
	}
	cancel()
}

func TestCancelledSendGivesItsReceiveBack(t *testing.T) {
	s := newScene(t)
	first, second := make([]byte, 9), make([]byte, 9)
	receives := []Request{s.Irecv(t.Context(), 1, 7, first), s.Irecv(t.Context(), 1, 7, second)}
	s.control(wire.Offer{Envelope: wire.Envelope{Tag: 7}, ID: 1, Size: 9}.Encode())
	s.peer.Expect(wire.KindGrant)
	s.arrive(wire.Data(1), "xx")
	s.control(wire.Signal{Kind: wire.KindCancel, Number: 1}.Encode())
	s.eager(7, "one")
	s.eager(7, "two")
	require.NoError(t, WaitAll(receives))
	require.Equal(t, "onetwo", string(first[:3])+string(second[:3]))
}

func TestEarlyMessageIsHiddenFromAnyTagUntilItsTurn(t *testing.T) {
	s := newScene(t)
	s.arrive(wire.Early{Envelope: wire.Envelope{Tag: 2}, Place: 2}.Header(), "second")
	_, found, err := s.Iprobe(1, Any)
	require.NoError(t, err)
	require.False(t, found)
	s.eager(1, "first")
	s.control(wire.Turn{Place: 3}.Encode())
	s.expect(Any, "first")
	s.expect(Any, "second")
}

func TestSenderWithoutCreditListsItsTagsAndAnswersAWant(t *testing.T) {
	s := newScene(t)
	for range meshtest.Credit / messageCost {
		s.Isend(t.Context(), 1, 1, nil)
		s.peer.Expect(wire.KindEager)
	}
	s.Isend(t.Context(), 1, 1, nil)
	wanted := s.Isend(t.Context(), 1, 2, []byte("wanted"))
	for listed := (wire.Held{}); len(listed) < 3; {
		_, payload := s.peer.Expect(wire.KindHeld)
		listed, _ = wire.ParseHeld(listed, payload)
	}
	s.control(wire.Want{Group: 1, Envelope: wire.Envelope{Tag: 2}}.Encode())
	_, payload := s.peer.Expect(wire.KindEarly)
	require.Equal(t, "wanted", string(payload))
	_, err := wanted.Wait()
	require.NoError(t, err)
}

func TestPeerThatOverdrawsItsCreditIsCutOff(t *testing.T) {
	s := newScene(t)
	for range meshtest.Credit/messageCost + 1 {
		s.eager(1, "")
	}
	_, err := s.Recv(t.Context(), 1, 2, nil)
	require.ErrorIs(t, err, link.ErrPeerGone)
	require.ErrorIs(t, err, wire.ErrViolation)
}

func TestFailedDialSparesAReceiveThatFollowsTheFailure(t *testing.T) {
	for _, source := range slices.Repeat([]int{1, Any}, 10) {
		s := newUnconnectedScene(t)
		sends := make([]Request, 2000) // so that the first fails well before the last
		for i := range sends {
			sends[i] = s.Isend(t.Context(), 1, 1, nil)
		}
		s.job.Misanswer(t, 1)
		_, err := sends[0].Wait()
		require.ErrorContains(t, err, "cannot connect")

		buf := make([]byte, 5)
		receive := s.Irecv(t.Context(), source, 7, buf)
		s.answer()
		s.eager(7, "again")
		_, err = receive.Wait()
		require.NoError(t, err)
		require.Equal(t, "again", string(buf))
	}
}

func TestFailedDialFailsEveryReceiveFromAnySource(t *testing.T) {
	s := newUnconnectedScene(t)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	receives := []Request{s.Irecv(ctx, Any, 1, nil), s.Irecv(ctx, Any, 2, nil)}
	s.job.Misanswer(t, 1)
	for _, receive := range receives {
		_, err := receive.Wait()
		require.ErrorContains(t, err, "cannot connect")
	}
}

func TestEachRequestIsSpentOnce(t *testing.T) {
	s := newScene(t)
	var sends []Request
	for i := range 3 * maxSpareRequests {
		sends = append(sends, s.Isend(t.Context(), 0, i, nil))
		_, err := s.Recv(t.Context(), 0, i, nil)
		require.NoError(t, err)
	}
	for i, send := range sends {
		status, err := send.Wait()
		require.NoError(t, err)
		require.Equal(t, i, status.Tag)
		_, err = send.Wait()
		require.ErrorIs(t, err, errSpent)
	}
}

// FuzzFrames has the peer send anything, while sends and receives of each kind are pending.
// Each of those must end when the peer has gone.
func FuzzFrames(f *testing.F) {
	for kind := wire.KindEager; kind <= wire.KindNotice; kind++ {
		f.Add([]byte{byte(kind), 1, 1, 16, byte(wire.KindOffer), 1, 2, 16, byte(wire.KindData), 0, 2, 1})
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		s := newScene(t)
		pending := []Request{
			s.Isend(t.Context(), 1, 1, make([]byte, 8<<10)), s.Irecv(t.Context(), 1, 1, make([]byte, 4)),
			s.Irecv(t.Context(), 1, Any, make([]byte, 64)),
		}
		// Small numbers reach the most states.
		for ; len(script) >= 4; script = script[4:] {
			payload := make([]byte, script[3]%64)
			for i := 0; i < len(payload); i += 8 {
				payload[i] = script[(i/8+4)%len(script)] % 8
			}
			if s.peer.Send(transport.Header{A: uint64(script[1]%4)<<32 | uint64(script[0]%32), B: uint64(script[2] % 8)}, payload) != nil {
				break
			}
			s.members[1].peer.link.Drain()
		}
		require.NoError(t, s.peer.Close())
		for _, request := range pending {
			_, _ = request.Wait()
		}
		_, err := s.Recv(t.Context(), 1, 99, nil)
		require.ErrorIs(t, err, link.ErrPeerGone)
	})
}

// A short send and a longer one take their credit on different paths.
func TestConcurrentSendsDoNotSpendTheSameCredit(t *testing.T) {
	s := newScene(t)
	p, long := s.members[1].peer, make([]byte, 3000)
	for range 2000 {
		p.link.LockSend()
		p.credit = messageCost + len(long)
		p.link.UnlockSend()
		ctx, cancel := context.WithCancel(t.Context())
		var ready atomic.Int32
		var sends [2]Request
		var senders sync.WaitGroup
		for i, buf := range [][]byte{long, nil} {
			senders.Go(func() {
				for ready.Add(1); ready.Load() < 2; {
					runtime.Gosched()
				}
				sends[i] = s.Isend(ctx, 1, 0, buf)
			})
		}
		senders.Wait()
		p.link.LockSend()
		left := p.credit
		p.link.UnlockSend()
		require.GreaterOrEqual(t, left, 0)
		cancel()
		_ = WaitAll(sends[:]) // one was held, and so is cancelled
		for _, _, ok, _ := s.peer.Poll(); ok; _, _, ok, _ = s.peer.Poll() {
			s.peer.Release()
		}
	}
}

func TestABindUnderAFalseRankCutsThePeerOff(t *testing.T) {
	for _, open := range []bool{true, false} {
		s := newScene(t)
		g, err := s.endpoint.NewGroup(nil)
		require.NoError(t, err)
		members := []Member{{0, g.Serial()}, {1, 2}}
		if open {
			g.Open(0, members)
		}
		s.control(wire.Bind{ID: 1, Group: g.Serial(), SenderGroup: 2, SenderRank: 0}.Encode())
		if !open {
			s.arrive(wire.EagerHeader(wire.GroupContexts, 0, 1, 0), "x")
			g.Open(0, members)
		}
		_, err = g.Context(Messages).Recv(t.Context(), Any, Any, nil)
		require.ErrorIs(t, err, wire.ErrViolation)
	}
}
