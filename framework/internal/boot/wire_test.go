package boot

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLayout(t *testing.T) {
	require.Equal(t, "GMBT\x02\x00\x05\x00\x02\x00\x00\x00hi", string(protocol.Encode(kindEntry, []byte("hi"))))
	require.Equal(t, "\x01\x00\x00\x00a\x00\x00\x00\x00", string(encodeTable([][]byte{{'a'}, nil})))
	require.Equal(t, "\x01\x00\x00\x00\x07\x00\x00\x00why", string(encodeFailure(&GoneError{Rank: 7, Cause: "why"})))
	require.Equal(t, []byte{2, 0, 0, 0, 3, 0, 0, 0}, encodeClaim(2, 3))
	p := (&place{host: [32]byte{1}, network: [32]byte{2}, nonce: nonce{3}}).encode()
	require.Equal(t, []byte{1, 2, 3}, []byte{p[0], p[32], p[64]})
}

func FuzzWire(f *testing.F) {
	f.Add(protocol.Encode(kindTable, encodeTable([][]byte{{1}, {}, {2, 3}})))
	f.Add(protocol.Encode(kindFailure, encodeFailure(&GoneError{Rank: 2})))
	f.Add(protocol.Encode(kindEntry, new(place).encode()))
	f.Fuzz(func(t *testing.T, b []byte) {
		const size = 3
		k, body, err := protocol.Read(bytes.NewReader(b), maxReply(size))
		if err != nil {
			return
		}
		require.True(t, bytes.HasPrefix(b, protocol.Encode(k, body)))
		if entries, err := decodeTable(body, size); err == nil {
			require.Equal(t, body, encodeTable(entries))
		}
		if p, err := decodePlace(body); err == nil {
			require.Equal(t, body, p.encode())
		}
		if rank, size, err := decodeClaim(body); err == nil {
			require.Equal(t, body, encodeClaim(int(rank), int(size)))
		}
		require.Error(t, decodeFailure(body, size))
	})
}
