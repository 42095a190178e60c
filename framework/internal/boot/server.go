package boot

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/internal/interrupt"
	"github.com/gomca/gomca/framework/monitor"
)

// explainTimeout bounds the time that either end spends on learning or telling why
// a start failed.
const explainTimeout = time.Second

// A server is rank 0's end of the rendezvous. A goroutine per rank turns
// frames into events, and allgather does the rest.
type server struct {
	address  string
	terms    monitor.Terms
	listener *listener  // nil once every rank has arrived
	conns    []net.Conn // by rank; nil for rank 0 and for those yet to come
	events   chan event
	closing  chan struct{}
	readers  sync.WaitGroup
}

// An event is a frame from a rank, or the error that ended its connection.
type event struct {
	rank int
	kind handshake.Kind
	body []byte
	err  error
}

func serveRendezvous(ctx context.Context, s settings) (g group, secret []byte, err error) {
	l, err := openListener(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	return &server{
		address:  s.address,
		terms:    s.terms,
		listener: l,
		conns:    make([]net.Conn, s.size),
		events:   make(chan event),
		closing:  make(chan struct{}),
	}, l.secret, nil
}

func (s *server) allgather(ctx context.Context, entry []byte) ([][]byte, error) {
	entries, err := s.collect(ctx, entry)
	// A rank that has its answer may start again at once, and must not find
	// this start's socket or secret.
	if closeErr := s.closeListener(); err == nil {
		err = closeErr
	}
	if err != nil {
		told := err
		if errors.Is(err, context.Canceled) {
			told = &GoneError{Rank: 0}
		}
		s.tell(told)
		return nil, err
	}
	if stuck := s.broadcast(ctx, protocol.Encode(kindTable, encodeTable(entries))); len(stuck) > 0 {
		return nil, fmt.Errorf("%s did not read the job's addresses: %w", s.terms.Name(stuck...), ctx.Err())
	}
	return entries, nil
}

// tell gives every rank that has arrived the reason why the start failed.
func (s *server) tell(failure error) {
	grace, cancel := context.WithTimeout(context.Background(), explainTimeout)
	defer cancel()
	s.broadcast(grace, protocol.Encode(kindFailure, encodeFailure(failure)))
}

func (s *server) giveUp(cause string) { s.tell(&GoneError{Rank: 0, Cause: cause}) }

func (s *server) collect(ctx context.Context, entry []byte) ([][]byte, error) {
	var arrivals <-chan arrival
	var broken <-chan error
	if s.listener != nil {
		arrivals, broken = s.listener.acceptor.Results(), s.listener.broken
	}
	entries := make([][]byte, len(s.conns)) // nil until given
	entries[0] = append([]byte{}, entry...)
	for missing := len(entries) - 1; missing > 0; {
		select {
		case a := <-arrivals:
			if err := s.admit(a); err != nil {
				_ = protocol.Write(a.conn, kindFailure, encodeFailure(err))
				_ = a.conn.Close()
				return nil, err
			}
		case e := <-s.events:
			switch {
			case errors.Is(e.err, handshake.ErrForeign):
				return nil, fmt.Errorf("%s: %w", s.terms.Name(e.rank), e.err)
			case e.err != nil:
				return nil, &GoneError{Rank: e.rank}
			case e.kind == kindFailure:
				return nil, &GoneError{Rank: e.rank, Cause: string(e.body)}
			case e.kind == kindExpired:
				return nil, s.timeout(entries)
			case e.kind != kindEntry || entries[e.rank] != nil:
				return nil, fmt.Errorf("%s: %w: frame %d is out of turn", s.terms.Name(e.rank), errProtocol, e.kind)
			}
			entries[e.rank] = e.body
			missing--
		case err := <-broken:
			return nil, err
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return nil, s.timeout(entries)
			}
			return nil, ctx.Err()
		}
	}
	return entries, nil
}

func (s *server) admit(a arrival) error {
	t, who := s.terms, s.terms.Name(int(a.rank))
	switch size := int64(len(s.conns)); {
	case a.size != size:
		return fmt.Errorf("%s has size %d and %s has size %d; give every %s the same %s", who, a.size, t.Name(0), size, t.Noun, t.Size)
	case a.rank >= size:
		return fmt.Errorf("%s is out of range for size %d; set %s from 0 to %d", who, size, t.Rank, size-1)
	case a.rank == 0 || s.conns[a.rank] != nil:
		return fmt.Errorf("two processes claim to be %s; give each its own %s, and each job its own %s", who, t.Rank, t.Rendezvous)
	}
	s.conns[a.rank] = a.conn
	s.readers.Go(func() {
		for e := (event{rank: int(a.rank)}); e.err == nil; {
			e.kind, e.body, e.err = protocol.Read(a.conn, MaxEntry)
			select {
			case s.events <- e:
			case <-s.closing:
				return
			}
		}
	})
	return nil
}

// timeout names the ranks whose entries are missing.
func (s *server) timeout(entries [][]byte) error {
	var late []int
	for rank, entry := range entries {
		if entry == nil {
			late = append(late, rank)
		}
	}
	if s.listener == nil {
		return timeoutError(s.terms.Name(late...) + " arrived but did not finish starting in time; look for a stopped process, or raise init_timeout")
	}
	alike := "user, rendezvous and secret"
	if isHostPort(s.address) {
		alike = "rendezvous and secret"
	}
	return timeoutError(fmt.Sprintf("%s did not arrive at %q in time; start all %d %ss with the same %s, or raise init_timeout",
		s.terms.Name(late...), s.address, len(entries), s.terms.Noun, alike))
}

// broadcast writes b to all ranks at once, so that a stopped one delays no
// other. It returns those that had not taken it when ctx ended. A rank that has
// died is left for the next allgather, or for the transports, to report.
func (s *server) broadcast(ctx context.Context, b []byte) (stuck []int) {
	errs := make([]error, len(s.conns))
	var wg sync.WaitGroup
	for rank, c := range s.conns {
		if c != nil {
			wg.Go(func() {
				defer interrupt.With(ctx, func() { _ = c.SetWriteDeadline(time.Now().Add(explainTimeout)) })()
				_, errs[rank] = c.Write(b)
			})
		}
	}
	wg.Wait()
	for rank, err := range errs {
		if errors.Is(err, os.ErrDeadlineExceeded) {
			stuck = append(stuck, rank)
		}
	}
	return stuck
}

func (s *server) closeListener() error {
	l := s.listener
	if l == nil {
		return nil
	}
	s.listener = nil
	return l.close()
}

func (s *server) close() error {
	err := s.closeListener()
	close(s.closing)
	for _, c := range s.conns {
		if c != nil {
			_ = c.Close()
		}
	}
	s.readers.Wait()
	return err
}
