package boot

import (
	"context"
	"crypto/hmac"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"syscall"
	"time"

	"github.com/gomca/gomca/framework/internal/interrupt"
)

// A client is the end of the rendezvous that every rank but 0 holds.
type client struct {
	conn net.Conn
	size int
}

// dialRendezvous keeps calling until rank 0 lets this rank in or refuses it.
func dialRendezvous(ctx context.Context, s settings) (g group, secret []byte, err error) {
	last := errors.New("no answer")
	longestPause := 50 * time.Millisecond
	if isHostPort(s.address) {
		longestPause = 250 * time.Millisecond // every attempt may ask a name server
	}
	for pause := 500 * time.Microsecond; ; pause = min(2*pause, longestPause) {
		conn, secret, err := call(ctx, s)
		switch {
		case err == nil:
			return &client{conn: conn, size: s.size}, secret, nil
		case ctx.Err() != nil:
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
				"rank 0 did not arrive at %q in time, or has already given up (%v); start it with the same rendezvous, or raise init_timeout", s.address, last))
		}
	}
}

// isAbsence reports whether err means that rank 0 is not there yet, or that a
// listener went away or dropped us during the handshake.
func isAbsence(err error) bool {
	for _, absent := range []error{
		fs.ErrNotExist, syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.ENOTCONN, syscall.EPIPE, io.EOF, io.ErrUnexpectedEOF,
	} {
		if errors.Is(err, absent) {
			return true
		}
	}
	return false
}

func call(ctx context.Context, s settings) (conn net.Conn, secret []byte, err error) {
	c, err := dial(ctx, s.address)
	if err != nil {
		return nil, nil, err
	}
	stop := interrupt.ByClosing(ctx, c)
	if err = checkUser(c); err == nil {
		secret, err = handshake(c, s)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = c.Close()
		return nil, nil, err
	}
	return c, secret, nil
}

func handshake(c net.Conn, s settings) (secret []byte, err error) {
	k, challenge, err := readFrame(c, challengeSize)
	if err != nil {
		return nil, err
	}
	if k != kindChallenge || len(challenge) != challengeSize {
		return nil, errProtocol
	}
	secret = s.secret
	switch inFile := secretIsInFile(challenge); {
	case inFile && len(secret) > 0:
		return nil, errors.New("this rank has the parameter secret and rank 0 has not; give GOMCA_SECRET to every rank or to none")
	case !inFile && len(secret) == 0:
		return nil, errors.New("rank 0 has the parameter secret and this rank has not; give GOMCA_SECRET to every rank or to none")
	case inFile:
		if secret, err = readSecret(secretPath(s.address)); err != nil {
			return nil, fmt.Errorf("read the job's secret: %w; share the socket's whole folder, or set GOMCA_SECRET", err)
		}
	}

	hello := encodeHello(secret, challenge, s.rank, s.size)
	if err := writeFrame(c, kindHello, hello); err != nil {
		return nil, err
	}
	k, proof, err := readFrame(c, proofSize)
	switch {
	case err != nil:
		return nil, err
	case k == kindDenied:
		return nil, errors.New("rank 0 has another secret; give every rank the same GOMCA_SECRET, and each job its own GOMCA_RENDEZVOUS")
	case k != kindWelcome || !hmac.Equal(proof, welcomeProof(secret, challenge, hello)):
		return nil, errors.New("the listener does not know the job's secret; choose a GOMCA_RENDEZVOUS that nothing else uses")
	}
	return secret, nil
}

func (c *client) allgather(ctx context.Context, card []byte) ([][]byte, error) {
	// A card fits the socket's buffer. If the write fails, rank 0 has closed,
	// and its reason may be waiting to be read.
	_ = writeFrame(c.conn, kindCard, card)

	defer interrupt.With(ctx, func() {
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			_ = c.conn.Close()
			return
		}
		// Only rank 0 knows who is missing.
		_ = c.conn.SetDeadline(time.Now().Add(lastWords))
		_ = writeFrame(c.conn, kindExpired, nil)
	})()

	k, body, err := readFrame(c.conn, maxReply(c.size))
	switch {
	case err == nil && k == kindTable:
		return decodeTable(body, c.size)
	case err == nil && k == kindFailure:
		return nil, decodeFailure(body, c.size)
	case err == nil:
		return nil, fmt.Errorf("rank 0: %w: frame %d is out of turn", errProtocol, k)
	case errors.Is(err, errProtocol):
		return nil, fmt.Errorf("rank 0: %w", err)
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, timeoutError("rank 0 arrived but did not finish starting in time; look for a stopped process, or raise init_timeout")
	case ctx.Err() != nil:
		return nil, ctx.Err()
	default:
		return nil, &GoneError{Rank: 0}
	}
}

func (c *client) giveUp(cause string) {
	_ = writeFrame(c.conn, kindFailure, []byte(cause[:min(len(cause), MaxCard)]))
}

func (c *client) close() error {
	if err := c.conn.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
