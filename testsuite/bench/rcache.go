package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// rcacheCases lists hits on 4 KiB buffers, then each registrar with one buffer of each size.
func rcacheCases(sizes []int) []benchCase {
	var cases []benchCase
	for _, op := range []protocol.Op{protocol.Mapped, protocol.Heap} {
		for _, entries := range []int{1, 1024, 16384} {
			c := benchCase{
				Name:     fmt.Sprintf("hit/%s/%d", op, entries),
				Workload: protocol.Workload{Op: op, Size: 4 * kib, Window: entries},
				units:    1,
				only:     []string{"gomca", "ucx", "ucx-lru"},
			}
			cases = append(cases, c)
		}
	}
	for _, op := range []protocol.Op{protocol.Mlock, protocol.IOUring} {
		for _, size := range sizes {
			cases = append(cases, benchCase{
				Name:     fmt.Sprintf("pin/%s/%s", op, formatSize(size)),
				Workload: protocol.Workload{Op: op, Size: size, Window: 1},
				units:    1,
				only:     []string{"gomca", "unpinned"},
			})
		}
	}
	return cases
}

func launchPool(ctx context.Context, t *toolbox) (launch, error) { return t.launchGo(ctx, 1, "rcache") }

// launchUnpinned starts the pool with leave_pinned off.
func launchUnpinned(ctx context.Context, t *toolbox) (launch, error) {
	l, err := t.launchGo(ctx, 1, "rcache", "-leave-pinned=false")
	l.env = append(l.env, protocol.ProfileEnv+"=") // the profile is the other contender's
	return l, err
}

// launchRcache starts UCX's cache with its defaults, under which it has no limit and so need not
// keep its entries in order of use.
func launchRcache(ctx context.Context, t *toolbox) (launch, error) { return t.launchUCS(ctx) }

// launchRcacheLRU starts UCX's cache with a limit and a locked order of use, as the pool has.
func launchRcacheLRU(ctx context.Context, t *toolbox) (launch, error) { return t.launchUCS(ctx, "lru") }

func (t *toolbox) launchUCS(ctx context.Context, args ...string) (launch, error) {
	program := filepath.Join(t.dir, "ucx-rcache")
	if _, err := os.Stat(program); err != nil {
		if err := t.compileRcache(ctx, program); err != nil {
			return launch{}, fmt.Errorf("install UCX with its headers and pass its folder as -mpi, or use -peers unpinned: %w", err)
		}
	}
	l, err := t.bound(ctx, 1, append([]string{program}, args...)...)
	var bin string
	if t.mpiDir != "" {
		bin = filepath.Join(t.mpiDir, "bin")
	}
	l.about = describeUCX(ctx, bin)
	return l, err
}

// compileRcache builds ucx/rcache.c against the UCX in the folder of -mpi, or else the system's.
func (t *toolbox) compileRcache(ctx context.Context, program string) error {
	source, err := t.source("ucx/rcache.c")
	if err != nil {
		return err
	}
	cc := []string{"cc", "-std=gnu11", "-O2", "-o", program, source}
	if t.mpiDir != "" {
		prefix, err := filepath.Abs(t.mpiDir)
		if err != nil {
			return err
		}
		include, lib := filepath.Join(prefix, "include"), filepath.Join(prefix, "lib")
		// Without this check the compiler would fall back on the system's UCX.
		if _, err := os.Stat(filepath.Join(include, "ucs/memory/rcache.h")); err != nil {
			return err
		}
		cc = append(cc, "-I"+include, "-L"+lib, "-Wl,-rpath,"+lib)
	}
	_, err = output(ctx, "", nil, append(cc, "-lucs", "-lucm")...)
	return err
}
