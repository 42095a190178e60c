package transporttest

import (
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
)

// trimWindow is how long a case lets connections lie idle for a trimmer to ask for its turn.
// A trimmer need never ask, so the case goes on without it.
const trimWindow = 700 * time.Millisecond

// A turn is one lock around every call of every connection, as a rank has.
type turn struct {
	sync.Mutex
	asked alarm // rung when a connection calls asSender
}

func (t *turn) run(f func()) {
	t.Lock()
	defer t.Unlock()
	f()
}

func (t *turn) asSender(f func()) {
	t.asked.wake()
	t.run(f)
}

// A connector makes one more connection between the same two transports.
type connector func() (dialled, accepted *end)

func (f *fixture) byDialling() connector {
	from, to := f.transports()
	return func() (_, _ *end) { return f.link(from, to) }
}

func (f *fixture) byUpgrading() connector {
	from, to := f.openHost(), f.openHost()
	return func() (_, _ *end) { return f.upgrade(from, to) }
}

// trimmers returns several connections of one transport, so that they may compete for its
// memory. Their dialling ends share a turn as their sender.
func (f *fixture) trimmers(connect connector, alsoReceives bool) (t *turn, pairs [4][2]*end) {
	t = &turn{asked: newAlarm()}
	for i := range pairs {
		a, b := connect()
		offered[transport.Trimmer](f, a, "Trimmer").ShareSender(t.asSender, alsoReceives)
		f.closeLater("connection", func() error {
			t.Lock()
			defer t.Unlock()
			return a.Close()
		})
		pairs[i] = [2]*end{a, b}
	}
	return t, pairs
}

// noCallWaitsForAsSender holds the turn throughout, so every call of asSender waits. Send, Poll and
// Close must return all the same, before a trimmer has asked and while it waits. It gets its turn
// only after Close, when it must leave the connection's memory alone.
func noCallWaitsForAsSender(f *fixture, connect connector) {
	t, pairs := f.trimmers(connect, false)
	t.Lock()
	release := sync.OnceFunc(t.Unlock)
	defer release()
	// If a call does wait for the turn, this frees it, so that the case can say so.
	rescue := time.AfterFunc(trimWindow+f.Patience()/2, release)
	exchange := func() {
		for _, p := range pairs {
			f.transfer(p[0], p[1], p[0].mixed(100))
			f.transfer(p[1], p[0], p[1].mixed(100))
		}
	}
	exchange()
	_ = t.asked.await(f.ctx, trimWindow)
	exchange()
	for _, p := range pairs {
		f.must(p[0].Close())
	}
	inTime := rescue.Stop()
	require.True(f, inTime, "deadlock: Send, Poll or Close called asSender, or waited for a goroutine that had")
}

// framesSurviveAsSender gives the turn up between frames, so that a trimmer works amid traffic. The
// busy connection changes, and each frame is answered, with Poll too called as the sender.
func framesSurviveAsSender(f *fixture) {
	t, pairs := f.trimmers(f.byDialling(), true)
	for i := range 100 * len(pairs) {
		a, b := pairs[i/50%len(pairs)][0], pairs[i/50%len(pairs)][1]
		frame := run{Count: 1, Size: min(37*i, a.Limits().MaxFrame, b.Limits().MaxFrame)}
		t.run(func() {
			f.transfer(a, b, frame)
			f.transfer(b, a, frame)
		})
	}
}
