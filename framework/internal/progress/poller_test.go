package progress

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// A mailbox is a source whose work is to complete the events that are posted to it. Like a
// connection, it calls Wake only if it is armed.
type mailbox struct {
	source Source
	poller *Poller

	mu     sync.Mutex
	events []*Event
	state  mailboxState
}

type mailboxState struct {
	armed              bool
	polls, arms, wakes int
}

func startMailbox(p *Poller) *mailbox {
	m := &mailbox{poller: p}
	p.Do(func() { m.source.Start(p, m) })
	return m
}

func (m *mailbox) post(e *Event) {
	m.mu.Lock()
	m.events = append(m.events, e)
	armed := m.state.armed
	if armed {
		m.state.armed = false
		m.state.wakes++
	}
	m.mu.Unlock()
	if armed {
		m.source.Wake()
	}
}

func (m *mailbox) look() mailboxState {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state
}

func (m *mailbox) Poll(*Event) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state.polls++
	if len(m.events) == 0 {
		return false
	}
	m.poller.Complete(m.events[0])
	m.events = m.events[1:]
	return true
}

func (m *mailbox) Arm() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state.arms++
	m.state.armed = len(m.events) == 0
	return m.state.armed
}

func (m *mailbox) Disarm() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state.armed = false
}

func newPoller(t *testing.T, spin string, crowding Crowding) *Poller {
	p := NewPoller(OpenRank(withSpin(t, spin), crowding))
	t.Cleanup(p.Close)
	return p
}

// withIdlePoller runs a test on the fake clock, with one mailbox that has long been armed. There a
// waiter sleeps at once if spin is 0, and otherwise polls for ever. A lost wake-up is a deadlock,
// which ends the test.
func withIdlePoller(t *testing.T, spin string, test func(t *testing.T, p *Poller, box *mailbox)) {
	t.Helper()
	policy := OpenRank(withSpin(t, spin), Crowding{Sharers: 1})
	onFakeClock(t, func(t *testing.T) {
		p := NewPoller(policy)
		defer p.Close()
		box := startMailbox(p)
		settle()
		test(t, p, box)
	})
}

// settle lets the fake clock run until the background poller has nothing left to do.
func settle() {
	time.Sleep(time.Second)
	synctest.Wait()
}

func await(ctx context.Context, p *Poller, e *Event) (err error) {
	p.Do(func() { err = p.Await(ctx, e) })
	return err
}

func goAwait(ctx context.Context, p *Poller, e *Event) <-chan error {
	result := make(chan error, 1)
	go func() { result <- await(ctx, p, e) }()
	return result
}

func isDone(p *Poller, e *Event) (done bool) {
	p.Do(func() { done = e.Done() })
	return done
}

// until returns once a condition holds inside the monitor.
func until(p *Poller, condition func() bool) {
	for holds := false; !holds; runtime.Gosched() {
		p.Do(func() { holds = condition() })
	}
}

func TestAnIdlePollerArmsItsSourcesAndStops(t *testing.T) {
	withIdlePoller(t, "0", func(t *testing.T, p *Poller, box *mailbox) {
		for range 2 {
			idle := box.look()
			require.True(t, idle.armed)
			settle()
			require.Equal(t, idle, box.look())
			p.Do(func() {
				require.Zero(t, p.period)
				box.source.Activate()
				require.False(t, box.look().armed, "an active source is disarmed")
			})
			settle()
		}
	})
}

func TestWorkIsDoneWithNobodyWaiting(t *testing.T) {
	withIdlePoller(t, "0", func(t *testing.T, p *Poller, box *mailbox) {
		var woken, unannounced Event
		box.post(&woken)
		synctest.Wait()
		require.True(t, isDone(p, &woken), "a wake-up needs no timer")

		settle()
		p.Do(box.source.Activate)
		box.post(&unannounced)
		time.Sleep(lastTick)
		synctest.Wait()
		require.True(t, isDone(p, &unannounced))
	})
}

