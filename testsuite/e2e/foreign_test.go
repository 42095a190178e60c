//go:build linux

package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// These tests are about memory that a rank has mapped but does not own, so that another process
// can replace its pages. They mean most where the XPMEM module is loaded.

// foreignSize is long enough for a single copy, and for Free to give the pages back.
const foreignSize = 4 * mib

func hasXPMEM() bool { return unix.Access("/dev/xpmem", unix.W_OK) == nil }

func (r rank) mapFile(file *os.File, protection int) []byte {
	mem, err := unix.Mmap(int(file.Fd()), 0, foreignSize, protection, unix.MAP_SHARED)
	r.ok(err)
	r.t.Cleanup(func() { require.NoError(r.t, unix.Munmap(mem)) })
	return mem
}

// sharedFile returns one file on every rank. Rank 0 makes it.
func (r rank) sharedFile() *os.File {
	name := make([]byte, unix.PathMax)
	if r.Rank() == 0 {
		made := r.t.TempDir() + "/file"
		r.ok(os.WriteFile(made, pattern(foreignSize, 0), 0o600))
		copy(name, made)
	}
	r.ok(r.Bcast(r.ctx, 0, name))
	file, err := os.OpenFile(unix.ByteSliceToString(name), os.O_RDWR, 0)
	r.ok(err)
	r.t.Cleanup(func() { require.NoError(r.t, file.Close()) })
	r.barrier()
	return file
}

// relay has rank 1 pass mem, which holds a seed's pattern, to another rank: as a message, and as a
// window. That rank then puts the next seed's pattern into it.
func (r rank) relay(mem []byte, to, seed int) {
	switch r.Rank() {
	case 1:
		r.ok(r.Send(r.ctx, to, 1, mem))
		w := r.expose(mem, pool.ReadWrite, to)
		r.await(to)
		r.ok(w.Close())
		require.NoError(r.t, verify(mem, seed+1), "after a Put")
	case to:
		r.expect(1, 1, foreignSize, seed)
		key, got := r.keyFrom(1), make([]byte, foreignSize)
		r.ok(r.Get(r.ctx, key, 0, got))
		require.NoError(r.t, verify(got, seed), "from a Get")
		r.ok(r.Put(r.ctx, key, 0, fill(got, seed+1)))
		r.notify(1)
	}
}

func TestAViewThatIsPassedOnHasItsOwnersBytes(t *testing.T) {
	t.Parallel()
	spawn(t, 3, pathAuto.with(), func(r rank) {
		for seed := 0; seed < 8; seed += 2 {
			switch r.Rank() {
			case 0:
				buf, err := r.Alloc(8 * foreignSize)
				r.ok(err)
				r.expose(fill(buf[:foreignSize], seed), pool.ReadWrite, 1)
				r.await(1)
				r.ok(verify(buf[:foreignSize], seed+1))
				r.ok(r.Free(buf))
			case 1:
				view := r.attach(r.keyFrom(0))
				r.relay(view.Bytes(), 2, seed)
				r.ok(view.Close())
				r.notify(0)
			case 2:
				r.relay(nil, 2, seed)
			}
		}
	})
}

func TestAMappedFileHasWhatAnotherProcessWrote(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			file := r.sharedFile()
			var mem []byte
			if r.Rank() == 1 {
				mem = r.mapFile(file, unix.PROT_READ|unix.PROT_WRITE)
			}
			for seed := 0; seed < 6; seed += 2 {
				if r.Rank() == 0 {
					r.ok(file.Truncate(0))
					_, err := file.WriteAt(pattern(foreignSize, seed), 0)
					r.ok(err)
				}
				r.barrier()
				r.relay(mem, 0, seed)
				r.barrier()
			}
		})
	}, pathAuto, path{"cma", "vader", "cma"}, path{"xpmem", "vader", "xpmem"})
}

// Without CMA the owner would make the store, and fault as at any other store of its program.
func TestAPutDoesNotWriteThroughAReadOnlyMapping(t *testing.T) {
	t.Parallel()
	suite.Need(t, "process_vm_readv", suite.TryCMA())
	spawn(t, 2, pathAuto.with(), func(r rank) {
		mem := r.mapFile(r.sharedFile(), unix.PROT_READ)
		if r.Rank() == 1 {
			r.expose(mem, pool.ReadWrite, 0)
		} else {
			require.Error(t, r.Put(r.ctx, r.keyFrom(1), 0, pattern(4*kib, 1)))
		}
		r.barrier()
		r.ok(verify(mem, 0))
	})
}

func TestSendsUpToTheEagerLimitDoNotWaitOnAnyHost(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string][]string{"default": nil, "xpmem": {"singlecopy", "xpmem"}, "xpmem or cma": {"singlecopy", "xpmem,cma"}} {
		t.Run(name, func(t *testing.T) {
			spawn(t, 2, pathAuto.with(settings...), func(r rank) {
				peer := 1 - r.Rank()
				for _, size := range []int{64 * kib, 100 * kib, eagerLimit} {
					r.ok(r.Send(r.ctx, peer, 0, pattern(size, r.Rank())))
					r.expect(peer, 0, size, peer)
				}
			})
		})
	}
}
