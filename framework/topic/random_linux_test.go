package topic_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/topic"
)

var (
	randomSeed  = flag.Uint64("seed", 1, "the seed of TestRandomFaults")
	randomSteps = flag.Int("steps", 120, "how many steps TestRandomFaults takes, at most 250")
)

// randomMemory is small enough to be reused often, and holds more than the subscribers can.
const randomMemory = 8 * mib

// progress is how far a child has come. Publishers are numbered from 1, and
// each message starts with its publisher's number.
type progress struct {
	Last        map[byte]uint64 // the last message sent or received, by publisher
	Subscribers []int           // a publisher's, read before Last
	Ended       bool            // a subscriber has had io.EOF
}

// sizeOf returns a message's size. Each power of two up to 256 KiB is as likely as another, except in
// the long runs of short messages that every second publisher sends to make its log grow.
func sizeOf(publisher byte, seq uint64) int {
	r := rand.NewPCG(uint64(publisher), seq)
	if publisher%2 == 1 && seq%10_000 < 9000 {
		return 1 + int(r.Uint64()%64)
	}
	return 1 + int(r.Uint64()%(1<<(r.Uint64()%19)))
}

func (p *puppet) reached(publisher byte, seq uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.progress.Last[publisher] = seq
}

// produce publishes as fast as it can, by Send and by loans, some of which it shortens or discards.
func (p *puppet) produce(ctx context.Context, number byte) error {
	buf := make([]byte, mib)
	for turn := 0; ctx.Err() == nil; turn++ {
		seq := p.sent + 1
		size := sizeOf(number, seq)
		write := func(b []byte) []byte {
			b[0] = number
			fill(b[1:], seq)
			return b
		}
		if turn%2 == 0 {
			if err := p.publisher.Send(ctx, write(buf[:size])); err != nil {
				return err
			}
		} else {
			l, err := p.publisher.Loan(ctx, size+turn%3*100)
			if err != nil {
				return err
			}
			if turn%7 == 0 {
				clear(l.Bytes())
				l.Discard()
				continue
			}
			write(l.Bytes())
			if err := l.Publish(size); err != nil {
				return err
			}
		}
		p.sent = seq
		p.reached(number, seq)
	}
	return nil
}

// consume receives until io.EOF. It checks each message's bytes when it arrives
// and again before Release, and that Lost accounts for every gap. It keeps o.N
// messages held, and releases them out of order.
func (p *puppet) consume(ctx context.Context, o order) (err error) {
	if p.subscriber, err = topic.Subscribe(ctx, o.Address, o.options()...); err != nil {
		return err
	}
	var publisher byte
	var last uint64
	var held []topic.Message
	release := func(keep int) error {
		for len(held) > keep {
			i := int(last) % len(held)
			if err := intact(held[i].Bytes[1:], held[i].Seq); err != nil {
				return fmt.Errorf("while it was held: %w", err)
			}
			held[i].Release()
			held = slices.Delete(held, i, i+1)
		}
		return nil
	}
	for {
		m, err := p.subscriber.Receive(ctx)
		if errors.Is(err, io.EOF) {
			p.mu.Lock()
			p.progress.Ended = true
			p.mu.Unlock()
			return release(0)
		}
		if err != nil {
			return err
		}
		switch from := m.Bytes[0]; {
		case len(m.Bytes) != sizeOf(from, m.Seq):
			err = fmt.Errorf("it has %d bytes, not %d", len(m.Bytes), sizeOf(from, m.Seq))
		case publisher == 0:
		case from < publisher || m.Restarted != (from != publisher):
			err = fmt.Errorf("Restarted is %v", m.Restarted)
		case m.Restarted && m.Seq > 1+m.Lost, !m.Restarted && m.Seq != last+1+m.Lost:
			err = fmt.Errorf("Lost is %d", m.Lost)
		case !m.Restarted && m.Lost != 0 && o.Depth == 0:
			err = errors.New("nobody asked for a depth")
		}
		if err = errors.Join(err, intact(m.Bytes[1:], m.Seq)); err != nil {
			return fmt.Errorf("%+v: message %d of publisher %d, after %d of %d: %w", o, m.Seq, m.Bytes[0], last, publisher, err)
		}
		publisher, last, held = m.Bytes[0], m.Seq, append(held, m)
		p.reached(publisher, last)
		if err := release(o.N); err != nil {
			return err
		}
	}
}

// A member is a subscriber of the random run.
type member struct {
	*child
	depth int
	due   map[byte]uint64 // the message of each publisher that it must reach
}

