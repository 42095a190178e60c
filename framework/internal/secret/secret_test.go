package secret

import (
	"bytes"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/handshake"
)

var protocol = handshake.Protocol{Name: "a test", Magic: "TEST", Version: 1}

func respond(sock io.ReadWriter, secret, name string) error {
	return Respond(sock, protocol, func([]byte) ([]byte, error) { return []byte(secret), nil }, []byte(name), []byte("claim"))
}

// meet returns the errors of a listener and a dialer, and what the dialer wrote.
func meet(t *testing.T, secret, name string) (errs [2]error, said []byte) {
	a, b := net.Pipe()
	done := make(chan error)
	go func() { done <- respond(b, secret, name) }()
	var record, sent bytes.Buffer
	sentWhenProven := -1
	claim, err := Challenge(duplex{io.TeeReader(a, &record), io.MultiWriter(a, &sent)}, protocol, []byte("secret"), []byte("name"), nil,
		func() { sentWhenProven = sent.Len() })
	if err == nil {
		require.Equal(t, "claim", string(claim))
		require.Equal(t, handshake.HeadSize+nonceSize, sentWhenProven, "only the challenge precedes it")
	} else {
		require.Equal(t, -1, sentWhenProven)
	}
	return [2]error{err, <-done}, record.Bytes()
}

type duplex struct {
	io.Reader
	io.Writer
}

func TestOnlyTheSecretForThisListenerGetsIn(t *testing.T) {
	errs, said := meet(t, "secret", "name")
	require.Equal(t, [2]error{}, errs)
	require.NotContains(t, string(said), "secret")
	_, err := Challenge(duplex{bytes.NewReader(said), io.Discard}, protocol, []byte("secret"), []byte("name"), nil, t.Fail)
	require.ErrorIs(t, err, ErrWrong, "a replay")

	errs, _ = meet(t, "guess", "name")
	require.Equal(t, [2]error{ErrWrong, ErrWrong}, errs)
	errs, _ = meet(t, "secret", "another listener")
	require.Equal(t, [2]error{ErrWrong, ErrWrong}, errs)
}

func FuzzNoRecordedBytesProveAnything(f *testing.F) {
	f.Add(append(protocol.Encode(kindChallenge, Nonce()), protocol.Encode(kindWelcome, Nonce())...))
	f.Add(protocol.Encode(kindResponse, make([]byte, 64)))
	f.Add(Refusal(protocol, "why"))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, err := Challenge(duplex{bytes.NewReader(data), io.Discard}, protocol, []byte("secret"), nil, nil, t.Fail)
		require.Error(t, err)
		require.Error(t, respond(duplex{bytes.NewReader(data), io.Discard}, "secret", ""))
	})
}
