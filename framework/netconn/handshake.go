package netconn

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/transport"
)

// The two ends first swap hellos that list their transports. For each that both
// have, in the dialer's order, they try an upgrade on a socket pair of its own,
// so that a failure leaves the first socket fit to carry the connection:
//
//	dialer                           listener
//	hello "vader,sm"            ->
//	                            <-   hello "vader,sm"
//	                            <-   attempt, with a socket
//	        (the transport's own handshake on the pair)
//	verdict                    <->   verdict; empty means success
//
// Each of these is a message whose body is text.
var protocol = handshake.Protocol{Name: "netconn", Magic: "GMCN", Version: 2}

const (
	kindHello handshake.Kind = iota + 1
	kindAttempt
	kindVerdict

	maxText = 256
)

func encodeText(kind handshake.Kind, text string) []byte {
	return protocol.Encode(kind, []byte(text[:min(len(text), maxText)]))
}

// readText reads a message, and the socket that came with it if there is one.
func readText(sock *net.UnixConn, want handshake.Kind) (text string, passed *net.UnixConn, err error) {
	head := make([]byte, handshake.HeadSize)
	fds, _, err := unixsock.ReadWithDescriptors(sock, head)
	if err != nil {
		return "", nil, err
	}
	kind, body, err := protocol.Read(io.MultiReader(bytes.NewReader(head), sock), maxText)
	if err == nil && kind != want {
		err = errors.New("the other end broke the handshake")
	}
	if err == nil && kind == kindAttempt && len(fds) > 0 {
		passed, _ = adoptSocket(fds[0])
		fds = fds[1:]
	}
	unixsock.CloseAll(fds)
	return string(body), passed, err
}

// adoptSocket takes over a descriptor, which must be a Unix stream socket.
func adoptSocket(fd int) (*net.UnixConn, error) {
	f := os.NewFile(uintptr(fd), "netconn")
	defer f.Close()
	c, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	sock, ok := c.(*net.UnixConn)
	if !ok || c.LocalAddr().Network() != "unix" {
		return nil, errors.Join(errors.New("the descriptor is not a Unix stream socket"), c.Close())
	}
	return sock, nil
}

// A negotiation is the making of one connection.
type negotiation struct {
	*endpoint
	sock   *net.UnixConn
	dialer bool
	// watch has a socket closed if the handshake is given up, until stop is called.
	watch func(io.Closer) (stop func() bool)
}

func (h *negotiation) swap(kind handshake.Kind, text string) (string, error) {
	if _, err := h.sock.Write(encodeText(kind, text)); err != nil {
		return "", err
	}
	text, _, err := readText(h.sock, kind)
	return text, err
}

// run returns the upgraded connection and its transport, or else why there is
// none. After err the socket is of no use.
func (h *negotiation) run() (conn transport.Conn, name string, fallback, err error) {
	list, err := h.swap(kindHello, strings.Join(h.names, ","))
	if err != nil {
		return nil, "", nil, err
	}
	theirs := strings.Split(list, ",")
	order, other := h.names, theirs
	if !h.dialer {
		order, other = theirs, h.names
	}
	for i, name := range order {
		if !slices.Contains(other, name) || slices.Index(order, name) != i {
			continue
		}
		conn, refusal, err := h.attempt(h.upgraders[slices.Index(h.names, name)].(transport.Upgrader))
		if conn != nil || err != nil {
			return conn, name, nil, err
		}
		fallback = errors.Join(fallback, fmt.Errorf("%s: %w", name, refusal))
	}
	if fallback == nil {
		fallback = errors.Join(fmt.Errorf("no shared-memory transport in common: we have %q and the peer has %q; gomca info says which can run",
			strings.Join(h.names, ","), list), h.aside)
	}
	return nil, "", fallback, nil
}

func (h *negotiation) attempt(t transport.Upgrader) (conn transport.Conn, refusal, err error) {
	var pair *net.UnixConn
	// The listener makes the pair. A client that kept a copy of the server's end
	// could make it blocking, and so hold a thread and the listener's Close for ever.
	if !h.dialer {
		pair, refusal, err = h.offerPair()
	} else if _, pair, err = readText(h.sock, kindAttempt); pair == nil {
		refusal = errors.New("no descriptor arrived (raise RLIMIT_NOFILE, ulimit -n)")
	}
	if err != nil {
		return nil, nil, err
	}
	verdict := ""
	if pair != nil {
		stop := h.watch(pair)
		if conn, refusal = t.Upgrade(pair, h.dialer); refusal != nil {
			conn, _ = nil, pair.Close()
		}
		stop()
	}
	if refusal != nil {
		verdict = refusal.Error()
	}
	if verdict, err = h.swap(kindVerdict, verdict); verdict != "" {
		refusal = errors.Join(refusal, fmt.Errorf("the peer says: %q", verdict))
	}
	if conn != nil && (refusal != nil || err != nil) {
		conn, _ = nil, conn.Close()
	}
	return conn, refusal, err
}

// offerPair sends one end of a new socket pair, or an attempt with none.
func (h *negotiation) offerPair() (pair *net.UnixConn, refusal, err error) {
	note := encodeText(kindAttempt, "")
	fds, refusal := socketPair()
	if refusal == nil {
		defer unix.Close(fds[1]) //nolint:errcheck // the peer has its own copy
		if pair, refusal = adoptSocket(fds[0]); refusal == nil {
			if _, _, refusal = h.sock.WriteMsgUnix(note, unix.UnixRights(fds[1]), nil); refusal == nil {
				return pair, nil, nil
			}
			_ = pair.Close()
		}
	}
	_, err = h.sock.Write(note)
	return nil, refusal, err
}

func socketPair() ([2]int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return fds, os.NewSyscallError("socketpair", err)
	}
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	return fds, nil
}
