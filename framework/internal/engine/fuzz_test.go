package engine

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
)

// A tape turns a fuzzer's bytes into choices, most of them nearly right.
type tape []byte

func (t *tape) next(n int) int {
	if len(*t) == 0 {
		return 0
	}
	b := (*t)[0]
	*t = (*t)[1:]
	return int(b) % n
}

var tapeSizes = []int{0, 1, 100, testEager, 2500, 5000}

func (t *tape) size() int { return tapeSizes[t.next(len(tapeSizes))] }

func (t *tape) word() uint64 {
	switch t.next(8) {
	case 0:
		return []uint64{MaxTag, MaxTag + 1, internalTag + 1, maxEager, maxMessage, 1 << 63, math.MaxUint64}[t.next(7)]
	case 1, 2, 3:
		return uint64(t.size())
	}
	return uint64(t.next(3))
}

func (t *tape) payload() []byte {
	size := t.size()
	switch t.next(5) {
	case 0:
		return text(min(size, testChunk))
	case 1:
		return body(nil).word(t.word())
	case 2:
		region := transport.Region{Size: []int{size, t.size()}[t.next(2)], Mechanism: transport.Mechanism(t.next(3)), Preferred: t.next(2) == 0}
		return body(nil).region(region).flagged(uint64(t.next(3)), t.next(2) == 0)
	case 3:
		return body(nil).word(t.word()).region(mapped(size))
	}
	return nil
}

// FuzzFrames mixes a program's calls with any frames at all. The engine must not
// panic or spin, and every request must end when the peer does.
func FuzzFrames(f *testing.F) {
	rng := rand.NewChaCha8([32]byte{})
	for range 300 {
		seed := make([]byte, 200)
		_, _ = rng.Read(seed)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		in := tape(data[:min(len(data), 1000)])
		s := newScript(t, in.next(3))
		watchdog, _ := s.context()
		var requests []Request
		for len(in) > 0 {
			ctx := []context.Context{context.Background(), watchdog}[in.next(2)]
			switch in.next(10) {
			case 0, 1:
				requests = append(requests, s.Isend(ctx, 1, in.next(3), text(in.size())))
			case 2, 3:
				requests = append(requests, s.Irecv(ctx, 2*in.next(2)-1, in.next(4)-1, make([]byte, in.size())))
			case 4:
				s.allow([]int{0, 1, plenty}[in.next(3)])
			case 5:
				if latches := [][]atomic.Uint64{s.conn.ours, s.conn.theirs}[in.next(2)]; len(latches) > 0 {
					latches[in.next(len(latches))].Store(uint64(in.next(3)<<8 | in.next(256)))
				}
			case 6:
				if len(requests) > 0 {
					s.mu.Lock()
					s.abandon(requests[in.next(len(requests))].request, context.Canceled)
					s.mu.Unlock()
				}
			default:
				s.feed(frameEager+kind(in.next(int(frameGot-frameEager)+1)), in.word(), in.word(), in.payload())
			}
		}
		s.kill()
		s.mu.Lock()
		left := len(s.pending())
		s.mu.Unlock()
		require.Zero(t, left)
		for _, h := range requests {
			require.Equal(t, finished, h.request.stage)
			_, err := h.Wait()
			require.False(t, errors.Is(err, context.DeadlineExceeded))
		}
	})
}
