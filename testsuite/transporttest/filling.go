package transporttest

import (
	"fmt"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// fillingKeepsFrames takes a run of frames that share a header partly by Fill and
// partly by Poll, and then expects the frame behind them to be whole.
func fillingKeepsFrames(f *fixture) {
	const size, frames, seed = transport.MinFrame, 4, 5
	a, b := f.pair()
	filler := offered[transport.Filler](f, b, "Filler")
	h, behind := transport.Header{A: 7, B: 3}, one(7, size) // they differ only in B
	fill := func(dst []byte) error {
		return b.until(transport.Readable, "Fill found nothing", func() (bool, error) {
			n, _ := filler.Fill(h, dst)
			dst = dst[n:]
			return len(dst) == 0, nil
		})
	}
	sent, got := suite.Paint(make([]byte, frames*size), seed), make([]byte, frames*size)
	f.together(func() error {
		for i := range frames {
			if err := a.put(h, sent[i*size:][:size]); err != nil {
				return err
			}
		}
		return a.send(behind)
	}, func() error {
		const cut = size + size/2
		if err := fill(got[:cut]); err != nil {
			return err
		}
		header, rest, err := b.next()
		if err != nil {
			return err
		}
		n := copy(got[cut:], rest)
		b.Release()
		if header != h || n != 2*size-cut {
			return fmt.Errorf("got %d bytes with header %+v, not the rest of the frame that Fill cut", n, header)
		}
		return fill(got[2*size:])
	})
	f.must(suite.Painted(got, seed))
	n, _ := filler.Fill(h, got)
	require.Zero(f, n, "Fill took a frame with another header")
	f.must(b.receive(behind))
	n, idle := filler.Fill(h, got)
	require.True(f, n == 0 && idle, "with nothing to receive, Fill returned %d, %v", n, idle)
}
