package p2p

import (
	"context"
	"slices"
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
	*TagSpace
	job  meshtest.Job
	peer meshtest.Script
	t    *testing.T
}

func newScene(t *testing.T) scene { return newUnconnectedScene(t, meshtest.NewJob(2)).connected() }

// silentOwner is an Owner that makes no collective calls.
type silentOwner struct{}

func (silentOwner) Hear(wire.Notice)    {}
func (silentOwner) CallName(int) string { return "a call" }
func (silentOwner) String() string      { return "a group" }

func newGroup(t *testing.T, e *Endpoint) (g *Membership) {
	var err error
	e.poller.Do(func() { g, err = e.NewMembership(silentOwner{}, 0) })
	require.NoError(t, err)
	return g
}

func openGroup(g *Membership, members []Member) { g.endpoint.poller.Do(func() { g.Open(0, members) }) }

func newUnconnectedScene(t *testing.T, j meshtest.Job) scene {
	set, err := params.Load(params.Isolated(), params.With("comm_eager_limit", "4k"))
	require.NoError(t, err)
	mesh := j.Mesh(0)
	e := New(set, mesh, heap.New(nil))
	for rank := range j {
		mesh.Links[rank].SetHandlers(e.Handler(rank), meshtest.Ignore)
	}
	g := newGroup(t, e)
	openGroup(g, []Member{{0, 1}, {1, 1}})
	t.Cleanup(func() {
		j.Kill(1)
		_ = e.Close() // a test may leave sends
		require.NoError(t, mesh.Close(context.Background(), ""))
	})
	return scene{TagSpace: g.TagSpace(Messages), job: j, t: t}
}

func (s scene) connected() scene {
	s.endpoint.poller.Do(func() { s.group.bind(1).link.Expect() })
	s.answer()
	return s
}

// drain has rank 0 do all that it can without the peer.
func (s scene) drain() { s.endpoint.poller.Do(s.endpoint.peers[1].link.Drain) }

// outcome returns the error of a request that must have finished by now.
func (s scene) outcome(h Request) error {
	s.t.Helper()
	s.drain()
	_, done, err := h.Test()
	require.True(s.t, done, "the request is still pending")
	return err
}

func (s scene) requirePending(h Request) {
	s.t.Helper()
	s.drain()
	_, done, _ := h.Test()
	require.False(s.t, done, "the request has finished")
}

// cancellable starts a receive, and returns a function that cancels it and requires that to work.
func (s scene) cancellable(tag int, buf []byte) (cancel func()) {
	ctx, stop := context.WithCancel(s.t.Context())
	receive := s.Irecv(ctx, 1, tag, buf)
	return func() {
		stop()
		_, err := receive.Wait()
		require.ErrorIs(s.t, err, context.Canceled)
	}
}

func (s scene) envelope(tag int) wire.Envelope {
	return wire.Envelope{TagSpace: uint32(s.index), Tag: int32(tag)}
}

// offer has the peer offer a long message that can only be streamed.
func (s scene) offer(id uint64, tag, size int) {
	s.control(wire.Offer{Envelope: s.envelope(tag), ID: id, Size: size}.Encode())
}

func (s scene) expectGrant() wire.Grant {
	grant, err := wire.ParseGrant(s.peer.Expect(wire.KindGrant))
	require.NoError(s.t, err)
	return grant
}

func (s scene) expectOffer() wire.Offer {
	offer, err := wire.ParseOffer(s.peer.Expect(wire.KindOffer))
	require.NoError(s.t, err)
	return offer
}

// stream has the peer send bytes of an offer.
func (s scene) stream(id uint64, bytes []byte) {
	for piece := range slices.Chunk(bytes, 512) {
		s.arrive(wire.Data(id, 0), string(piece))
	}
}

// sent returns the headers of the frames of a kind that rank 0 sends from now until it has no more.
func (s scene) sent(kind wire.Kind) (headers []transport.Header) {
	for {
		s.drain()
		h, _, ok, err := s.peer.Poll()
		require.NoError(s.t, err)
		if !ok {
			return headers
		}
		s.peer.Release()
		if wire.KindOf(h) == kind {
			headers = append(headers, h)
		}
	}
}

// pattern returns bytes that differ from their neighbours and from 0.
func pattern(size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = byte(i%251 + 1)
	}
	return b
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
	s.drain()
}

func (s scene) control(f wire.Frame) { s.arrive(f.Header, string(f.AppendPayload(nil))) }

