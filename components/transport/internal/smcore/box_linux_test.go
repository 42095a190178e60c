package smcore

import (
	"bytes"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

const testBox = 4096

// A pair is a connection whose calls are made under one lock for the whole endpoint.
type pair struct {
	*sync.Mutex
	near, far *Conn
}

func pairs(t *testing.T, n, boxes, threshold int) (*endpoint, []*pair) {
	e := openWith(t, "256", Extension{BoxSize: testBox, BoxBudget: boxes * testBox, BoxThreshold: threshold})
	stopTrims(e.store)
	all := make([]*pair, n)
	lock := new(sync.Mutex)
	for i := range all {
		p := &pair{Mutex: lock}
		p.near, p.far = link(t, e)
		p.near.ShareSender(p.locked, true)
		t.Cleanup(func() { p.locked(func() { _ = p.near.Close() }) })
		all[i] = p
	}
	return e, all
}

// stopTrims keeps the store's timer from taking a box back while a test is slow. It leaves a stopped
// timer in place, which the store takes for a trim that is due.
func stopTrims(s *store) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scheduleTrimLocked()
	s.trimTimer.Stop()
}

func (p *pair) locked(f func()) {
	p.Lock()
	defer p.Unlock()
	f()
}

// pass sends numbered frames, several at a time, and reports whether the sender has a box.
// It returns once any takeover that it started has ended.
func (p *pair) pass(t *testing.T, frames int) (boxed bool) {
	defer func() {
		for deadline := time.Now().Add(20 * time.Second); p.near.takeover.running.Load(); runtime.Gosched() {
			require.True(t, time.Now().Before(deadline), "the takeover does not end")
		}
	}()
	p.Lock()
	defer p.Unlock()
	for sent, received := 0, 0; received < frames; {
		for ; sent < min(frames, received+7); sent++ {
			require.NoError(t, p.near.Send(transport.Header{A: uint64(sent)}, make([]byte, sent%3*100)))
		}
		for ; received < sent; received++ {
			h, payload, ok, err := p.far.Poll()
			require.True(t, ok, err)
			require.Equal(t, []int{received, received % 3 * 100}, []int{int(h.A), len(payload)})
			p.far.Release()
		}
	}
	return p.near.heldBoxSize() > 0
}

func TestOrderHoldsAcrossTheMoveToABox(t *testing.T) {
	for _, threshold := range []int{0, 1, 16, 24} {
		_, p := pairs(t, 1, 1, threshold)
		require.True(t, p[0].pass(t, 100))
	}
}

func TestBoxesFollowTheTraffic(t *testing.T) {
	e, p := pairs(t, 3, 2, 0)
	require.True(t, p[0].pass(t, 5))
	require.True(t, p[1].pass(t, 5))
	for range 20 {
		require.False(t, p[2].pass(t, 3), "both holders are busy")
		p[0].pass(t, 1)
		p[1].pass(t, 1)
	}
	for _, idle := range []int{0, 1, 2, 0} {
		for range 50 {
			p[(idle+1)%3].pass(t, 1)
			p[(idle+2)%3].pass(t, 1)
		}
		require.True(t, p[(idle+1)%3].pass(t, 1))
		require.True(t, p[(idle+2)%3].pass(t, 1))
		require.False(t, p[idle].pass(t, 1))
		require.EqualValues(t, 2*testBox, e.store.boxBytes.Load())
	}
}

func TestIdleAndClosedConnectionsGiveTheirBoxesBack(t *testing.T) {
	e, p := pairs(t, 2, 2, 0)
	require.True(t, p[0].pass(t, 5))
	require.True(t, p[1].pass(t, 5))
	p[0].Lock()
	require.NoError(t, p[0].near.Close())
	p[0].Unlock()
	require.EqualValues(t, testBox, e.store.boxBytes.Load())

	for range 2 {
		e.store.trim()
		stopTrims(e.store)
	}
	require.Zero(t, e.store.boxBytes.Load())
	require.True(t, p[1].pass(t, 50), "it gets a box again")
}

func TestScribbledBoxCostsTheConnection(t *testing.T) {
	_, p := pairs(t, 1, 1, 0)
	require.True(t, p[0].pass(t, 1))
	copy(p[0].near.ours.box, bytes.Repeat([]byte{0x55}, testBox))
	_, _, _, err := p[0].far.Poll()
	require.ErrorIs(t, err, shm.ErrCorrupt)
	require.ErrorIs(t, p[0].far.Send(transport.Header{}, nil), shm.ErrCorrupt)
}
