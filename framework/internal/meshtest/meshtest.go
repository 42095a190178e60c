// Package meshtest connects meshes within one process, for the tests of the packages that
// are built on them. A rank may also be a [Script], which sends any frame that it likes.
package meshtest

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

// Credit is every rank's window.
const Credit = 16 << 10

// A Job is the listeners of some ranks.
type Job []*listener

type listener struct {
	job     Job
	rank    int
	memory  *Memory // nil without direct copies
	backlog chan transport.Conn

	mu    sync.Mutex
	conns []transport.Conn // our ends
	gone  bool
}

// NewJob returns a job in which every rank listens.
func NewJob(size int) Job {
	j := make(Job, size)
	for rank := range j {
		j[rank] = &listener{job: j, rank: rank, backlog: make(chan transport.Conn, 4*size)}
	}
	return j
}

// Mesh returns a rank's mesh, whose links ignore everything until they are given handlers.
func (j Job) Mesh(rank int) *link.Mesh {
	route := link.Route{Name: "pipe", Transport: j[rank]}
	for peer := range j {
		route.Addrs = append(route.Addrs, []byte{byte(peer)})
	}
	m := link.New(link.Config{
		Rank: rank, Hosts: make([]int, len(j)), Self: NewJob(1)[0], Routes: []link.Route{route},
		Poller: progress.NewPoller(progress.OpenRank(new(params.Set), progress.Crowding{})), Credit: Credit,
	})
	for peer := range j {
		m.Links[peer].SetHandlers(Ignore, Ignore)
	}
	return m
}

// Kill ends a rank's connections with no goodbye.
func (j Job) Kill(rank int) {
	l := j[rank]
	_ = l.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.conns {
		_ = c.Close()
	}
}

func (l *listener) Addr() []byte        { return []byte{byte(l.rank)} }
func (l *listener) Reaches([]byte) bool { return true }

func (l *listener) Dial(_ context.Context, addr []byte) (transport.Conn, error) {
	near, far := l.memory.equip(shm.NewPipe("pipe", 4<<10))
	kept := l.keep(near, false) && l.job[addr[0]].keep(far, true)
	if !kept {
		return nil, transport.ErrGone
	}
	return near, nil
}

func (l *listener) keep(c transport.Conn, accept bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.gone && accept {
		l.backlog <- c
	}
	l.conns = append(l.conns, c)
	return !l.gone
}

func (l *listener) Accept(ctx context.Context) (transport.Conn, error) {
	select {
	case c := <-l.backlog:
		return c, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *listener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.gone = true; len(l.backlog) > 0; {
		_ = (<-l.backlog).Close()
	}
	return nil
}

// A Script is a connection to a mesh.
type Script struct {
	transport.Conn
	t      testing.TB
	sender *sync.Mutex
}

// Send may be called from several goroutines, as a test's hooks are run by whichever polls.
func (s Script) Send(h transport.Header, payload []byte) error {
	s.sender.Lock()
	defer s.sender.Unlock()
	return s.Conn.Send(h, payload)
}

// Answer plays a rank that is dialled.
func (j Job) Answer(t testing.TB, rank int) Script { return j.answerAs(t, rank, rank) }

// Misanswer makes a dial of a living rank fail, by answering as another.
func (j Job) Misanswer(t testing.TB, rank int) { j.answerAs(t, rank, (rank+1)%len(j)) }

func (j Job) answerAs(t testing.TB, rank, claimed int) Script {
	s := j.Accept(t, rank)
	s.Hello(claimed)
	return s
}

// Accept plays a rank that has the hello of a dial, and has yet to answer it.
func (j Job) Accept(t testing.TB, rank int) Script {
	s := Script{<-j[rank].backlog, t, new(sync.Mutex)}
	s.Expect(wire.KindHello)
	return s
}

// Hello answers a dial as the given rank.
func (s Script) Hello(rank int) { s.Post(wire.Hello{Rank: rank, Credit: Credit}.Encode()) }

// Post sends a control frame.
func (s Script) Post(f wire.Frame) { require.NoError(s.t, s.Send(f.Header, f.AppendPayload(nil))) }

// Expect waits for the next frame of a kind, and skips any others.
func (s Script) Expect(kind wire.Kind) (transport.Header, []byte) {
	for woken := progress.NewSignal(); ; {
		h, payload, ok, err := s.Poll()
		require.NoError(s.t, err)
		if ok {
			payload = append([]byte(nil), payload...)
			s.Release()
			if wire.KindOf(h) == kind {
				return h, payload
			}
		} else if !s.Arm(transport.Readable, woken.Notify) {
			<-woken
		}
	}
}

type ignore struct{}

// Ignore is a handler that does nothing.
var Ignore link.MessageHandler = ignore{}

func (ignore) Connected()                           {}
func (ignore) Frame(transport.Header, []byte) error { return nil }
func (ignore) Unreachable(error)                    {}
func (ignore) Gone(link.Fate)                       {}
func (ignore) Disconnecting()                       {}
func (ignore) Sink() (transport.Header, []byte)     { return transport.Header{}, nil }
func (ignore) Filled(int)                           {}
func (ignore) Silent() bool                         { return false }
