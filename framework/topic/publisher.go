package topic

import (
	"errors"
	"math/bits"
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
	logFile *shm.Segment
	log     messageLog

	head, horizon uint64 // copies of the log's

	loans    []uint64 // the serials of those that are open
	lastLoan uint64

	held      []heldMessage // behind the horizon, and not yet released
	holds     []uint64      // scratch space for advanceLocked
	batch     int           // what has been published since the last advanceLocked, in bytes
	idleTimer *time.Timer
	idleIsDue bool // the timer is running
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
	records := max(min(o.memory/2048, 1<<20), 1024, o.history+1, o.depth+1)
	file, mem, err := shm.NewReadOnlySegment("gomca-topic-log", logSize(1<<bits.Len(uint(records-1))))
	if err != nil {
		return nil, err
	}
	p.logFile, p.log = file, viewLog(mem)
	p.log.head.Store(firstSeq)
	p.log.horizon.Store(firstSeq)
	p.arena = newArena(o.memory, p.log.logHeader, p.announceClosedLocked)
	if err := p.monitor.open(p.armLocked); err != nil {
		return nil, errors.Join(err, p.closeLog())
	}
	socket, err := unixsock.ListenConfig{Mode: o.mode}.Listen(address)
	if err != nil {
		p.monitor.policy.Close()
		return nil, errors.Join(err, p.closeLog())
	}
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
		refuse(c.sock, err) // another version learns ours from it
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
		p.log.closed.Store(1)
		for len(p.members) > 0 {
			m := p.members[0]
			m.window = unlimited // no more segments will follow these
			p.supplyLocked(m)
			p.removeLocked(m)
		}
		if p.idleTimer != nil {
			p.idleTimer.Stop()
		}
		if len(p.loans) == 0 {
			p.arena.close()
		}
		err = errors.Join(err, p.closeLog())
		p.monitor.mu.Unlock()
		p.monitor.wake()
		p.workers.Wait()
		p.monitor.policy.Close()
	})
	return wrap("close", p.address, err)
}

func (p *Publisher) closeLog() error { return errors.Join(shm.Unmap(p.log.mem), p.logFile.Close()) }