func (s scene) eager(tag int, text string) {
	s.arrive(wire.EagerHeader(s.envelope(tag), len(text), 0), text)
}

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
	s.arrive(wire.EagerHeader(s.envelope(7), 6, 0), "abc")
	cancel()
	_, err := receive.Wait()
	require.ErrorIs(t, err, context.Canceled)
	clear(buf)
	s.arrive(wire.Data(0, 0), "def")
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
	s.arrive(wire.Data(1, 0), "abcdef"[:grant.To])
	s.job.Kill(1)
	s.expect(7, "abcdef")
}

func TestCancelledSendGivesItsReceiveBack(t *testing.T) {
	s := newScene(t)
	first, second := make([]byte, 9), make([]byte, 9)
	receives := []Request{s.Irecv(t.Context(), 1, 7, first), s.Irecv(t.Context(), 1, 7, second)}
	s.control(wire.Offer{Envelope: wire.Envelope{Tag: 7}, ID: 1, Size: 9}.Encode())
	s.peer.Expect(wire.KindGrant)
	s.arrive(wire.Data(1, 0), "xx")
	s.control(wire.Signal(wire.KindCancel, 1))
	s.eager(7, "one")
	s.eager(7, "two")
	require.NoError(t, WaitAll(receives))
	require.Equal(t, "onetwo", string(first[:3])+string(second[:3]))
}

func TestPeerThatOverdrawsItsCreditIsCutOff(t *testing.T) {
	s := newScene(t)
	for range meshtest.Credit/cost(0) + 1 {
		s.eager(1, "")
	}
	_, err := s.Recv(t.Context(), 1, 2, nil)
	require.ErrorIs(t, err, link.ErrPeerGone)
	require.ErrorIs(t, err, wire.ErrViolation)
}

func TestFailedDialSparesAReceiveThatFollowsTheFailure(t *testing.T) {
	for _, source := range slices.Repeat([]int{1, Any}, 10) {
		s := newUnconnectedScene(t, meshtest.NewJob(2))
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
	s := newUnconnectedScene(t, meshtest.NewJob(2))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	receives := []Request{s.Irecv(ctx, Any, 1, nil), s.Irecv(ctx, Any, 2, nil)}
	s.job.Misanswer(t, 1)
	for _, receive := range receives {
		_, err := receive.Wait()
		require.ErrorContains(t, err, "cannot connect")
	}
}

// FuzzFrames has the peer send anything, while sends and receives of each kind are pending.
// Each of those must end when the peer has gone.
func FuzzFrames(f *testing.F) {
	for kind := wire.KindEager; kind <= wire.KindNotice; kind++ {
		f.Add([]byte{byte(kind), 1, 1, 16, byte(wire.KindOffer), 1, 2, 16, byte(wire.KindData), 0, 2, 1})
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		s := newUnconnectedScene(t, meshtest.NewDirectJob(2, mapped())).connected()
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
			s.drain()
		}
		require.NoError(t, s.peer.Close())
		for _, request := range pending {
			_, _ = request.Wait()
		}
		_, err := s.Recv(t.Context(), 1, 99, nil)
		require.ErrorIs(t, err, link.ErrPeerGone)
	})
}

func TestABindUnderAFalseRankCutsThePeerOff(t *testing.T) {
	for _, open := range []bool{true, false} {
		s := newScene(t)
		g := newGroup(t, s.endpoint)
		members := []Member{{0, g.Serial()}, {1, 2}}
		if open {
			openGroup(g, members)
		}
		s.control(wire.Bind{ID: 1, Group: g.Serial(), SenderGroup: 2, SenderRank: 0}.Encode())
		if !open {
			s.arrive(wire.EagerHeader(wire.Envelope{TagSpace: wire.TagSpaces}, 1, 0), "x")
			openGroup(g, members)
		}
		_, err := g.TagSpace(Messages).Recv(t.Context(), Any, Any, nil)
		require.ErrorIs(t, err, wire.ErrViolation)
	}
}

func TestARepeatedBindTakesNoMoreMemory(t *testing.T) {
	s := newScene(t)
	for range 3 {
		s.control(wire.Bind{Group: 1, SenderGroup: 1, SenderRank: 1}.Encode())
	}
	s.endpoint.poller.Do(func() { require.Len(t, s.Membership().subscribers, 1) })
}

func TestEachRequestIsSpentOnce(t *testing.T) {
	s := newScene(t)
	var receives []Request
	for tag := range 2 * maxSpares {
		receives = append(receives, s.Irecv(t.Context(), 0, tag, nil))
		require.NoError(t, s.Send(t.Context(), 0, tag, nil))
		status, err := receives[tag].Wait()
		require.NoError(t, err)
		require.Equal(t, tag, status.Tag)
	}
	for _, receive := range receives {
		_, err := receive.Wait()
		require.ErrorIs(t, err, errSpent)
	}
}
