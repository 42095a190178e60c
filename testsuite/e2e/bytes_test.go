//go:build linux

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

// The limits whose edges are tested. They are set, so that tuning a default
// cannot move an edge away from its test.
const (
	smallFragment = 4 * kib
	largeFragment = 32 * kib
	chunk         = 16 * kib
	singleCopyMin = 16 * kib
	shareMin      = 32 * kib
	eagerLimit    = 128 * kib
	boxSize       = 256 * kib
	credit        = 512 * kib
)

// tcpFirstFrame is the longest message that tcp takes in one piece. No parameter sets it.
const tcpFirstFrame = 128 * kib

var knownLimits = []string{
	"transport_sm_eager_limit", strconv.Itoa(smallFragment), "transport_sm_max_send_size", strconv.Itoa(largeFragment),
	"transport_vader_eager_limit", strconv.Itoa(smallFragment), "transport_vader_max_send_size", strconv.Itoa(largeFragment),
	"transport_vader_pipeline_chunk", strconv.Itoa(chunk), "transport_vader_single_copy_min", strconv.Itoa(singleCopyMin),
	"transport_vader_fbox_size", strconv.Itoa(boxSize), "comm_share_min", strconv.Itoa(shareMin),
	"comm_eager_limit", strconv.Itoa(eagerLimit), "comm_credit", strconv.Itoa(credit),
}

func edgeSizes() []int {
	limits := []int{1, 8, 48, 64, smallFragment, chunk, largeFragment, 64 * kib, eagerLimit, boxSize, credit, 2 * mib}
	var sizes []int
	for _, limit := range limits[:scaled(len(limits), len(limits)-3)] {
		sizes = append(sizes, limit-1, limit, limit+1)
	}
	return sizes
}

// A style is one way to write a transfer.
type style struct{ allocSource, allocTarget, immediate, cancellable bool }

func allStyles() (styles []style) {
	for i := range 16 {
		styles = append(styles, style{i&1 != 0, i&2 != 0, i&4 != 0, i&8 != 0})
	}
	return styles
}

// copyPaths lists what Stats may say of a message under knownLimits.
func (p path) copyPaths(size int, s style) []string {
	frames := "pipeline"
	if size <= chunk || p.transport == "sm" && size <= largeFragment || p == pathTCP && size <= tcpFirstFrame {
		frames = "eager"
	}
	switch {
	case p.transport != "vader", p.mechanism == "none", size < singleCopyMin:
	case p.mechanism == "cma", p.mechanism == "xpmem":
		return []string{p.mechanism}
	case s.allocSource:
		return []string{"attach"}
	case p.mechanism == "auto" && size > eagerLimit && hasXPMEM():
		return []string{"xpmem"}
	case p.mechanism == "auto" && s.immediate && size > eagerLimit:
		return []string{frames, "cma"} // if the sender is slow to start
	}
	return []string{frames, "pipeline"} // a message that lacks credit is offered first
}

// transfer moves buf from rank 0 to rank 1.
func (r rank) transfer(s style, buf []byte) (comm.Status, error) {
	ctx := context.Background()
	if s.cancellable {
		ctx = r.ctx
	}
	switch {
	case r.Rank() == 0 && s.immediate:
		return r.Isend(ctx, 1, 7, buf).Wait()
	case r.Rank() == 0:
		return comm.Status{Tag: 7, Size: len(buf)}, r.Send(ctx, 1, 7, buf)
	case s.immediate:
		return r.Irecv(ctx, 0, 7, buf).Wait()
	}
	return r.Recv(ctx, 0, 7, buf)
}

func (r rank) allocates(s style) bool { return []bool{s.allocSource, s.allocTarget}[r.Rank()] }

// checkTransfer moves one message and checks bytes, status and Stats on both sides.
func (r rank) checkTransfer(p path, s style, buf []byte, seed int) {
	if r.Rank() == 0 {
		fill(buf, seed)
	}
	status, err := r.transfer(s, buf)
	what := fmt.Sprintf("%d bytes, %+v", len(buf), s)
	require.NoError(r.t, err, what)
	require.Equal(r.t, comm.Status{Source: 0, Tag: 7, Size: len(buf)}, status, what)
	require.NoError(r.t, verify(buf, seed), what)
	stats := r.Stats().Peers[1-r.Rank()]
	require.Equal(r.t, p.transport, stats.Transport)
	require.Contains(r.t, p.copyPaths(len(buf), s), stats.CopyPath, what)
}

func TestEverySizeAndStyleGivesTheSameBytes(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(knownLimits...), func(r rank) {
			const guard = 67 // also takes the message off alignment
			sizes := edgeSizes()
			room := sizes[len(sizes)-1] + 2*guard
			memory := map[bool][]byte{false: r.buffer(room, false), true: r.buffer(room, true)}
			fence := bytes.Repeat([]byte{0xa5}, guard)
			messages, total := 0, 0
			for i, s := range allStyles() {
				if raceDetector && i%5 != 0 { // still all four pairings
					continue
				}
				for _, size := range sizes {
					buf := memory[r.allocates(s)]
					before, after := buf[:guard], buf[guard+size:][:guard]
					copy(before, fence)
					copy(after, fence)
					r.checkTransfer(p, s, buf[guard:][:size], messages)
					require.Equal(t, [][]byte{fence, fence}, [][]byte{before, after}, "around %d bytes, %+v", size, s)
					messages, total = messages+1, total+size
				}
			}
			stats := r.Stats().Peers[1-r.Rank()]
			want := [2][4]uint64{{uint64(messages), uint64(total), 0, 0}, {0, 0, uint64(messages), uint64(total)}}
			require.Equal(t, want[r.Rank()], [4]uint64{stats.MessagesSent, stats.BytesSent, stats.MessagesReceived, stats.BytesReceived})
			if attaches := p == pathAuto || p.mechanism == "attach" || p.mechanism == "xpmem"; !attaches {
				require.Zero(t, stats.AttachHits+stats.AttachMisses)
			} else if r.Rank() == 1 {
				require.Positive(t, stats.AttachMisses)
				require.Greater(t, stats.AttachHits, stats.AttachMisses)
			}
		})
	})
}

