package progress

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gomca/gomca/params"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A mailbox is a source whose work is to complete the events that are posted to it.
type mailbox struct {
	source Source
	poller *Poller
	arming Signal

	mu     sync.Mutex
	events []*Event
	armed  bool
}

func newMailboxes(t *testing.T, n int, spin string) (*Poller, []*mailbox) {
	set, err := params.Load(params.Isolated(), params.With("spin", spin))
	require.NoError(t, err)
	p, boxes := NewPoller(set, n), make([]*mailbox, n)
	t.Cleanup(p.Close)
	for i := range boxes {
		boxes[i] = &mailbox{poller: p, arming: NewSignal()}
		boxes[i].source.Init(p, boxes[i])
		boxes[i].source.Start()
	}
	return p, boxes
}

func (m *mailbox) post(e *Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.events = append(m.events, e); m.armed {
		m.armed = false
		m.source.Wake()
	}
}

func (m *mailbox) Poll(*Event) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.events) == 0 {
		return false
	}
	m.poller.Complete(m.events[0])
	m.events = m.events[1:]
	m.source.NoteWork()
	return true
}

func (m *mailbox) Arm() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.armed = len(m.events) == 0; m.armed {
		m.arming.Notify()
	}
	return m.armed
}

func TestNoWakeUpIsLost(t *testing.T) {
	for _, spin := range []string{"0", "20us"} {
		p, boxes := newMailboxes(t, 3, spin)
		var waiters sync.WaitGroup
		var served atomic.Int32
		for i := range 8 {
			waiters.Go(func() {
				for n := range 2000 {
					e := new(Event)
					go boxes[(i+n)%3].post(e)
					if p.Wait(t.Context(), e) == nil && e.Done() {
						served.Add(1)
					}
				}
			})
		}
		waiters.Wait()
		require.EqualValues(t, 8*2000, served.Load())
	}
}

func TestWorkIsDoneWithNobodyWaiting(t *testing.T) {
	_, boxes := newMailboxes(t, 1, "0")
	var e Event
	<-boxes[0].arming
	boxes[0].post(&e)
	<-boxes[0].arming
	require.True(t, e.Done())
}

func TestWaitEndsWithItsContextAndMayBeRepeated(t *testing.T) {
	p, boxes := newMailboxes(t, 1, "0")
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-boxes[0].arming
		cancel()
	}()
	var e Event
	require.ErrorIs(t, p.Wait(ctx, &e), context.Canceled)
	boxes[0].post(&e)
	require.NoError(t, p.Wait(t.Context(), &e))
}

func TestForwardedEventCompletesItsTarget(t *testing.T) {
	p, boxes := newMailboxes(t, 1, "0")
	var first, second, either Event
	p.Forward(&first, &either)
	p.Forward(&second, &either)
	boxes[0].post(&second)
	require.NoError(t, p.Wait(t.Context(), &either))
	p.Forward(&first, nil)
	require.Equal(t, []bool{false, true}, []bool{first.Done(), second.Done()})
}

func TestSpinningStopsWhenItDoesNotPayAndResumesWhenItDoes(t *testing.T) {
	var b Budget
	b.Open(new(params.Set))
	defer b.Close()
	spin := b.Begin()
	for spin.Empty() != Sleep {
		require.True(t, b.solvent())
	}
	require.False(t, b.solvent())
	for range b.limit / sleepCost {
		spin.Empty()
		spin.Found()
	}
	spin.End()
	require.True(t, b.solvent())
}

func TestPollersThatHaveGoneDoNotCrowdANewOne(t *testing.T) {
	for range runtime.GOMAXPROCS(0) + 2 {
		var b Budget
		b.Open(new(params.Set))
		b.network.share(networkPeriod)
		b.Close()
		require.False(t, b.network.crowded.Load())
	}
}
