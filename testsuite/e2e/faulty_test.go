//go:build linux

package e2e

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/commtest"
)

type opener func(transport.Env) (transport.Transport, error)

// openFaulty is this process's side of the transport "faulty".
var openFaulty opener

func init() {
	transport.Register(transport.Component{
		Name: "faulty", Priority: 91, Help: "a real transport, except in rank 1",
		Check: func(*params.Set) error {
			if openFaulty == nil {
				return errors.New("not asked for")
			}
			return nil
		},
		New: func(env transport.Env) (transport.Transport, error) { return openFaulty(env) },
	})
}

func (p path) open(env transport.Env) (transport.Transport, error) {
	component, err := transport.Lookup(env.Params, p.transport)
	if err != nil {
		return nil, err
	}
	return component.New(env)
}

// withFaulty gives rank 1 a transport of the test's making in place of the path's.
func (p path) withFaulty(open opener) []commtest.Option {
	return append(p.with("transport", "self,faulty"), commtest.BeforeInit(func(rank int) error {
		openFaulty = p.open
		if rank == 1 {
			openFaulty = open
		}
		return nil
	}))
}

// swapWith trades a long message with a peer, and checks it.
func (r rank) swapWith(peer int) {
	r.t.Helper()
	send := r.Isend(r.ctx, peer, 9, pattern(200*kib, r.Rank()))
	r.expect(peer, 9, 200*kib, peer)
	r.wait(send)
}

// An offer is a shared-memory handshake, sound or not.
type offer struct {
	version uint8
	size    int64 // of each segment
	seals   int
}

// noMechanisms is the greeting of a rank that has no way to copy directly.
const noMechanisms = "{}"

const allSeals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

func smProtocol(version uint8) handshake.Protocol {
	return handshake.Protocol{Magic: "GMCS", Version: version}
}

// send writes the hello of smcore/layout.go with the segments that a role owes.
func (o offer) send(sock *net.UnixConn, dialer bool) error {
	fd, err := unix.MemfdCreate("offer", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "offer")
	defer file.Close()
	if err := file.Truncate(o.size); err != nil {
		return err
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, o.seals); err != nil {
		return err
	}
	le := binary.LittleEndian
	hello := smProtocol(o.version).Encode(1, append(le.AppendUint32(le.AppendUint32(nil, largeFragment), boxSize), noMechanisms...))
	fds := []int{fd}
	if dialer {
		fds = append(fds, fd)
	}
	_, _, err = sock.WriteMsgUnix(hello, unix.UnixRights(fds...), nil)
	return err
}

// readHello drops the segments, and returns the text of a refusal if there is one.
func readHello(sock *net.UnixConn) (refusal string, err error) {
	_, body, err := smProtocol(shm.RingVersion).Read(sock, 4*kib)
	return string(body), err
}

// Rank 1 makes its offer first as the dialer, and then in answer to rank 0's dial.
func TestBadOfferCostsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	const version = shm.RingVersion
	onPaths(t, func(t *testing.T, p path) {
		for cause, o := range map[string]offer{
			"too short":                    {version, 4 * kib, allSeals},
			"size 0":                       {version, 0, allSeals},
			"not sealed against shrinking": {version, mib, unix.F_SEAL_GROW},
			"but version 99":               {99, mib, allSeals},
		} {
			t.Run(cause, func(t *testing.T) {
				var refusal string
				refused := make(chan struct{})
				var once sync.Once
				setup := func(sock *net.UnixConn, dialer bool) (transport.Conn, error) {
					if dialer {
						err := o.send(sock, true)
						text, readErr := readHello(sock)
						once.Do(func() { refusal = text; close(refused) })
						return nil, errors.Join(err, readErr, errors.New("refused"))
					}
					<-refused
					reply := o
					if cause == "too short" { // a listener's segment may have any size but 0
						reply.size = 0
					}
					_, readErr := readHello(sock)
					err := reply.send(sock, false)
					_, _ = io.Copy(io.Discard, sock) // until the dialer has hung up
					return nil, errors.Join(readErr, err, errors.New("hung up on"))
				}
				open := func(env transport.Env) (transport.Transport, error) {
					return transport.ListenLocal(env, "faulty", setup)
				}
				spawn(t, 3, append(p.withFaulty(open), commtest.ExpectDeath(1)), func(r rank) {
					switch r.Rank() {
					case 0:
						r.swapWith(2)
						err := r.Send(r.ctx, 1, 0, nil)
						require.ErrorContains(t, err, strings.Replace(cause, "too short", "size 0", 1))
						peerErr, ok := errors.AsType[*comm.PeerError](err)
						require.True(t, ok && peerErr.Rank == 1, "%v", err)
						r.swapWith(2)
					case 1:
						require.Contains(t, refusal, cause)
						r.eventually("rank 0 has closed", func() bool { return errors.Is(r.Send(r.ctx, 0, 0, nil), comm.ErrPeerGone) })
					case 2:
						r.swapWith(0)
						r.swapWith(0)
					}
				})
			})
		}
	}, pathSM, pathAuto)
}

// A dying transport kills its process when it has made a connection, before the
// ranks have greeted each other over it.
type dying struct {
	transport.Transport
	asDialer bool
}

func (d dying) Dial(ctx context.Context, addr []byte) (transport.Conn, error) {
	conn, err := d.Transport.Dial(ctx, addr)
	if err == nil {
		die()
	}
	return conn, err
}

func (d dying) Accept(ctx context.Context) (transport.Conn, error) {
	if d.asDialer {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	conn, err := d.Transport.Accept(ctx)
	if err == nil {
		die()
	}
	return conn, err
}

func TestDeathWhileConnecting(t *testing.T) {
	t.Parallel()
	// The steps of a shared-memory handshake after which rank 1 dies.
	steps := map[string]func(sock *net.UnixConn, dialer bool){
		"proved":   func(*net.UnixConn, bool) {},
		"half way": func(sock *net.UnixConn, _ bool) { _, _ = sock.Write([]byte("GMCS")) },
		"offered":  func(sock *net.UnixConn, dialer bool) { _ = offer{shm.RingVersion, mib, allSeals}.send(sock, dialer) },
	}
	onPaths(t, func(t *testing.T, p path) {
		for _, step := range []string{"proved", "half way", "offered", "connected"} {
			if p == pathTCP && steps[step] != nil {
				continue
			}
			for role, asDialer := range map[string]bool{"dialer": true, "listener": false} {
				open := func(env transport.Env) (transport.Transport, error) {
					if steps[step] == nil {
						sound, err := p.open(env)
						return dying{sound, asDialer}, err
					}
					return transport.ListenLocal(env, "faulty", func(sock *net.UnixConn, dialer bool) (transport.Conn, error) {
						if dialer == asDialer {
							steps[step](sock, dialer)
							die()
						}
						select {} // until the other role's death
					})
				}
				t.Run(role+" "+step, func(t *testing.T) {
					spawn(t, 3, append(p.withFaulty(open), commtest.ExpectDeath(1)), func(r rank) {
						if r.Rank() == 1 {
							if asDialer {
								r.notify(0)
								t.Fatal("rank 1 outlived its dial")
							}
							<-r.ctx.Done()
						}
						pending := []comm.Request{r.Irecv(r.ctx, 1, 0, nil), r.Isend(r.ctx, 1, 0, make([]byte, mib))}
						for _, request := range pending {
							_, err := request.Wait()
							r.gone(err, 1)
						}
						r.swapWith(2 - r.Rank())
					})
				})
			}
		}
	}, pathSM, pathAuto, pathTCP)
}