func TestLargestMessage(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(knownLimits...), func(r rank) {
			s := style{allocSource: p.mechanism == "attach", allocTarget: p.mechanism == "attach"}
			size := scaled(32*mib, 4*mib) // more than any ring, or the kernel's buffers
			if *fullCounts || p == pathAuto {
				size = scaled(256*mib, 4*mib)
			}
			r.checkTransfer(p, s, r.buffer(size, r.allocates(s)), 1)
		})
	})
}

func TestShortBufferGetsWhatFits(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(knownLimits...), func(r rank) {
			memory := map[bool][]byte{false: r.buffer(mib, false), true: r.buffer(mib, true)}
			for seed, s := range allStyles()[:scaled(16, 4)] {
				for _, size := range []int{10, 5 * kib, 70 * kib, 300 * kib} {
					for _, room := range []int{0, 1, size / 2, size - 1} {
						buf := memory[r.allocates(s)][:size]
						if r.Rank() == 0 {
							_, err := r.transfer(s, fill(buf, seed))
							r.ok(err)
							continue
						}
						if seed%3 == 0 { // so that the message is there first
							_, err := r.Probe(r.ctx, 0, 7)
							r.ok(err)
						}
						clear(buf)
						status, err := r.transfer(s, buf[:room])
						require.ErrorIs(t, err, comm.ErrTruncated)
						require.Equal(t, comm.Status{Tag: 7, Size: size}, status)
						r.ok(verify(buf[:room], seed))
						require.Equal(t, size-room, bytes.Count(buf[room:], []byte{0}), "written past %d of %d", room, size)
					}
				}
			}
		})
	})
}

func TestAllToAll(t *testing.T) {
	t.Parallel()
	sizes := []int{0, 100, 20 * kib, scaled(200*kib, 40*kib)}
	onPaths(t, func(t *testing.T, p path) {
		counts := []int{1, 3, scaled(16, 5)}
		switch p {
		case pathAuto:
			counts = append(counts, 2, 4, 7)
		case pathTCP:
			counts = []int{5}
		}
		for _, ranks := range counts {
			t.Run(strconv.Itoa(ranks), func(t *testing.T) {
				spawn(t, ranks, p.with(), func(r rank) {
					require.Equal(t, ranks, r.Size())
					var sends []comm.Request
					for tag, size := range sizes {
						buf := fill(r.buffer(size, r.Rank()%2 == 0), r.Rank()*10+tag)
						for to := range ranks {
							sends = append(sends, r.Isend(r.ctx, to, tag, buf))
						}
					}
					for from := range ranks {
						for tag, size := range sizes {
							r.expect(from, tag, size, from*10+tag)
						}
					}
					r.wait(sends...)
					r.barrier()
					for peer, stats := range r.Stats().Peers {
						require.Equal(t, peer, stats.Rank)
						require.Equal(t, map[bool]string{true: "self", false: p.transport}[peer == r.Rank()], stats.Transport)
					}
				})
			})
		}
	})
}

func TestSendingToSelf(t *testing.T) {
	run(t, 1, pathAuto.with(), func(r rank) {
		for seed, size := range edgeSizes() {
			send := r.Isend(r.ctx, 0, 1, pattern(size, seed))
			r.expect(comm.AnySource, 1, size, seed)
			r.wait(send)

			buf := make([]byte, size)
			receive := r.Irecv(r.ctx, 0, 2, buf)
			r.ok(r.Send(r.ctx, 0, 2, pattern(size, seed)))
			r.wait(receive)
			r.ok(verify(buf, seed))
		}
	})
}

// Both ranks are in one process, so that the race detector sees both.
func TestManyGoroutinesOnOnePair(t *testing.T) {
	sizes := []int{0, 8, 1000, 5 * kib, 20 * kib, 70 * kib, 140 * kib}
	onPaths(t, func(t *testing.T, p path) {
		run(t, 2, p.with(), func(r rank) {
			const goroutines, room = 32, 140 * kib
			memory := [][]byte{r.buffer(2*goroutines*room, false), r.buffer(2*goroutines*room, true)}
			r.together(goroutines, func(g int) error {
				ctx, peer := []context.Context{r.ctx, context.Background()}[g/4%2], 1-r.Rank()
				out, in := memory[g%2][2*g*room:][:room], memory[g/2%2][(2*g+1)*room:][:room]
				for i := range scaled(40, 7) {
					size := sizes[(g+i)%len(sizes)]
					receive := r.Irecv(ctx, peer, g, in)
					if err := r.Send(ctx, peer, g, fill(out[:size], g*1000+i*2+r.Rank())); err != nil {
						return err
					}
					if status, err := receive.Wait(); err != nil {
						return err
					} else if status.Size != size {
						return fmt.Errorf("goroutine %d, message %d: %+v, want %d bytes", g, i, status, size)
					}
					if err := verify(in[:size], g*1000+i*2+peer); err != nil {
						return err
					}
				}
				return nil
			})
		})
	})
}
