package progress

import (
	"context"
	"runtime"
	"sync"

	"github.com/gomca/gomca/framework/internal/list"
)

// A sleeper is a goroutine that sleeps in Await.
type sleeper struct {
	node    list.Node[*sleeper]
	signal  Signal
	mayPoll bool // it sleeps only because another goroutine is polling
}

var spareSleepers = sync.Pool{New: func() any {
	s := &sleeper{signal: NewSignal()}
	s.node.Item = s
	return s
}}

// sleep returns when the event is done, the context has ended, or the caller is needed to poll.
func (p *Poller) sleep(ctx context.Context, e *Event, mayPoll bool) {
	s := spareSleepers.Get().(*sleeper)
	s.mayPoll, e.sleeper = mayPoll, s
	if mayPoll {
		p.sleepers.PushFront(&s.node)
	} else {
		p.sleepers.PushBack(&s.node)
	}
	p.awake--
	p.Outside(func() { s.signal.Await(ctx.Done()) })
	p.wake(s) // in case it was the context
	s.signal.Clear()
	e.sleeper = nil
	spareSleepers.Put(s)
}

// armAndSleep is sleep for the last goroutine that is awake. It returns at once if a source has work.
// Afterwards the sources that were active are so again, which spares their peers a wake-up each.
func (p *Poller) armAndSleep(ctx context.Context, e *Event) {
	p.armedForSleep = append(p.armedForSleep, p.active...)
	if armed := p.armAll(); armed {
		p.sleep(ctx, e, false)
	} else if worked := p.round(e); !worked {
		p.Outside(runtime.Gosched) // it will have some in a moment
	}
	for _, s := range p.armedForSleep {
		s.Activate()
	}
	clear(p.armedForSleep)
	p.armedForSleep = p.armedForSleep[:0]
}

// wake counts a sleeper as awake from now on, though it may take a while to run.
func (p *Poller) wake(s *sleeper) {
	if asleep := s.node.Remove(); asleep {
		p.awake++
		s.signal.Notify()
	}
}

// handOver sees that the sleepers are served when a goroutine leaves Await.
//
// If one of them still has time to poll, it takes over. Otherwise the sources must be armed, but that
// costs each peer a system call for its next message. So while waits are beginning all the time, the
// next of those is relied on to poll, with the background poller behind it.
func (p *Poller) handOver() {
	switch first := p.sleepers.Front().Item; {
	case p.awake > 0:
	case first.mayPoll:
		p.wake(first)
	case !p.busy():
		if armed := p.armAll(); !armed {
			p.kick.Notify()
		}
	}
}

// busy reports whether many waits have begun within the background poller's last two ticks.
func (p *Poller) busy() bool { return p.waits-p.waitsSince[1] >= stride }
