package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

// launchIntelMPI starts mpi/rank.c under Intel MPI, placed as the other contenders are.
func launchIntelMPI(ctx context.Context, t *toolbox) (launch, error) {
	program, err := t.buildForIntelMPI(ctx)
	if err != nil {
		return launch{}, err
	}
	lib := filepath.Join(t.intelDir, "lib")
	l := launch{
		argv:  []string{filepath.Join(t.intelDir, "bin", "mpiexec"), "-hosts", "127.0.0.1", "-iface", "lo", "-n", strconv.Itoa(t.ranks), program},
		env:   []string{"I_MPI_ROOT=" + t.intelDir, "LD_LIBRARY_PATH=" + lib},
		ranks: t.ranks,
	}
	if t.setting == overTCP {
		l.env = append(l.env, "I_MPI_FABRICS=ofi", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo", "FI_PROVIDER_PATH="+lib)
		l.env = append(l.env, "I_MPI_COLL_INTRANODE=pt2pt") // or its collective calls would still use shared memory
	} else {
		l.env = append(l.env, "I_MPI_FABRICS=shm")
	}
	if t.binds() {
		l.env = append(l.env, "I_MPI_PIN_DOMAIN=core", "I_MPI_PIN_ORDER=compact")
	} else {
		l.env = append(l.env, "I_MPI_PIN=off")
	}
	switch {
	case t.setting == withStrangers:
		l.env = append(l.env, "I_MPI_SPIN_COUNT=1", "I_MPI_THREAD_YIELD=3", "I_MPI_THREAD_SLEEP=0") // the shortest sleep instead
	case t.crowded():
		l.env = append(l.env, "I_MPI_SPIN_COUNT=1", "I_MPI_THREAD_YIELD=2") // sched_yield after each empty poll
	}
	return l, nil
}

// buildForIntelMPI compiles mpi/rank.c once, and returns the program's path. Intel's run-time
// package has no headers, but MPICH's serve, since the two share a binary interface.
func (t *toolbox) buildForIntelMPI(ctx context.Context) (string, error) {
	if t.intelDir == "" {
		return "", errors.New("install Intel MPI and pass its folder as -impi")
	}
	program := filepath.Join(t.dir, "impi-rank")
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	include := cmp.Or(t.intelInclude, filepath.Join(t.intelDir, "include"))
	if _, err := os.Stat(filepath.Join(include, "mpi.h")); err != nil {
		return "", fmt.Errorf("%w: pass the folder of Intel MPI's or MPICH's mpi.h as -impi-include", err)
	}
	lib := filepath.Join(t.intelDir, "lib")
	return program, t.compileMPIRank(ctx, program, nil, "cc", "-I", include, "-L", lib, "-Wl,-rpath,"+lib, "-lmpi")
}
