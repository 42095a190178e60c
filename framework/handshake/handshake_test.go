package handshake_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/handshake"
)

var protocol = handshake.Protocol{Name: "the echo protocol", Magic: "ECHO", Version: 2}

func Example() {
	older := protocol
	older.Version = 1
	_, _, err := protocol.Read(bytes.NewReader(older.Encode(1, []byte("hello"))), 100)
	fmt.Println(err)
	// Output: the other end does not speak version 2 of the echo protocol but version 1: build both with one gomca
}

func TestLayout(t *testing.T) {
	require.Equal(t, "ECHO\x02\x00\x03\x01\x02\x00\x00\x00hi", string(protocol.Encode(0x103, []byte("hi"))))
}

func FuzzRead(f *testing.F) {
	f.Add(append(protocol.Encode(1, []byte("hi")), "more"...))
	f.Add(protocol.Encode(1, make([]byte, 17)))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := bytes.NewReader(data)
		if _, body, err := protocol.Read(r, 16); err == nil {
			require.LessOrEqual(t, len(body), 16)
			require.Equal(t, data[handshake.HeadSize:len(data)-r.Len()], body)
		}
	})
}
