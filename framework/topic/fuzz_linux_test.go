package topic

import (
	"bytes"
	"crypto/rand"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/shm"
)

// FuzzHandshake shows that no bytes on the socket make either end panic, or pass a limit.
func FuzzHandshake(f *testing.F) {
	var subscribe, status bytes.Buffer
	require.NoError(f, protocol.Write(&subscribe, kindSubscribe, encodePair(1<<63, 1<<63)))
	require.NoError(f, protocol.Write(&status, kindStatus, []byte(`{"Subscribers":[{"PID":1}]}`)))
	f.Add(subscribe.Bytes())
	f.Add(status.Bytes())
	f.Fuzz(func(t *testing.T, stream []byte) {
		if r, err := readRequest(bytes.NewReader(stream)); err == nil {
			require.LessOrEqual(t, max(r.history, r.depth), uint64(maxBacklog))
		}
		if body, err := readReply(bytes.NewReader(stream), kindWelcome, pairSize); err == nil {
			require.LessOrEqual(t, len(body), maxRefusal)
		}
		if s, err := readStatus(bytes.NewReader(stream)); err == nil {
			for _, info := range s.Subscribers {
				info.Disconnect()
			}
		}
	})
}

func fuzzedTopic(t *testing.T) (p *Publisher, subscribe func(...Option) *Subscriber) {
	address := "@topic-fuzz-" + rand.Text()
	p, err := Listen(address, WithMemory(1<<20))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p, func(opts ...Option) *Subscriber {
		s, err := Subscribe(t.Context(), address, opts...)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, s.Close()) })
		return s
	}
}

// FuzzCorruptPublisher changes a word of the header or the first records. The subscriber may fail, but
// must never be given bytes that it cannot read.
func FuzzCorruptPublisher(f *testing.F) {
	for word := range uint16(recordSize / 8) {
		f.Add(uint16((headerSize+firstSeq*recordSize)/8)+word, uint64(1<<62), false)
	}
	f.Add(uint16(0), uint64(1<<64-1), false)
	f.Add(uint16(1), uint64(newSegmentID(2, 1)), false) // the messages' segment as the log
	f.Add(uint16(16), uint64(1<<64-1), true)
	f.Fuzz(func(t *testing.T, word uint16, value uint64, newestOnly bool) {
		p, subscribe := fuzzedTopic(t)
		var opts []Option
		if newestOnly {
			opts = append(opts, WithDepth(1))
		}
		s := subscribe(opts...)
		for range 3 {
			require.NoError(t, p.Send(t.Context(), make([]byte, 100)))
		}
		p.monitor.mu.Lock() // the publisher must not act on its own corruption
		defer p.monitor.mu.Unlock()
		words, at := shm.Words(p.headerMem), int(word)%((headerSize+4*recordSize)/8)
		if at >= len(words) {
			words, at = shm.Words(p.log.data), at-len(words)
		}
		corrupted := &words[at]
		defer corrupted.Store(corrupted.Swap(value))
		s.monitor.mu.Lock()
		defer s.monitor.mu.Unlock()
		for range 4 {
			var message Message
			if segment, err := s.conn.take(0, &message); err == nil {
				require.LessOrEqual(t, len(bytes.Clone(message.Bytes)), 1<<20)
				s.conn.release(0, segment)
			}
		}
	})
}

// FuzzCorruptSubscriber changes a word of one subscriber's control block. Another subscriber must still
// get every message whole, while the publisher's memory is reused several times.
func FuzzCorruptSubscriber(f *testing.F) {
	for _, word := range []uint8{0, 1, 17, 18, 19, 32, 34, 36} {
		f.Add(word, uint64(2))
		f.Add(word, uint64(1<<64-1))
	}
	f.Fuzz(func(t *testing.T, word uint8, value uint64) {
		p, subscribe := fuzzedTopic(t)
		liar, honest := subscribe(WithDepth(4)), subscribe()
		liar.monitor.mu.Lock()
		shm.Words(liar.conn.controlMem)[int(word)%(controlSize/8)].Store(value)
		liar.monitor.mu.Unlock()
		for i := range 40 {
			sent := bytes.Repeat([]byte{byte(i)}, 100<<10)
			require.NoError(t, p.Send(t.Context(), sent))
			message, err := honest.Receive(t.Context())
			require.NoError(t, err)
			require.True(t, bytes.Equal(sent, message.Bytes), "message %d", message.Seq)
			message.Release()
		}
		require.NotEmpty(t, p.Subscribers())
	})
}
