package boot

import (
	"context"
	"crypto/hmac"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	// maxCallers bounds the connections that have not proved the secret. When
	// all places are taken, the oldest caller loses its place once it has had
	// minPatience. A real rank to which that happens dials again.
	maxCallers  = 128
	minPatience = 250 * time.Millisecond
	maxPatience = 10 * time.Second

	// acceptPatience is how long Accept may keep failing before the start does.
	acceptPatience = 2 * time.Second
)

// A door is rank 0's listener. It lets in those who prove the secret.
type door struct {
	listener   net.Listener
	secret     []byte
	secretFile string // empty if the secret is the parameter

	arrivals chan arrival // unbuffered; the receiver owns the connection
	broken   chan error
	closing  chan struct{}
	wg       sync.WaitGroup

	mu      sync.Mutex
	callers []caller // oldest first
}

type caller struct {
	conn  net.Conn
	since time.Time
}

// An arrival is a process that knows the secret, and what it claims to be.
type arrival struct {
	conn       net.Conn
	rank, size int64
}

func openDoor(ctx context.Context, s settings) (*door, error) {
	l, err := listen(ctx, s.address)
	if err != nil {
		return nil, err
	}
	d := &door{
		listener: l,
		secret:   s.secret,
		arrivals: make(chan arrival),
		broken:   make(chan error, 1),
		closing:  make(chan struct{}),
	}
	// The file is complete before the first challenge goes out, and ranks read
	// it only after a challenge, so they never see an old or partial one.
	if len(d.secret) == 0 {
		d.secretFile = secretPath(s.address)
		if d.secret, err = writeSecret(d.secretFile); err != nil {
			_ = l.Close()
			return nil, fmt.Errorf("make the job's secret: %w; choose another GOMCA_RENDEZVOUS or set GOMCA_SECRET", err)
		}
	}
	d.wg.Go(d.accept)
	return d, nil
}

func (d *door) accept() {
	lastSuccess := time.Now()
	for {
		c, err := d.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// Callers may be what holds the descriptors.
			if d.makeRoom(1) && time.Since(lastSuccess) > acceptPatience {
				d.broken <- fmt.Errorf("rank 0 cannot accept: %w; it needs a descriptor for each rank, so raise RLIMIT_NOFILE (ulimit -n)", err)
				return
			}
			time.Sleep(5 * time.Millisecond)
			continue
		}
		lastSuccess = time.Now()
		if checkUser(c) != nil {
			_ = c.Close()
			continue
		}
		for !d.makeRoom(maxCallers) {
			time.Sleep(time.Millisecond)
		}
		if d.addCaller(c) {
			d.wg.Go(func() { d.greet(c) })
		}
	}
}

// makeRoom reports whether there are fewer than limit callers, after dropping
// the oldest if that is needed and fair.
func (d *door) makeRoom(limit int) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.callers) >= limit && time.Since(d.callers[0].since) > minPatience {
		_ = d.callers[0].conn.Close()
		d.callers = d.callers[1:]
	}
	return len(d.callers) < limit
}

// addCaller gives c a place, or closes it if the door is closing.
func (d *door) addCaller(c net.Conn) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	select {
	case <-d.closing:
		_ = c.Close()
		return false
	default:
		d.callers = append(d.callers, caller{c, time.Now()})
		return true
	}
}

// removeCaller reports whether c still had its place.
func (d *door) removeCaller(c net.Conn) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	before := len(d.callers)
	d.callers = slices.DeleteFunc(d.callers, func(other caller) bool { return other.conn == c })
	return len(d.callers) < before
}

func (d *door) greet(c net.Conn) {
	_ = c.SetDeadline(time.Now().Add(maxPatience))
	challenge := encodeChallenge(d.secretFile != "")
	hello, proved := d.challenge(c, challenge)
	if !d.removeCaller(c) || !proved {
		_ = c.Close()
		return
	}
	_ = c.SetDeadline(time.Time{})
	// If the rank has just died, the server finds that out and names it.
	_ = writeFrame(c, kindWelcome, welcomeProof(d.secret, challenge, hello))
	select {
	case d.arrivals <- arrival{c, int64(le.Uint32(hello[offHelloRank:])), int64(le.Uint32(hello[offHelloSize:]))}:
	case <-d.closing:
		_ = writeFrame(c, kindFailure, encodeFailure(errors.New(
			"rank 0 admits no more ranks: the job is complete or has failed; see its output, and check that no rank was started twice")))
		_ = c.Close()
	}
}

func (d *door) challenge(c net.Conn, challenge []byte) (hello []byte, proved bool) {
	if writeFrame(c, kindChallenge, challenge) != nil {
		return nil, false
	}
	k, hello, err := readFrame(c, helloSize)
	if err != nil || k != kindHello || len(hello) != helloSize {
		return nil, false
	}
	if !hmac.Equal(hello[offHelloProof:], helloProof(d.secret, challenge, hello)) {
		_ = writeFrame(c, kindDenied, nil)
		return nil, false
	}
	return hello, true
}

// close removes the files and drops all callers. It must be called once.
func (d *door) close() error {
	var err error
	if d.secretFile != "" {
		// First, while the socket still keeps another rank 0 from writing its own.
		if err = os.Remove(d.secretFile); errors.Is(err, os.ErrNotExist) {
			err = nil
		}
	}
	err = errors.Join(err, d.listener.Close())
	d.mu.Lock()
	close(d.closing)
	for _, c := range d.callers {
		_ = c.conn.Close()
	}
	d.callers = nil
	d.mu.Unlock()
	d.wg.Wait()
	return err
}
