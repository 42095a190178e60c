package boot

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/internal/interrupt"
	"github.com/gomca/gomca/framework/internal/secret"
	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/monitor"
)

// A client is the end of the rendezvous that every rank but 0 holds.
type client struct {
	conn  net.Conn
	size  int
	terms monitor.Terms
}

// dialRendezvous keeps calling until rank 0 lets this rank in or refuses it.
func dialRendezvous(ctx context.Context, s settings) (g group, jobSecret []byte, err error) {
	start, last := time.Now(), errors.New("no answer")
	longestPause := 50 * time.Millisecond
	if isHostPort(s.address) {
		longestPause = 250 * time.Millisecond // every attempt may ask a name server
	}
	for pause := 500 * time.Microsecond; ; pause = min(2*pause, longestPause) {
		conn, jobSecret, err := call(ctx, s)
		switch {
		case err == nil:
			return &client{conn: conn, size: s.size, terms: s.terms}, jobSecret, nil
		case ctx.Err() != nil:
		case isUnreachable(err) && time.Since(start) > loopbackGrace && needsLoopback(err):
			return nil, nil, fmt.Errorf("rendezvous %q: %w", s.address, errLoopbackDown)
		case isAbsence(err), isUnreachable(err):
			last = err
		default:
			return nil, nil, fmt.Errorf("rendezvous %q: %w", s.address, err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return nil, nil, ctx.Err()
			}
			return nil, nil, timeoutError(fmt.Sprintf(
				"%s did not arrive at %q in time, or has already given up (%v); start it with the same rendezvous, or raise init_timeout%s",
				s.terms.Name(0), s.address, last, s.terms.IfLate))
		}
	}
}

// isAbsence reports whether err means that rank 0 is not there yet, or that a
// listener went away or dropped us during the handshake.
func isAbsence(err error) bool { return unixsock.NoListener(err) || unixsock.HungUp(err) }

func call(ctx context.Context, s settings) (conn net.Conn, jobSecret []byte, err error) {
	c, err := dial(ctx, s.address)
	if err != nil {
		return nil, nil, err
	}
	stop := interrupt.ByClosing(ctx, c)
	if err = checkUser(c); err == nil {
		jobSecret, err = prove(c, s)
	}
	inTime := stop()
	if !inTime {
		err = ctx.Err()
	}
	if err != nil {
		_ = c.Close()
		return nil, nil, err
	}
	return c, jobSecret, nil
}

// prove returns the secret, once rank 0 and this rank have proved it to each other.
func prove(c net.Conn, s settings) (jobSecret []byte, err error) {
	err = secret.Respond(c, protocol, func(note []byte) ([]byte, error) {
		jobSecret, err = findSecret(s, len(note) > 0)
		return jobSecret, err
	}, nil, encodeClaim(s.rank, s.size))
	if errors.Is(err, secret.ErrWrong) {
		t := s.terms
		err = fmt.Errorf("%s has another secret; give every %s the same GOMCA_SECRET, and each job its own %s%s", t.Name(0), t.Noun, t.Rendezvous, t.IfLate)
	}
	return jobSecret, err
}

func findSecret(s settings, inFile bool) ([]byte, error) {
	switch {
	case inFile && len(s.secret) > 0:
		return nil, errors.New("this rank has the parameter secret and rank 0 has not; give GOMCA_SECRET to every rank or to none")
	case !inFile && len(s.secret) == 0:
		return nil, errors.New("rank 0 has the parameter secret and this rank has not; give GOMCA_SECRET to every rank or to none")
	case !inFile:
		return s.secret, nil
	}
	found, err := readSecret(secretPath(s.address))
	if err != nil {
		return nil, fmt.Errorf("read the job's secret: %w; share the socket's whole folder, or set GOMCA_SECRET", err)
	}
	return found, nil
}

func (c *client) allgather(ctx context.Context, entry []byte) ([][]byte, error) {
	// An entry fits the socket's buffer. If the write fails, rank 0 has closed,
	// and its reason may be waiting to be read.
	_ = protocol.Write(c.conn, kindEntry, entry)

	defer interrupt.With(ctx, func() {
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			_ = c.conn.Close()
			return
		}
		// Only rank 0 knows who is missing.
		_ = c.conn.SetDeadline(time.Now().Add(explainTimeout))
		_ = protocol.Write(c.conn, kindExpired, nil)
	})()

	k, body, err := protocol.Read(c.conn, maxReply(c.size))
	switch {
	case err == nil && k == kindTable:
		return decodeTable(body, c.size)
	case err == nil && k == kindFailure:
		return nil, decodeFailure(body, c.size)
	case err == nil:
		return nil, fmt.Errorf("%s: %w: frame %d is out of turn", c.terms.Name(0), errProtocol, k)
	case errors.Is(err, handshake.ErrForeign):
		return nil, fmt.Errorf("%s: %w", c.terms.Name(0), err)
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, timeoutError(c.terms.Name(0) + " arrived but did not finish starting in time; look for a stopped process, or raise init_timeout")
	case ctx.Err() != nil:
		return nil, ctx.Err()
	default:
		return nil, &GoneError{Rank: 0}
	}
}

func (c *client) giveUp(cause string) {
	_ = protocol.Write(c.conn, kindFailure, []byte(cause[:min(len(cause), MaxEntry)]))
}

func (c *client) close() error {
	if err := c.conn.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
