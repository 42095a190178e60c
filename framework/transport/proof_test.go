package transport

import (
	"bytes"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func encoded(t testing.TB, g greeting) []byte {
	var b bytes.Buffer
	require.NoError(t, g.write(&b))
	return b.Bytes()
}

func TestGreetingLayout(t *testing.T) {
	g := greeting{verdict: verdictNoDescriptors}
	g.nonce[0], g.nonce[15], g.proof[0], g.proof[31] = 2, 3, 4, 5
	want := []byte{'G', 'M', 'C', 'T', 1, 0, 1, 0, 2, 23: 3, 24: 4, 55: 5}
	require.Equal(t, want, encoded(t, g))

	want[4] = 2
	_, err := readGreeting(bytes.NewReader(want))
	require.ErrorContains(t, err, "version 2")
	want[0] = 0
	_, err = readGreeting(bytes.NewReader(want))
	require.ErrorContains(t, err, "not a gomca transport")
}

// A script plays fixed bytes to one end of a handshake.
type script struct {
	io.Reader
	io.Writer
}

func TestProofIsGoodForOneConnectionOnly(t *testing.T) {
	secret := []byte("secret")
	handshake := func(addr string) (said []byte, err error) {
		a, b := net.Pipe()
		var tape bytes.Buffer
		done := make(chan error)
		go func() { done <- proveAsListener(script{io.TeeReader(b, &tape), b}, secret, []byte("here")) }()
		err = proveAsDialer(a, secret, []byte(addr))
		_ = a.Close()
		require.Equal(t, err == nil, <-done == nil)
		return tape.Bytes(), err
	}
	said, err := handshake("here")
	require.NoError(t, err)
	require.NotContains(t, string(said), "secret")
	require.ErrorIs(t, proveAsListener(script{bytes.NewReader(said), io.Discard}, secret, []byte("here")), errWrongSecret, "a replay")
	_, err = handshake("elsewhere")
	require.ErrorIs(t, err, errWrongSecret, "a relay")
}

func FuzzGreeting(f *testing.F) {
	f.Add(append(encoded(f, greeting{}), make([]byte, 32)...))
	f.Add(encoded(f, greeting{verdict: verdictNoDescriptors}))
	f.Add([]byte("GMCT"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if g, err := readGreeting(bytes.NewReader(data)); err == nil {
			require.Equal(t, data[:greetingSize], encoded(t, g))
		}
		require.Error(t, proveAsListener(script{bytes.NewReader(data), io.Discard}, []byte("secret"), nil))
		require.Error(t, proveAsDialer(script{bytes.NewReader(data), io.Discard}, []byte("secret"), nil))
	})
}
