package frame

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
)

// copyFrames reads frames until one is bad, and writes each again. It returns what it has read.
func copyFrames(t *testing.T, data []byte) (parsed []any, again []byte) {
	var out bytes.Buffer
	for r, w := NewReader(bytes.NewReader(data)), NewWriter(&out); ; {
		h, err := r.Next()
		var value any
		switch {
		case err != nil:
		case h.Kind == KindCall:
			var c Call
			if c, err = r.Call(h); err == nil {
				value, err = c, w.Call(&c)
			}
		case h.Kind == KindHeader:
			var md metadata.MD
			if md, err = r.Header(h); err == nil {
				value, err = md, w.Header(md)
			}
		case h.Kind == KindStatus:
			var s Status
			if s, err = r.Status(h); err == nil {
				value, err = s, w.Status(s)
			}
		case h.Length > 1<<16:
			err = ErrCorrupt
		case h.Kind == KindMessage:
			var b mem.Buffer
			if b, err = r.Message(h); err == nil {
				value = b.ReadOnlyData()
				w.Message(mem.BufferSlice{b})
			}
		default:
			w.Refusal()
		}
		if err != nil {
			require.NoError(t, w.Flush())
			return parsed, out.Bytes()
		}
		parsed = append(parsed, value)
	}
}

func sample() ([]any, []byte) {
	var out bytes.Buffer
	w, md, long := NewWriter(&out), metadata.Pairs("a", "1", "a", "", "b-bin", "\x00\xff"), bytes.Repeat([]byte{7}, 3*bufferSize)
	call := Call{Method: "/s/m", Codec: "json", Timeout: time.Second, Metadata: md}
	_, _ = w.Call(&call), w.Header(metadata.Pairs("long", string(long)))
	w.Message(mem.BufferSlice{mem.SliceBuffer("x"), mem.SliceBuffer(long)})
	end := Status{codes.NotFound, "not \xff UTF-8", md}
	_, _ = w.Status(end), w.Flush()
	return []any{call, metadata.Pairs("long", string(long)), append([]byte("x"), long...), end}, out.Bytes()
}

func TestFramesReadAsTheyWereWritten(t *testing.T) {
	want, data := sample()
	got, _ := copyFrames(t, data)
	require.Equal(t, want, got)
}

func FuzzFrames(f *testing.F) {
	_, data := sample()
	f.Add(data[:80])
	f.Add(data[len(data)-40:])
	f.Add([]byte("\x01\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, again := copyFrames(t, data)
		second, _ := copyFrames(t, again)
		require.Equal(t, first, second)
	})
}