func (c *child) progress() progress { return c.Do(order{Verb: "progress"}).Progress }

func (m *member) catchUp() {
	m.resume()
	await(m.t, func() error {
		last := m.progress().Last
		for publisher, seq := range m.due {
			if last[publisher] < seq {
				return fmt.Errorf("child %d has message %d of publisher %d, and is due %d", m.pid(), last[publisher], publisher, seq)
			}
		}
		return nil
	})
}

// A randomRun is a publisher and its subscribers, which all run freely between the steps.
type randomRun struct {
	t         *testing.T
	rand      *rand.Rand
	address   string
	publisher *child
	number    byte // the publisher's
	members   [4]*member
}

func (r *randomRun) pick(from ...int) int { return from[r.rand.IntN(len(from))] }

func (r *randomRun) startPublisher() {
	r.number++
	r.publisher = startWith(r.t, order{Verb: "listen", Address: r.address, Memory: randomMemory, History: r.pick(0, 1, 8, 500)})
	r.publisher.Do(order{Verb: "produce", N: int(r.number)})
}

func (r *randomRun) startMember(i int) {
	o := order{Verb: "consume", Address: r.address, N: r.pick(0, 1, 3), Depth: r.pick(0, 0, 0, 1, 5, 3000), History: r.pick(0, 1, 8, 500)}
	r.members[i] = &member{startWith(r.t, o), o.Depth, map[byte]uint64{}}
}

// noteDues looks at the publisher twice. One message may have been on its way
// the first time, but any after it is due to each listed subscriber without a depth.
func (r *randomRun) noteDues() {
	r.publisher.resume()
	before := r.publisher.progress()
	after := r.publisher.progress().Last[r.number]
	for _, m := range r.members {
		if m.depth == 0 && after > before.Last[r.number]+1 && slices.Contains(before.Subscribers, m.pid()) {
			m.due[r.number] = after
		}
	}
}

func (r *randomRun) step() {
	i := r.rand.IntN(len(r.members))
	m := r.members[i]
	switch r.rand.IntN(12) {
	case 0:
		r.noteDues()
		r.publisher.Kill()
		r.startPublisher()
	case 1:
		r.publisher.stop()
	case 2, 3:
		r.noteDues()
	case 4:
		m.Kill()
		r.startMember(i)
	case 5:
		m.catchUp()
		m.Kill()
		r.startMember(i)
	case 6, 7:
		m.stop()
	case 8:
		r.noteDues()
		for _, m := range r.members {
			m.catchUp()
		}
	default:
		m.resume()
	}
	time.Sleep(time.Duration(r.rand.IntN(8000)) * time.Microsecond)
}

// finish lets everyone run, and then closes the publisher. Each subscriber must reach its very last message.
func (r *randomRun) finish() {
	r.publisher.resume()
	var pids []int
	for _, m := range r.members {
		m.resume()
		pids = append(pids, m.pid())
	}
	slices.Sort(pids)
	var seen progress
	await(r.t, func() error {
		seen = r.publisher.progress()
		slices.Sort(seen.Subscribers)
		if !slices.Equal(pids, seen.Subscribers) {
			return fmt.Errorf("the subscribers are %v, and the publisher lists %v", pids, seen.Subscribers)
		}
		return nil
	})
	await(r.t, func() error {
		if last := r.publisher.progress().Last[r.number]; last < seen.Last[r.number]+1000 {
			return fmt.Errorf("the publisher is stuck at message %d", last)
		}
		return nil
	})
	r.publisher.Do(order{Verb: "halt"})
	last := r.publisher.progress().Last[r.number]
	r.publisher.leavesNothing()
	for _, m := range r.members {
		m.catchUp()
		await(r.t, func() error {
			if !m.progress().Ended {
				return fmt.Errorf("child %d has not had io.EOF", m.pid())
			}
			return nil
		})
		require.Equal(r.t, last, m.progress().Last[r.number])
		m.Do(order{Verb: "halt"})
		m.leavesNothing()
	}
	files, err := os.ReadDir(filepath.Dir(r.address))
	require.NoError(r.t, err)
	require.Empty(r.t, files)
}

// The seed fixes the order of the faults. Where each one strikes is up to the scheduler.
func TestRandomFaults(t *testing.T) {
	t.Logf("-seed %d", *randomSeed)
	r := randomRun{t: t, rand: rand.New(rand.NewPCG(*randomSeed, 0)), address: newAddress(t)}
	r.startPublisher()
	for i := range r.members {
		r.startMember(i)
	}
	for range min(*randomSteps, 250) {
		r.step()
	}
	r.finish()
}
