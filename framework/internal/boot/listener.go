package boot

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/framework/internal/accept"
	"github.com/gomca/gomca/framework/internal/secret"
	"github.com/gomca/gomca/framework/monitor"
)

const (
	// maxCallers bounds the connections that have not proved the secret. When
	// all places are taken, the oldest caller loses its place once it has had
	// callerGrace. A real rank to which that happens dials again.
	maxCallers    = 128
	callerGrace   = 250 * time.Millisecond
	callerTimeout = 10 * time.Second

	// acceptTimeout is how long Accept may keep failing before the start does.
	acceptTimeout = 2 * time.Second
)

// A listener is where rank 0 lets in those who prove the secret.
type listener struct {
	acceptor   *accept.Acceptor[arrival]
	secret     []byte
	secretFile string // empty if the secret is the parameter
	terms      monitor.Terms

	lastCaller atomic.Pointer[time.Time]
	broken     chan error
}

// An arrival is a process that knows the secret, and what it claims to be.
type arrival struct {
	conn       net.Conn
	rank, size int64
}

func openListener(ctx context.Context, s settings) (*listener, error) {
	socket, err := listen(ctx, s.address, s.terms)
	if err != nil {
		return nil, err
	}
	l := &listener{secret: s.secret, terms: s.terms, broken: make(chan error, 1)}
	// The file is complete before the first challenge goes out, and ranks read
	// it only after a challenge, so they never see an old or partial one.
	if len(l.secret) == 0 {
		l.secretFile = secretPath(s.address)
		if l.secret, err = writeSecret(l.secretFile); err != nil {
			_ = socket.Close()
			return nil, fmt.Errorf("make the job's secret: %w; choose another GOMCA_RENDEZVOUS or set GOMCA_SECRET", err)
		}
	}
	l.lastCaller.Store(new(time.Now()))
	l.acceptor = accept.Start(socket, accept.Config[arrival]{
		Handshake: l.challenge, Discard: l.turnAway, Failed: l.failed,
		Timeout: callerTimeout, Limit: maxCallers, Grace: callerGrace, Backlog: MaxRanks + 2*maxCallers,
	})
	return l, nil
}

// failed gives the start up unless dropping callers, who may be what holds the
// descriptors, has let one in lately.
func (l *listener) failed(err error) (handled bool) {
	if time.Since(*l.lastCaller.Load()) > acceptTimeout && len(l.broken) == 0 {
		l.broken <- fmt.Errorf("%s cannot accept: %w; it needs a descriptor for each %s, so raise RLIMIT_NOFILE (ulimit -n)", l.terms.Name(0), err, l.terms.Noun)
	}
	return false
}

func (l *listener) challenge(c net.Conn, trusted func()) (arrival, error) {
	l.lastCaller.Store(new(time.Now()))
	if err := checkUser(c); err != nil {
		return arrival{}, err
	}
	var note []byte
	if l.secretFile != "" {
		note = secretInFile
	}
	claim, err := secret.Challenge(c, protocol, l.secret, nil, note, trusted)
	if err != nil {
		return arrival{}, err
	}
	rank, size, err := decodeClaim(claim)
	return arrival{c, rank, size}, err
}

func (l *listener) turnAway(a arrival) {
	_ = protocol.Write(a.conn, kindFailure, encodeFailure(fmt.Errorf(
		"%[1]s 0 admits no more %[1]ss: the job is complete or has failed; see its output, and check that no %[1]s was started twice", l.terms.Noun)))
	_ = a.conn.Close()
}

// close removes the files and drops all callers. It must be called once.
func (l *listener) close() error {
	var err error
	if l.secretFile != "" {
		// First, while the socket still keeps another rank 0 from writing its own.
		err = os.Remove(l.secretFile)
		if errors.Is(err, os.ErrNotExist) {
			err = nil
		}
	}
	return errors.Join(err, l.acceptor.Close())
}
