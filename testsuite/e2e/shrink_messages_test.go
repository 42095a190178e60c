//go:build linux

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

func TestShrinkKeepsMessagesThatHaveComeWhole(t *testing.T) {
	t.Parallel()
	sizes := []int{0, 9, 5 * kib, 100 * kib}
	const longTag, unusedTag = 10, 11
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			dup := r.derive(r.Dup(r.ctx))
			if r.Rank() == 0 {
				long := dup.Isend(r.ctx, 1, longTag, make([]byte, 4*mib))
				for range 2 {
					for tag, size := range sizes {
						r.ok(dup.Send(r.ctx, 1, tag, pattern(size, tag)))
					}
				}
				dup.notify(1)
				r.await(1)
				r.derive(dup.Shrink(r.ctx))
				_, err := long.Wait()
				require.ErrorIs(t, err, comm.ErrBroken)
				r.barrier()
				return
			}
			fails := func(tag int) {
				_, err := dup.Recv(r.ctx, 0, tag, make([]byte, 4*mib))
				require.ErrorIs(t, err, comm.ErrBroken, "tag %d", tag)
			}
			dup.await(0)
			_, err := dup.Probe(r.ctx, 0, 1)
			r.ok(err)
			r.notify(0)
			fails(unusedTag) // so the other rank's Shrink has been heard of
			for tag, size := range sizes {
				dup.expect(0, tag, size, tag)
			}
			fails(longTag)

			r.derive(dup.Shrink(r.ctx))
			for tag, size := range sizes {
				dup.expect(comm.AnySource, comm.AnyTag, size, tag)
			}
			fails(comm.AnyTag)
			r.barrier()
		})
	}, mainPaths...)
}
