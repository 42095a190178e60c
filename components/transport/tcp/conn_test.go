package tcp

import (
	"bytes"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
)

// receiving returns a connection whose peer writes these bytes and closes.
func receiving(t *testing.T, stream []byte) *conn {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	far, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	require.NoError(t, err)
	near, err := listener.AcceptTCP()
	require.NoError(t, err)
	go func() {
		_, _ = far.Write(stream) // a refused stream is not read to its end
		_ = far.Close()
	}()
	out, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	require.NoError(t, err)
	idle, err := listener.AcceptTCP()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, idle.Close()) })
	c, err := newConn(near, out)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c.(*conn)
}

func appendFrame(stream []byte, h transport.Header, payload []byte, trailer byte) []byte {
	stream = append(appendHead(stream, h, len(payload)), payload...)
	if len(payload) <= shortFrame {
		stream = append(stream, trailer)
	}
	return stream
}

func TestHeadLayout(t *testing.T) {
	want := "GMN\x02\x03\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00"
	require.Equal(t, want, string(appendHead(nil, transport.Header{A: 1, B: 2}, 3)))
	require.Len(t, want, headSize)
}

// Whatever mixture of Fill and Poll reads them, each header's bytes come in order.
func TestFillAndPollAgree(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var stream []byte
	var want, got [2][]byte
	for range 300 {
		kind, payload := random.IntN(4)/3, make([]byte, random.IntN(1<<random.IntN(18)))
		for i := range payload {
			payload[i] = byte(random.Uint32())
		}
		if random.IntN(5) == 0 {
			stream = appendFrame(stream, transport.Header{}, payload[:min(len(payload), shortFrame)], trailerVoid)
		}
		stream = appendFrame(stream, transport.Header{A: uint64(kind)}, payload, trailerValid)
		want[kind] = append(want[kind], payload...)
	}
	c, filled := receiving(t, stream), 0
	for {
		if random.IntN(3) > 0 {
			dst := make([]byte, 1+random.IntN(1<<random.IntN(18)))
			n, _ := c.Fill(transport.Header{}, dst)
			got[0], filled = append(got[0], dst[:n]...), filled+n
			continue
		}
		h, payload, ok, err := c.Poll()
		if err != nil {
			require.ErrorIs(t, err, transport.ErrGone)
			break
		}
		if ok {
			got[h.A] = append(got[h.A], payload...)
			c.Release()
		}
	}
	require.True(t, bytes.Equal(want[0], got[0]) && bytes.Equal(want[1], got[1]))
	require.Positive(t, filled)
}

func FuzzFrames(f *testing.F) {
	f.Add(appendFrame(nil, transport.Header{A: 1}, []byte("hi"), trailerValid))
	f.Add(appendHead(nil, transport.Header{}, maxFrame+1))
	f.Add([]byte("GET / HTTP/1.1\r\nHost: x\r\n\r\n"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		for c, rest := receiving(t, stream), stream; ; {
			h, payload, ok, err := c.Poll()
			if err != nil {
				return
			}
			if ok {
				_, rest, ok = bytes.Cut(rest, append(appendHead(nil, h, len(payload)), payload...))
				require.True(t, ok, "a frame that was not sent")
				c.Release()
			}
		}
	})
}
