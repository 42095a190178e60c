package listener

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/childtest"
	"github.com/gomca/gomca/framework/internal/spare"
	"github.com/gomca/gomca/framework/internal/unixsock"
)

func TestMain(m *testing.M) {
	if childtest.IsChild() {
		childtest.Obey(listenAndDial)
		return
	}
	os.Exit(m.Run())
}

// An order says where the child listens, and where it dials.
type order struct {
	Listen []string
	Dial   string
}

// listenAndDial opens the listeners, runs out of descriptors, and from then on dials without a pause.
// It keeps any socket that it gets, as a dial does that waits for its peer.
func listenAndDial(o order, _ *struct{}) error {
	for _, path := range o.Listen {
		socket, err := unixsock.Listen(path)
		if err != nil {
			return err
		}
		l := &Listener[*net.UnixConn, io.Closer]{Admit: unixsock.RequireSameUser}
		if err := l.Open(socket); err != nil {
			return err
		}
	}
	_, _, err := childtest.ExhaustDescriptors()
	go func() {
		var kept []net.Conn
		for len(kept) < 100 {
			if sock, err := unixsock.Dial(context.Background(), o.Dial); err == nil {
				kept = append(kept, sock)
			}
		}
	}()
	return err
}

// That is a rank that has run out of descriptors as an all-to-all begins.
func TestEveryDialerIsAnsweredByAProcessThatIsDiallingToo(t *testing.T) {
	o := order{Dial: childtest.SocketPath(t)}
	silent, err := unixsock.Listen(o.Dial)
	require.NoError(t, err)
	defer silent.Close()
	for range 3 {
		o.Listen = append(o.Listen, childtest.SocketPath(t))
	}
	childtest.Start[order, struct{}](t, time.Minute).Do(o)

	var dialers sync.WaitGroup
	for _, path := range o.Listen {
		dialers.Go(func() {
			for range 300 {
				if !assert.NoError(t, awaitAnswer(t.Context(), path)) {
					return
				}
			}
		})
	}
	dialers.Wait()
}

// awaitAnswer dials, and waits for the first byte of a refusal or a challenge.
func awaitAnswer(ctx context.Context, path string) error {
	sock, err := unixsock.Dial(ctx, path)
	if err != nil {
		return err
	}
	defer sock.Close()
	if err := sock.SetDeadline(time.Now().Add(HandshakeTimeout)); err != nil {
		return err
	}
	_, err = sock.Read(make([]byte, 1))
	return err
}

func TestNoDialerIsRefusedOnceDescriptorsAreFree(t *testing.T) {
	require.NoError(t, spare.Retain())
	defer spare.Release()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	require.NoError(t, listener.SetDeadline(time.Now().Add(HandshakeTimeout/2)))
	raw, err := listener.SyscallConn()
	require.NoError(t, err)
	for range 3 {
		near, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		require.True(t, refuseDialers(raw, syscall.EMFILE)) // a shortage that has passed
		far, err := listener.Accept()
		require.NoError(t, err, "the dialer was refused")
		require.NoError(t, errors.Join(near.Close(), far.Close()))
	}
}
