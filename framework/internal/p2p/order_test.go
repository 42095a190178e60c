package p2p

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/wire"
)

// A modelSend is a message of the scripted peer. It has two bytes, which are both its id.
type modelSend struct {
	id          uint64
	tag         int
	synchronous bool
	due         int  // bytes that have been granted and not sent
	asked       bool // to confirm
	ended       bool
	cancelled   bool
}

type modelReceive struct {
	Request
	tag    int
	buf    []byte
	cancel context.CancelFunc
	ended  bool
}

// A model makes random calls at both ends of a link.
type model struct {
	scene
	random   *rand.Rand
	sends    []*modelSend
	receives []*modelReceive
}

func (m *model) startSend() {
	send := &modelSend{id: uint64(len(m.sends) + 1), tag: m.random.IntN(3)}
	m.sends = append(m.sends, send)
	kind := wire.Long
	switch m.random.IntN(3) {
	case 0:
		send.ended = true
		m.eager(send.tag, string([]byte{byte(send.id), byte(send.id)}))
		return
	case 1:
		send.synchronous, kind = true, wire.Synchronous
	}
	m.control(wire.Offer{Envelope: m.envelope(send.tag), ID: send.id, Size: 2, Kind: kind}.Encode())
}

func (m *model) startReceive() {
	r := &modelReceive{tag: m.random.IntN(4) - 1, buf: make([]byte, 2)}
	ctx := context.Background()
	if m.random.IntN(3) > 0 {
		ctx, r.cancel = context.WithCancel(m.t.Context())
	}
	r.Request = m.Irecv(ctx, []int{1, Any}[m.random.IntN(2)], r.tag, r.buf)
	m.receives = append(m.receives, r)
}

// listen has the peer read what rank 0 has asked of it.
func (m *model) listen() {
	for m.drain(); ; m.drain() {
		h, _, ok, err := m.peer.Poll()
		require.NoError(m.t, err)
		if !ok {
			return
		}
		m.peer.Release()
		if kind := wire.KindOf(h); kind == wire.KindGrant {
			m.sends[wire.ParseSignal(h)-1].due = 2
		} else if kind == wire.KindPulled {
			m.sends[wire.ParseSignal(h)-1].asked = true
		}
	}
}

// advance sends the next frame of a send, and reports whether it had one.
func (m *model) advance(send *modelSend) bool {
	m.listen()
	switch {
	case send.ended:
		return false
	case send.asked:
		send.ended = true
		m.control(wire.Signal(wire.KindConfirm, send.id))
	case send.due > 0:
		send.due--
		send.ended = send.due == 0 && !send.synchronous
		m.stream(send.id, []byte{byte(send.id)})
	default:
		return false
	}
	return true
}

func (m *model) cancelSend(send *modelSend) {
	if !send.ended {
		send.ended, send.cancelled = true, true
		m.control(wire.Signal(wire.KindCancel, send.id))
	}
}

// cancelReceive does what Wait would, but does not wait if it is too late to cancel.
func (m *model) cancelReceive(r *modelReceive) {
	if r.cancel != nil && !r.ended {
		r.ended = true
		r.cancel()
		m.endpoint.poller.Do(func() { r.request.cancel(context.Canceled) })
	}
}

// finish moves everything that can move.
func (m *model) finish() {
	for moved := true; moved; {
		moved = false
		for _, send := range m.sends {
			moved = m.advance(send) || moved
		}
	}
}

// check compares each receive with what it would have got if the cancelled calls had never been made.
func (m *model) check(seed uint64) {
	left := slices.DeleteFunc(slices.Clone(m.sends), func(send *modelSend) bool { return send.cancelled })
	want, got := map[int][]byte{}, map[int][]byte{}
	for i, r := range m.receives {
		var done bool
		m.endpoint.poller.Do(func() { done = r.request.done.Done() })
		if done {
			if _, err := r.Wait(); err != nil {
				require.ErrorIs(m.t, err, context.Canceled)
				continue
			}
			got[i] = r.buf
		}
		if at := slices.IndexFunc(left, func(send *modelSend) bool { return r.tag == Any || r.tag == send.tag }); at >= 0 {
			want[i] = []byte{byte(left[at].id), byte(left[at].id)}
			left = slices.Delete(left, at, at+1)
		}
	}
	require.True(m.t, maps.EqualFunc(want, got, slices.Equal), "seed %d: want %v, got %v", seed, want, got)
}

func TestRandomCancellingReordersNothing(t *testing.T) {
	for seed := range uint64(300) {
		t.Run("", func(t *testing.T) {
			m := &model{scene: newScene(t), random: rand.New(rand.NewPCG(seed, 0))}
			m.startSend()
			m.startReceive()
			for range 100 {
				switch m.random.IntN(10) {
				case 0, 1:
					m.startSend()
				case 2, 3:
					m.startReceive()
				case 4:
					m.cancelSend(m.sends[m.random.IntN(len(m.sends))])
				case 5:
					m.cancelReceive(m.receives[m.random.IntN(len(m.receives))])
				default:
					m.advance(m.sends[m.random.IntN(len(m.sends))])
				}
			}
			m.finish()
			m.check(seed)
		})
	}
}
