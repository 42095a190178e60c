package boot

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLayout(t *testing.T) {
	require.Equal(t, "GMBT\x01\x00\x05\x00\x02\x00\x00\x00hi", string(frame(kindCard, []byte("hi"))))
	require.Equal(t, "\x01\x00\x00\x00a\x00\x00\x00\x00", string(encodeTable([][]byte{{'a'}, nil})))
	require.Equal(t, "\x01\x00\x00\x00\x07\x00\x00\x00rank 7", string(encodeFailure(&GoneError{Rank: 7})[:14]))
	challenge := encodeChallenge(true)
	require.Equal(t, []byte{1}, challenge[32:])
	hello := encodeHello([]byte("s"), challenge, 2, 3)
	require.Len(t, hello, 72)
	require.Equal(t, []byte{2, 0, 0, 0, 3, 0, 0, 0}, hello[32:40])
	p := (&place{host: [32]byte{1}, network: [32]byte{2}, nonce: nonce{3}}).encode()
	require.Equal(t, []byte{1, 2, 3}, []byte{p[0], p[32], p[64]})
}

func TestAnotherVersionIsNamed(t *testing.T) {
	b := frame(kindCard, nil)
	b[offVersion] = 9
	_, _, err := readFrame(bytes.NewReader(b), 0)
	require.ErrorContains(t, err, "version 9")
}

func FuzzWire(f *testing.F) {
	f.Add(frame(kindTable, encodeTable([][]byte{{1}, {}, {2, 3}})))
	f.Add(frame(kindFailure, encodeFailure(&GoneError{Rank: 2})))
	f.Add(frame(kindCard, new(place).encode()))
	f.Fuzz(func(t *testing.T, b []byte) {
		const size = 3
		k, body, err := readFrame(bytes.NewReader(b), maxReply(size))
		if err != nil {
			return
		}
		require.True(t, bytes.HasPrefix(b, frame(k, body)))
		if cards, err := decodeTable(body, size); err == nil {
			require.Equal(t, body, encodeTable(cards))
		}
		if p, err := decodePlace(body); err == nil {
			require.Equal(t, body, p.encode())
		}
		require.Error(t, decodeFailure(body, size))
	})
}
