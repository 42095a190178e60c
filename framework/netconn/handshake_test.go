package netconn

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoteLayout(t *testing.T) {
	for kind, start := range map[noteKind]string{
		noteHello:   "GMCN\x01\x01",
		noteAttempt: "GMCN\x01\x02",
		noteVerdict: "GMCN\x01\x03",
	} {
		require.Equal(t, start+"vader,sm"+strings.Repeat("\x00", 242), string(encodeNote(kind, "vader,sm")))
	}
}

func TestLongNoteIsCut(t *testing.T) {
	text, err := parseNote(encodeNote(noteVerdict, strings.Repeat("x", 1000)), noteVerdict)
	require.NoError(t, err)
	require.Equal(t, strings.Repeat("x", 250), text)
}

func TestBadNoteIsRefusedWithItsCause(t *testing.T) {
	for at, want := range map[int]string{0: "does not speak netconn", noteVersionAt: "version 9", noteKindAt: "broke the handshake"} {
		note := encodeNote(noteHello, "sm")
		note[at] = 9
		_, err := parseNote(note, noteHello)
		require.ErrorContains(t, err, want)
	}
	_, err := parseNote(encodeNote(noteHello, "sm")[:noteSize-1], noteHello)
	require.ErrorIs(t, err, errStranger)
}

func FuzzParseNote(f *testing.F) {
	f.Add(encodeNote(noteHello, "vader,sm"), byte(noteHello))
	f.Add(encodeNote(noteAttempt, ""), byte(noteAttempt))
	f.Add(encodeNote(noteVerdict, "no\x00room"), byte(noteVerdict))
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"), byte(noteHello))
	f.Add([]byte("GMCN"), byte(noteHello))
	f.Fuzz(func(t *testing.T, note []byte, kind byte) {
		text, err := parseNote(note, noteKind(kind))
		if err != nil {
			require.Empty(t, text)
			return
		}
		require.Equal(t, note, encodeNote(noteKind(kind), text), "only what encodeNote makes is accepted")
	})
}
