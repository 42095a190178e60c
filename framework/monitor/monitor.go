// Package monitor is the protocol between a launcher, such as gomca run, and its ranks. Programs
// have no use for it.
//
// The launcher listens on a Unix socket, which it names in [Variable]. Package comm connects at the
// start of each Init and stays until Close. Both ends send a stream of [Message] values in gob,
// and ignore the fields that they do not know. A rank that cannot connect runs on without.
package monitor

import (
	"context"
	"encoding/gob"
	"errors"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/accept"
	"github.com/gomca/gomca/framework/internal/interrupt"
	"github.com/gomca/gomca/framework/internal/unixsock"
)

// Variable is the environment variable that holds the launcher's address.
const Variable = "GOMCARUN_MONITOR"

// JobVariable holds the rendezvous of the job that the launcher has started.
const JobVariable = "GOMCARUN_JOB"

// ClaimVariable is set by a process that has taken the place of a rank, under any launcher or none.
const ClaimVariable = "GOMCARUN_CLAIMED"

// InsideRank reports whether this process is a rank, or descends from one.
func InsideRank() bool { return os.Getenv(Variable) != "" || os.Getenv(ClaimVariable) != "" }

// AddressFor returns an address for the launcher, beside a Unix socket's.
func AddressFor(rendezvous string) string { return rendezvous + ".monitor" }

// A Conn is either end of a connection. Send, Post and Close are safe for concurrent use.
type Conn struct {
	sock *net.UnixConn
	in   *gob.Decoder

	mu  sync.Mutex
	out *gob.Encoder
}

func newConn(sock *net.UnixConn) (*Conn, error) {
	if err := unixsock.RequireSameUser(sock); err != nil {
		return nil, errors.Join(err, sock.Close())
	}
	return &Conn{sock: sock, in: gob.NewDecoder(sock), out: gob.NewEncoder(sock)}, nil
}

// peerTimeout bounds the wait for the other end, which may be stopped.
const peerTimeout = 10 * time.Second

// Send writes a message. If that fails, nothing more is sent, but Receive goes on.
func (c *Conn) Send(m Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sendLocked(m)
}

func (c *Conn) sendLocked(m Message) {
	_ = c.sock.SetWriteDeadline(time.Now().Add(peerTimeout)) // if it fails, so does the write
	if err := c.out.Encode(m); err != nil {
		_ = c.sock.CloseWrite()
	}
}

// Post is Send for a short message and a caller that must not wait. If the socket has room, the
// message has been written on return, and so outlives this process. Otherwise a goroutine sends it.
func (c *Conn) Post(m Message) {
	locked := c.mu.TryLock()
	if locked {
		defer c.mu.Unlock()
		if c.hasRoom() {
			c.sendLocked(m)
			return
		}
	}
	go c.Send(m)
}

func (c *Conn) hasRoom() (room bool) {
	if raw, err := c.sock.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { room = unixsock.Ready(int(fd), unix.POLLOUT) })
	}
	return room
}

// Receive waits for a message. It reports false once the connection has ended.
func (c *Conn) Receive() (m Message, ok bool) {
	ok = c.in.Decode(&m) == nil
	return m, ok
}

// Close ends the connection.
func (c *Conn) Close() { _ = c.sock.Close() }

// Dial connects to the launcher that gave this process a rank, and returns its answer. It returns a
// nil Conn if there is no such launcher.
func Dial(ctx context.Context, rank int) (*Conn, Message) {
	address := os.Getenv(Variable)
	// A rank may start a job of its own, whose ranks inherit the variable.
	if address == "" || os.Getenv(JobVariable) != os.Getenv("GOMCA_RENDEZVOUS") || os.Getenv("GOMCA_RANK") != strconv.Itoa(rank) {
		return nil, Message{}
	}
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	sock, err := unixsock.Dial(ctx, address)
	if err != nil {
		return nil, Message{}
	}
	c, err := newConn(sock)
	if err != nil {
		return nil, Message{}
	}
	stop := interrupt.ByClosing(ctx, sock)
	c.Send(Message{Hello: &Hello{Rank: rank, Secret: os.Getenv("GOMCA_SECRET")}})
	answer, ok := c.Receive()
	inTime := stop()
	if !inTime || !ok {
		c.Close()
		return nil, Message{}
	}
	return c, answer
}

// Serve listens at an address, and calls handle on a new goroutine for each process of our own
// user that connects, until stop is called.
func Serve(address string, handle func(*Conn)) (stop func(), err error) {
	l, err := unixsock.Listen(address)
	if err != nil {
		return nil, err
	}
	go accept.Loop(context.Background(), l, func(sock net.Conn) {
		if c, err := newConn(sock.(*net.UnixConn)); err == nil {
			go handle(c)
		}
	}, nil)
	return func() { _ = l.Close() }, nil
}
