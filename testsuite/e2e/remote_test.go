//go:build linux

package e2e

import (
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/singlecopy"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/commtest"
)

func (r rank) open(key []byte) *comm.Remote {
	r.t.Helper()
	remote, err := r.Open(r.ctx, key)
	r.ok(err)
	return remote
}

func (r rank) words(buf []byte) []int64 {
	words, err := comm.AsSlice[int64](buf)
	r.ok(err)
	return words
}

func TestAtomicsAgreeWithEachOtherAndTheOwner(t *testing.T) {
	t.Parallel()
	each := int64(scaled(500, 100))
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 3, p.with(), func(r rank) {
			for _, alloc := range heapAndAlloc {
				var key []byte
				var words []int64
				if r.Rank() == 0 {
					buf := r.buffer(16, alloc)
					words, key = r.words(buf), r.expose(buf, pool.ReadWrite, 1, 2).Key()
				} else {
					key = r.keyFrom(0)
				}
				remote, last := r.open(key), int64(-1)
				for range each {
					old, err := remote.FetchAdd(r.ctx, 0, 1)
					r.ok(err)
					require.Greater(t, old, last)
					last = old
					for swapped := false; !swapped; {
						old, err = remote.FetchAdd(r.ctx, 8, 0)
						r.ok(err)
						swapped, err = remote.CompareAndSwap(r.ctx, 8, old, old-2)
						r.ok(err)
					}
					if r.Rank() == 0 {
						atomic.AddInt64(&words[0], 1)
					}
				}
				r.barrier()
				if r.Rank() == 0 {
					require.Equal(t, []int64{4 * each, -6 * each}, words)
				}
			}
		})
	})
}

func TestRemoteRefusesMisuse(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			for _, alloc := range heapAndAlloc {
				buf, peer := r.buffer(64, alloc), 1-r.Rank()
				both, reading := r.expose(buf[4:], pool.ReadWrite, peer), r.expose(buf, pool.Read, peer)
				theirs, readOnly, own := r.open(r.keyFrom(peer)), r.open(r.keyFrom(peer)), r.open(both.Key())
				for _, remote := range []*comm.Remote{theirs, own} {
					require.Equal(t, 60, remote.Size())
					for _, offset := range []int{-4, 0, 53, 60} {
						_, err := remote.FetchAdd(r.ctx, offset, 1)
						require.ErrorIs(t, err, comm.ErrAccess, "offset %d", offset)
					}
					_, err := remote.FetchAdd(r.ctx, 8, 1)
					require.ErrorContains(t, err, "multiple of 8")
					require.ErrorIs(t, remote.Put(r.ctx, 59, []byte{1, 2}), comm.ErrAccess)
				}
				_, err := readOnly.CompareAndSwap(r.ctx, 0, 0, 1)
				require.ErrorIs(t, err, comm.ErrAccess)
				r.barrier()
				require.Equal(t, make([]byte, 64), buf)

				r.ok(both.Close())
				r.barrier()
				_, err = theirs.FetchAdd(r.ctx, 4, 1)
				require.ErrorIs(t, err, comm.ErrKey)
				require.ErrorIs(t, own.Get(r.ctx, 0, nil), comm.ErrKey)
				_, err = r.Open(r.ctx, both.Key())
				require.ErrorIs(t, err, comm.ErrKey)
				r.ok(readOnly.Get(r.ctx, 0, make([]byte, 8)))
				r.ok(readOnly.Close())
				require.ErrorIs(t, readOnly.Get(r.ctx, 0, nil), comm.ErrClosed)
				r.barrier()
				r.ok(reading.Close())
			}
		})
	})
}

func TestARemoteOnAllocMemoryNeedsNothingOfItsOwner(t *testing.T) {
	t.Parallel()
	spawn(t, 2, pathAuto.with("size_limit", "1", "leave_pinned", "0"), func(r rank) {
		pid := r.swapPIDs()
		if r.Rank() == 0 {
			buf := r.buffer(2*mib, true)
			r.expose(buf, pool.ReadWrite, 1)
			r.await(1)
			r.ok(verify(buf[8:], 1))
			require.EqualValues(t, 5, r.words(buf)[0])
			return
		}
		remote := r.open(r.keyFrom(0))
		resume := r.freeze(pid)
		r.ok(remote.Put(r.ctx, 8, pattern(2*mib-8, 1)))
		_, err := remote.FetchAdd(r.ctx, 0, 5)
		r.ok(err)
		resume()
		r.notify(0)
	})
}

func TestARemoteOutlivesItsOwnerOnlyAsAnError(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, append(p.with(), commtest.ExpectDeath(0)), func(r rank) {
			pid := r.swapPIDs()
			if r.Rank() == 0 {
				r.expose(make([]byte, mib), pool.ReadWrite, 1)
				r.await(1)
			}
			remote, buf := r.open(r.keyFrom(0)), make([]byte, mib)
			r.ok(remote.Get(r.ctx, 0, buf))
			r.ok(syscall.Kill(pid, syscall.SIGKILL))
			var err error
			for err == nil {
				if err = remote.Get(r.ctx, 0, buf); err == nil {
					_, err = remote.FetchAdd(r.ctx, 0, 1)
				}
			}
			r.gone(err, 0)
		})
	})
}

