package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// launchOB1 starts Open MPI with its own transports: shared memory, or tcp if that is the setting.
func launchOB1(ctx context.Context, t *toolbox) (launch, error) {
	mpi, err := t.openMPI(ctx)
	if err != nil {
		return launch{}, err
	}
	path := mpi.sm()
	if t.setting == overTCP {
		path = mpiPath{"ob1/tcp", []string{"--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", loopback}}
	}
	return mpi.launch(t.jobKind, path), nil
}

func launchUCX(ctx context.Context, t *toolbox) (launch, error) {
	mpi, err := t.openMPI(ctx)
	if err != nil {
		return launch{}, err
	}
	return mpi.launch(t.jobKind, mpiPath{describeUCX(ctx, mpi.bin), []string{
		"--mca", "pml", "ucx", "--mca", "btl", "self",
		"--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any", "-x", "UCX_TLS=sm,self",
	}}), nil
}

// describeUCX names the UCX whose programs are in bin, or on PATH if that is empty.
func describeUCX(ctx context.Context, bin string) string {
	info, err := output(ctx, "", nil, filepath.Join(bin, "ucx_info"), "-v")
	if err != nil {
		return "UCX"
	}
	return "UCX " + versionPattern.FindString(info)
}

// openMPI is an installation, and mpi/rank.c compiled against it.
type openMPI struct {
	bin     string
	major   int
	program string
}

var versionPattern = regexp.MustCompile(`(\d+)\.\d+\.\d+`)

func (t *toolbox) openMPI(ctx context.Context) (*openMPI, error) {
	if t.mpi != nil {
		return t.mpi, nil
	}
	mpirun := "mpirun"
	if t.mpiDir != "" {
		mpirun = filepath.Join(t.mpiDir, "bin", mpirun)
	}
	const remedy = "install Open MPI and pass its folder as -mpi, or use -peers none"
	mpirun, err := exec.LookPath(mpirun)
	if err != nil {
		return nil, fmt.Errorf("%w: %s", err, remedy)
	}
	banner, err := output(ctx, "", nil, mpirun, "--version")
	if err != nil {
		return nil, err
	}
	version := versionPattern.FindStringSubmatch(banner)
	if version == nil || !strings.Contains(banner, "Open MPI") && !strings.Contains(banner, "OpenRTE") {
		return nil, fmt.Errorf("%s is not Open MPI's: %s", mpirun, remedy)
	}
	mpi := &openMPI{bin: filepath.Dir(mpirun), program: filepath.Join(t.dir, "mpi-rank")}
	if mpi.major, err = strconv.Atoi(version[1]); err != nil {
		return nil, fmt.Errorf("the version of %s: %w", mpirun, err)
	}

	// A packaged mpicc may name the compiler that built it, which need not be installed here.
	mpicc := filepath.Join(mpi.bin, "mpicc")
	var env []string
	if compiler, err := output(ctx, "", nil, mpicc, "--showme:command"); err == nil && compiler != "" {
		if _, err := exec.LookPath(strings.Fields(compiler)[0]); err != nil {
			env = []string{"OMPI_CC=cc"}
		}
	}
	if err := t.compileMPIRank(ctx, mpi.program, env, mpicc); err != nil {
		return nil, err
	}
	t.mpi = mpi
	return mpi, nil
}

// compileMPIRank makes a program of mpi/rank.c.
func (t *toolbox) compileMPIRank(ctx context.Context, program string, env []string, compiler string, flags ...string) error {
	source, err := t.source("mpi/rank.c")
	if err != nil {
		return err
	}
	_, err = output(ctx, "", env, append([]string{compiler, "-std=c11", "-O2", "-o", program, source}, flags...)...)
	return err
}

// An mpiPath is the flags that select one of Open MPI's ways, and its description.
type mpiPath struct {
	about string
	flags []string
}

func (m *openMPI) sm() mpiPath {
	btl := "sm"
	if m.major < 5 {
		btl = "vader"
	}
	return mpiPath{"ob1/" + btl, []string{"--mca", "pml", "ob1", "--mca", "btl", "self," + btl}}
}

// launch starts a job. The ranks of a crowded one yield the processor after each empty poll.
// Beside busy processes they sleep briefly instead, since a yield would give away a whole time slice.
func (m *openMPI) launch(kind jobKind, path mpiPath) launch {
	placement := []string{"--bind-to", "none"}
	if kind.binds() {
		placement = []string{"--bind-to", "core", "--map-by", "core"}
	}
	if kind.crowded() {
		placement = append(placement, "--oversubscribe", "--mca", "mpi_yield_when_idle", "1")
	}
	if kind.setting == withStrangers {
		placement = append(placement, "--mca", "threads_pthreads_yield_strategy", "nanosleep")
	}
	mpirun := []string{filepath.Join(m.bin, "mpirun"), "-n", strconv.Itoa(kind.ranks), "-x", protocol.SocketEnv}
	return launch{
		argv:  slices.Concat(mpirun, placement, path.flags, []string{m.program}),
		env:   []string{"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"},
		ranks: kind.ranks,
		about: path.about,
	}
}
