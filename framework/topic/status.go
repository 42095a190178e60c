package topic

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/gomca/gomca/framework/internal/interrupt"
	"github.com/gomca/gomca/framework/internal/unixsock"
)

// Info is a snapshot of one subscriber.
type Info struct {
	// PID and UID are its process's, as the publisher sees them. PID is 0 if the process is in a
	// namespace that the publisher cannot see.
	PID, UID int
	// Lag is the number of messages that are waiting for it, and Lost the number that it has missed.
	Lag, Lost uint64
	// Depth is 0 if it loses nothing. Held counts the messages that it has not released.
	Depth, Held int

	publisher *Publisher
	member    *member
}

// Subscribers returns the present subscribers, oldest first.
func (p *Publisher) Subscribers() []Info { return p.status().Subscribers }

func (p *Publisher) infoLocked(m *member) Info {
	lost := m.control.lost.Load() // before the cursor, so that nothing is counted twice
	next, skipped := p.positionLocked(m)
	return Info{
		PID: m.peer.PID, UID: m.peer.UID, Lag: p.head - next, Lost: min(lost, next-skipped-m.first) + skipped,
		Depth: int(m.depth), Held: m.holdCount(), publisher: p, member: m,
	}
}

// Disconnect drops the subscriber, whose Receive then returns [ErrDisconnected]. The publisher no longer
// waits for it, but the messages that it holds stay intact until it releases them or dies. Disconnect
// does nothing if the subscriber has gone, or if the Info is from [Inspect].
func (i Info) Disconnect() {
	if p := i.publisher; p != nil {
		p.monitor.mu.Lock()
		defer p.monitor.mu.Unlock()
		p.detachLocked(i.member)
		p.reviewLocked(i.member)
	}
}

// Status is a snapshot of a topic.
type Status struct {
	// PID is the publisher's process, in its own namespace.
	PID int
	// Published counts its messages so far.
	Published uint64
	// Memory is what [WithMemory] allows, and Mapped how much of that the publisher has set aside now.
	Memory, Mapped int
	// Subscribers is the result of [Publisher.Subscribers].
	Subscribers []Info

	_ struct{}
}

func (p *Publisher) status() Status {
	p.monitor.mu.Lock()
	defer p.monitor.mu.Unlock()
	p.reviewMembersLocked()
	status := Status{PID: os.Getpid(), Published: p.head - firstSeq, Memory: p.options.memory, Mapped: p.arena.total - minLogSize}
	for _, m := range p.members {
		if !m.detached {
			status.Subscribers = append(status.Subscribers, p.infoLocked(m))
		}
	}
	return status
}

func (p *Publisher) answerInspection(c caller) error {
	if uid := os.Geteuid(); c.peer.UID != uid && c.peer.UID != 0 {
		return refuse(c.sock, fmt.Errorf("only uid %d and root may see the subscribers", uid))
	}
	body, err := json.Marshal(p.status())
	if err != nil {
		return err
	}
	return protocol.Write(c.sock, kindStatus, body)
}

// Inspect asks the publisher at an address for its status, without subscribing. The publisher answers
// only its own user and root. Unlike [Subscribe], Inspect fails at once if there is no publisher.
func Inspect(ctx context.Context, address string) (Status, error) {
	address = unixsock.Parse(address)
	sock, err := unixsock.Dial(ctx, address)
	if unixsock.NoListener(err) {
		err = fmt.Errorf("no publisher is running there: %w", err)
	}
	if err != nil {
		return Status{}, wrap("inspect", address, err)
	}
	defer sock.Close()
	defer interrupt.ByClosing(ctx, sock)()
	var status Status
	err = protocol.Write(sock, kindInspect, nil)
	if err == nil {
		status, err = readStatus(sock)
	}
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("the publisher has not answered: %w", ctx.Err())
	}
	return status, wrap("inspect", address, err)
}

func readStatus(r io.Reader) (status Status, err error) {
	body, err := readReply(r, kindStatus, maxStatus)
	if err == nil {
		err = json.Unmarshal(body, &status)
	}
	return status, err
}
