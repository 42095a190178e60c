package plugin

import (
	"bytes"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/transport"
)

func TestWireLayout(t *testing.T) {
	require.Equal(t, []byte("GMCP\x02\x00\x03\x00\x02\x00\x00\x00hi"), encodeWire(opDial, []byte("hi")))
	require.LessOrEqual(t, outcomeAt+handshake.HeadSize+maxWireText, ringsAt, "the longest outcome must fit before the rings")
}

func TestOutcomesKeepTheirKind(t *testing.T) {
	for _, kind := range []error{nil, transport.ErrGone, transport.ErrClosed} {
		_, err := readOutcome(bytes.NewReader(encodeOutcome(kind)))
		require.ErrorIs(t, err, kind)
	}
	_, err := readOutcome(bytes.NewReader(encodeOutcome(errors.New("no route"))))
	require.ErrorContains(t, err, "no route")
	require.NotErrorIs(t, err, transport.ErrGone)
}

func FuzzWire(f *testing.F) {
	f.Add(encodeWire(opDial, []byte("address")))
	f.Add(encodeOutcome(transport.ErrGone)[:9])
	f.Fuzz(func(t *testing.T, b []byte) {
		if code, text, err := relayProtocol.Read(bytes.NewReader(b), maxWireText); err == nil {
			require.True(t, bytes.HasPrefix(b[6:], encodeWire(code, text)[6:]))
		}
	})
}
