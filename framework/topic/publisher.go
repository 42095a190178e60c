package topic

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/internal/accept"
	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/shm"
)

// A Publisher is the writing end of a topic.
type Publisher struct {
	address  string
	options  options
	acceptor *accept.Acceptor[caller]
	workers  sync.WaitGroup
	closing  sync.Once

	monitor monitor // its lock guards what follows
	closed  bool
	members []*member
	arena   arena
	log     *segment

	header        *header
	headerFile    *shm.Segment
	headerMem     []byte
	head, horizon uint64 // copies of the header's

	loans loanTable

	held      []heldMessage // behind the horizon, and not yet released
	holds     []uint64      // scratch space for advanceLocked
	batch     int           // what has been published since the last advanceLocked, in bytes
	peak      int           // the most records that reclaimLocked has found in use since the last trim
	trimTimer *time.Timer
	trimIsDue bool
}

// Listen makes a topic at a socket path, with or without unix://, or at an abstract "@name". A file
// left by a process that has died is replaced; that of a live one gives "address in use".
func Listen(address string, opts ...Option) (*Publisher, error) {
	address = unixsock.Parse(address)
	p, err := listen(address, opts)
	return p, wrap("listen", address, err)
}

func listen(address string, opts []Option) (*Publisher, error) {
	o, err := readOptions(opts)
	if err != nil {
		return nil, err
	}
	p := &Publisher{address: address, options: o, head: firstSeq, horizon: firstSeq}
	p.headerFile, p.headerMem, err = shm.NewReadOnlySegment("gomca-topic-header", headerSize)
	if err != nil {
		return nil, err
	}
	p.header = viewHeader(p.headerMem)
	p.header.head = firstSeq
	p.header.horizon.Store(firstSeq)
	p.arena = newArena(o.memory, p.header, p.announceClosedLocked)
	err = p.replaceLogLocked(minLogSize)
	if err == nil {
		err = p.monitor.open(p.armLocked)
	}
	if err != nil {
		return nil, errors.Join(err, p.unmapLocked())
	}
	socket, err := unixsock.ListenConfig{Mode: o.mode}.Listen(address)
	if err != nil {
		p.monitor.policy.Close()
		return nil, errors.Join(err, p.unmapLocked())
	}
	p.trimTimer = time.AfterFunc(idlePeriod, p.trim)
	p.acceptor = accept.Start(socket, accept.Config[caller]{
		Handshake: p.greet, Discard: func(c caller) { _ = c.sock.Close() },
		Timeout: 10 * time.Second, Limit: 128, Grace: 100 * time.Millisecond, Backlog: 256,
	})
	p.workers.Go(p.serve)
	return p, nil
}

// A caller is a connection whose request has been read.
type caller struct {
	request
	sock *net.UnixConn
	peer unixsock.Credentials
}

// greet reads a connection's request. It answers one to inspect the topic here, where the acceptor
// bounds what a caller that does not read can cost.
func (p *Publisher) greet(conn net.Conn, trusted func()) (c caller, err error) {
	c.sock = conn.(*net.UnixConn)
	c.peer, err = unixsock.PeerCredentials(c.sock)
	if err == nil {
		c.request, err = readRequest(c.sock)
	}
	switch {
	case errors.Is(err, handshake.ErrForeign):
		err = refuse(c.sock, err) // another version learns ours from it
	case err != nil:
	case c.inspect:
		err = p.answerInspection(c)
	default:
		trusted()
	}
	return c, err
}

func (p *Publisher) serve() {
	for {
		select {
		case c := <-p.acceptor.Results():
			if c.inspect {
				_ = c.sock.Close()
			} else if err := p.admit(c); err != nil {
				_ = c.sock.Close()
			}
		case <-p.acceptor.Closed():
			return
		}
	}
}

// Close ends the topic and removes its socket file, without waiting for subscribers. They receive what
// has been published, and then [io.EOF]. Blocked calls return [ErrClosed]. A loan's bytes stay valid
// until its Publish, which fails, or its Discard. A second Close does nothing.
func (p *Publisher) Close() (err error) {
	p.closing.Do(func() {
		err = p.acceptor.Close()
		p.monitor.mu.Lock()
		p.closed = true
		p.header.closed.Store(1)
		for len(p.members) > 0 {
			m := p.members[0]
			m.window = unlimited // no more segments will follow these
			p.supplyLocked(m)
			p.removeLocked(m)
		}
		p.trimTimer.Stop()
		err = errors.Join(err, p.unmapLocked())
		p.monitor.mu.Unlock()
		p.monitor.wake()
		p.workers.Wait()
		p.monitor.policy.Close()
	})
	return wrap("close", p.address, err)
}

// unmapLocked gives up the shared memory. If loans are open, the last of them closes the arena.
func (p *Publisher) unmapLocked() error {
	if p.loans.count() == 0 {
		p.arena.close()
	}
	return errors.Join(shm.Unmap(p.headerMem), p.headerFile.Close())
}