func TestViewsOfOwnWindowsTakeNoMappingEach(t *testing.T) {
	t.Parallel()
	spawn(t, 1, pathAuto.with(), func(r rank) {
		key := r.expose(r.buffer(64, true), pool.Read).Key()
		for range 70_000 {
			_, err := r.Attach(r.ctx, key)
			r.ok(err)
		}
	})
}

func TestBareNamesGovernTheAttachCache(t *testing.T) {
	t.Parallel()
	const size = 3 * mib
	for setting, wantKept := range map[string]bool{"rcache_name=flat": true, "size_limit=1m": false, "leave_pinned=0": false} {
		t.Run(setting, func(t *testing.T) {
			spawn(t, 2, pathAuto.with(strings.Split(setting, "=")...), func(r rank) {
				buf := r.buffer(size, true)
				if r.Rank() == 0 {
					copy(buf, pattern(size, 1))
					r.expose(buf, pool.Read, 1)
					r.ok(r.Send(r.ctx, 1, 1, buf))
					r.await(1)
					return
				}
				key := r.keyFrom(0)
				r.expect(0, 1, size, 1)
				r.ok(verify(r.fetch(key, size), 1))
				stats := r.Stats()
				attach := stats.Caches[0]
				require.Equal(t, "singlecopy attach", attach.Name)
				require.Equal(t, map[bool]string{true: "flat", false: "vb"}[wantKept], attach.Index)
				require.Equal(t, wantKept, attach.Bytes > 0 && attach.Hits > 0, "%v", attach)
				require.Equal(t, []int{1, size}, []int{stats.Allocations, stats.AllocBytes})
				r.notify(0)
			})
		})
	}
}

func TestPrintStatsNamesEachCache(t *testing.T) {
	t.Parallel()
	spawn(t, 1, pathAuto.with("print_stats", "1"), func(r rank) {
		r.buffer(100, true)
		log, err := os.CreateTemp(t.TempDir(), "")
		r.ok(err)
		defer func(stderr *os.File) { os.Stderr = stderr }(os.Stderr)
		os.Stderr = log
		r.ok(r.Close())
		text, err := os.ReadFile(log.Name())
		r.ok(err)
		require.Contains(t, string(text), "rank 0: singlecopy attach: index=vb hits=0 misses=0 evicted=0 bytes_held=0\n")
		require.Contains(t, string(text), "leave_pinned and size_limit had no effect")
		require.Contains(t, string(text), "rank 0: Alloc: allocations=1 bytes_in_use=100\n")
	})
}

func TestSelectingAMissingComponentFailsInit(t *testing.T) {
	try := func(name, value string) error {
		set, err := params.Load(params.Isolated(), params.With(name, value))
		require.NoError(t, err)
		c, err := comm.Init(t.Context(), comm.WithParams(set))
		if err == nil {
			err = c.Close()
		}
		return err
	}
	for _, name := range []string{"rcache_name", "cache", "pool", "comm_pool", "registrar", "singlecopy", "smsc", "coll"} {
		require.ErrorContains(t, try(name, "nosuch"), `is named "nosuch"`, name)
	}
	for name, value := range map[string]string{"registrar": "^nosuch", "smsc": "knem", "coll": "han,libnbc", "singlecopy": "xpmem"} {
		require.NoError(t, try(name, value), name)
	}
}

// A renamed is a third party's mechanism, which works as attach does.
func init() {
	singlecopy.Register(singlecopy.Component{Name: "renamed", New: func(env singlecopy.Env) (singlecopy.Mechanism, error) {
		attach, err := singlecopy.Lookup(env.Params, "attach")
		if err != nil {
			return nil, err
		}
		return attach.New(env)
	}, Check: func(set *params.Set) error {
		if useRenamed.Get(set) {
			return nil
		}
		return errors.New("it is for one test")
	}, Params: []params.Decl{useRenamed}})
}

var useRenamed = params.Bool("singlecopy_renamed_on", false, "let the component run")

func TestAThirdPartysMechanismIsUsedAndNamed(t *testing.T) {
	t.Parallel()
	spawn(t, 2, pathAuto.with("singlecopy_renamed_on", "1", "singlecopy_renamed_priority", "99"), func(r rank) {
		if r.Rank() == 0 {
			buf := r.buffer(mib, true)
			copy(buf, pattern(mib, 1))
			r.ok(r.Send(r.ctx, 1, 0, buf))
			return
		}
		r.expect(0, 0, mib, 1)
		require.Equal(t, "renamed", r.Stats().Peers[0].CopyPath)
	})
}