func TestTheLastToSleepArmsEverySource(t *testing.T) {
	withIdlePoller(t, "0", func(t *testing.T, p *Poller, box *mailbox) {
		other := startMailbox(p)
		settle()
		p.Do(box.source.Activate)
		p.Do(other.source.Activate)
		var e Event
		result, start := goAwait(t.Context(), p, &e), Now()
		synctest.Wait()
		require.True(t, box.look().armed && other.look().armed)
		other.post(&e)
		require.NoError(t, <-result)
		require.Equal(t, start, Now(), "no timer was needed")
	})
}

// lateMailbox gets its work between the last poll and Arm.
type lateMailbox struct {
	mailbox
	late *Event
}

func (m *lateMailbox) Arm() bool {
	if m.late != nil {
		m.post(m.late)
		m.late = nil
	}
	return m.mailbox.Arm()
}

func TestWorkThatComesJustBeforeArmingIsFound(t *testing.T) {
	withIdlePoller(t, "0", func(t *testing.T, p *Poller, _ *mailbox) {
		var e Event
		box, start := &lateMailbox{mailbox{poller: p}, &e}, Now()
		p.Do(func() {
			box.source.Start(p, box)
			require.NoError(t, p.Await(t.Context(), &e))
		})
		require.Equal(t, start, Now(), "no timer was needed")
	})
}

func TestIdleSourcesCostABusyOneNothing(t *testing.T) {
	withIdlePoller(t, "0", func(t *testing.T, p *Poller, idle *mailbox) {
		busy := startMailbox(p)
		settle()
		before := idle.look()
		for range 1000 {
			p.Do(func() {
				var e Event
				busy.source.Activate()
				busy.post(&e)
				require.NoError(t, p.Await(t.Context(), &e))
			})
		}
		require.Equal(t, before, idle.look())
		require.Zero(t, busy.look().wakes)
	})
}

func TestTheLatestWaiterPollsAndHandsOver(t *testing.T) {
	withIdlePoller(t, "1ms", func(t *testing.T, p *Poller, box *mailbox) {
		p.Do(box.source.Activate)
		arms := box.look().arms
		var first, second Event
		firstResult := goAwait(t.Context(), p, &first)
		until(p, func() bool { return p.awake == 1 })
		secondResult := goAwait(t.Context(), p, &second)
		until(p, func() bool { return first.sleeper != nil && second.sleeper == nil && p.awake == 1 })

		p.Do(func() { p.Complete(&second) })
		require.NoError(t, <-secondResult)
		p.Do(func() { require.Equal(t, 1, p.awake, "the first has taken over") })
		require.Equal(t, arms, box.look().arms)
		box.post(&first)
		require.NoError(t, <-firstResult)
	})
}

func TestSleepersAreServedAfterAnotherWaiterHasLeft(t *testing.T) {
	// After many waits the sources are left active, and the background poller stands in.
	for waits, delay := range map[int]time.Duration{1: 0, 10 * stride: lastTick} {
		withIdlePoller(t, "0", func(t *testing.T, p *Poller, box *mailbox) {
			var slow Event
			result := goAwait(t.Context(), p, &slow)
			synctest.Wait()
			for range waits {
				p.Do(func() {
					var e Event
					box.source.Activate()
					box.post(&e)
					require.NoError(t, p.Await(t.Context(), &e))
				})
			}
			require.Equal(t, waits == 1, box.look().armed)
			start := Now()
			box.post(&slow)
			require.NoError(t, <-result)
			require.LessOrEqual(t, Now()-start, delay)
		})
	}
}

func TestAWaitEndsWithItsContextAndMayBeRepeated(t *testing.T) {
	withIdlePoller(t, "0", func(t *testing.T, p *Poller, box *mailbox) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var e Event
		require.ErrorIs(t, await(ctx, p, &e), context.DeadlineExceeded)
		box.post(&e)
		require.NoError(t, await(t.Context(), p, &e))
		require.NoError(t, await(ctx, p, &e), "an event that is done outweighs the context")
	})
}

