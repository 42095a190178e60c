package interop

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /echo", func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_, _ = w.Write(body)
	})
	mux.HandleFunc("GET /endless", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "begun")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	return mux
}

func serveHTTP(listener net.Listener) error { return http.Serve(listener, routes()) }

func serveHTTPS(listener net.Listener) error {
	config, err := tlsConfig()
	if err != nil {
		return err
	}
	config.NextProtos = []string{"h2"}
	return http.Serve(tls.NewListener(listener, config), routes())
}

// A site is a client of the server of its scheme: HTTP/1.1 in the clear, or
// HTTP/2 over TLS.
type site struct {
	*link
	scheme, protocol string
	client           *http.Client
}

func eachSite(t *testing.T, test func(*testing.T, site)) {
	for scheme, protocol := range map[string]string{"http": "HTTP/1.1", "https": "HTTP/2.0"} {
		t.Run(scheme, func(t *testing.T) {
			eachTransport(t, func(t *testing.T, l *link) {
				config, err := tlsConfig()
				require.NoError(t, err)
				client := &http.Client{Timeout: timeout, Transport: &http.Transport{
					DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return l.dial(ctx, l.socket) },
					TLSClientConfig:   config,
					ForceAttemptHTTP2: true,
				}}
				defer client.CloseIdleConnections()
				test(t, site{l, scheme, protocol, client})
			})
		})
	}
}

func (s site) url(path string) string { return s.scheme + "://" + serverName + path }

// echo checks one request. Any goroutine may call it.
func (s site) echo(size int) bool {
	s.t.Helper()
	data := noise(size)
	response, err := s.client.Post(s.url("/echo"), "application/octet-stream", bytes.NewReader(data))
	if !assert.NoError(s.t, err) {
		return false
	}
	defer response.Body.Close()
	got, err := io.ReadAll(response.Body)
	return assert.NoError(s.t, err) && assert.Equal(s.t, s.protocol, response.Proto) && same(s.t, data, got)
}

func TestHTTP(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		s.start(s.scheme)
		for _, size := range []int{0, 1, 4096, 4<<20 + 1, 64} {
			s.echo(size)
		}
		require.EqualValues(t, 1, s.dials.Load(), "connections")

		var callers sync.WaitGroup
		for caller := range 16 {
			callers.Go(func() {
				for call := range 10 {
					if !s.echo(caller*1000 + call) {
						return
					}
				}
			})
		}
		callers.Wait()
	})
}

func TestHTTPRecoversFromAKilledServer(t *testing.T) {
	eachSite(t, func(t *testing.T, s site) {
		for range 2 {
			kill := s.start(s.scheme)
			require.True(t, s.echo(1<<16))
			response, err := s.client.Get(s.url("/endless"))
			require.NoError(t, err)
			// The header may have come without the body's first bytes.
			begun := make([]byte, len("begun"))
			_, err = io.ReadFull(response.Body, begun)
			require.NoError(t, err)
			require.Equal(t, "begun", string(begun))
			kill()

			rest, err := io.ReadAll(response.Body)
			require.Error(t, err, "a response that was cut short looks whole")
			require.NotErrorIs(t, err, context.DeadlineExceeded)
			require.Empty(t, rest)
			require.NoError(t, response.Body.Close())

			_, err = s.client.Get(s.url("/endless"))
			require.ErrorIs(t, err, syscall.ECONNREFUSED)
		}
	})
}