func TestAnEventCompletesThoseChainedToIt(t *testing.T) {
	withIdlePoller(t, "0", func(t *testing.T, p *Poller, box *mailbox) {
		var either Event
		first, second := Event{Also: &either}, Event{Also: &either}
		result := goAwait(t.Context(), p, &either)
		synctest.Wait()
		box.post(&second)
		require.NoError(t, <-result)
		require.Equal(t, []bool{false, true}, []bool{isDone(p, &first), isDone(p, &second)})
	})
}

func TestPollStopsAtItsEventAndIsBounded(t *testing.T) {
	withIdlePoller(t, "0", func(t *testing.T, p *Poller, box *mailbox) {
		events := make([]Event, 10*stride)
		p.Do(func() {
			for i := range events {
				box.post(&events[i])
			}
			p.Poll(&events[2])
			require.Equal(t, []bool{true, false}, []bool{events[2].Done(), events[3].Done()})
			p.Poll(new(Event))
			require.Equal(t, []bool{true, false}, []bool{events[3].Done(), events[len(events)-1].Done()})
		})
	})
}

func TestACallerThatNeverWaitsServesItsPeers(t *testing.T) {
	withIdlePoller(t, "0", func(t *testing.T, p *Poller, box *mailbox) {
		var e Event
		p.Do(box.source.Activate)
		box.post(&e)
		for range stride {
			p.Do(func() {})
		}
		require.True(t, isDone(p, &e), "the clock has stood still, so it was not the background poller")
	})
}

func TestAStoppedSourceIsLeftAlone(t *testing.T) {
	withIdlePoller(t, "0", func(t *testing.T, p *Poller, box *mailbox) {
		var e Event
		p.Do(func() {
			box.post(&e) // its wake-up is pending as it stops
			box.source.Stop()
		})
		stopped := box.look()
		box.source.Wake()
		p.Do(func() {
			box.source.Activate()
			box.source.Resume()
			p.Poll(&e)
		})
		settle()
		require.Equal(t, stopped, box.look())
	})
}

func TestWaitedCountsOverlappingWaits(t *testing.T) {
	withIdlePoller(t, "0", func(t *testing.T, p *Poller, box *mailbox) {
		var long, short Event
		longResult := goAwait(t.Context(), p, &long)
		time.Sleep(2 * time.Second)
		shortResult := goAwait(t.Context(), p, &short)
		time.Sleep(time.Second)
		box.post(&short)
		require.NoError(t, <-shortResult)
		time.Sleep(time.Second)
		want := Waited{4 * time.Second, time.Second}
		p.Do(func() { require.Equal(t, want, p.Waited(), "with a wait under way") })
		box.post(&long)
		require.NoError(t, <-longResult)
		settle()
		p.Do(func() { require.Equal(t, want, p.Waited()) })
	})
}

// On the real clock, waiters race with posts, while some of them start and stop sources.
func TestNoWakeUpIsLost(t *testing.T) {
	for name, p := range map[string]*Poller{
		"sleeping": newPoller(t, "0", Crowding{}),
		"spinning": newPoller(t, "20us", Crowding{}),
		"crowded":  newPoller(t, "20us", Crowding{Sharers: 1}),
	} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		lasting := []*mailbox{startMailbox(p), startMailbox(p), startMailbox(p)}
		errs := make([]error, 8)
		var waiters sync.WaitGroup
		for i := range errs {
			waiters.Go(func() {
				for n := 0; n < 500 && errs[i] == nil; n++ {
					e, box, passing := new(Event), lasting[(i+n)%len(lasting)], n%5 == i
					if passing {
						box = startMailbox(p)
					}
					go box.post(e)
					errs[i] = await(ctx, p, e)
					if passing {
						p.Do(box.source.Stop)
					}
				}
			})
		}
		waiters.Wait()
		cancel()
		require.Equal(t, make([]error, len(errs)), errs, name)
		p.Do(func() { require.Len(t, p.known, len(lasting), name) })
	}
}
