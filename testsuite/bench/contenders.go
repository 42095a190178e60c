package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

//go:embed mpi/rank.c
var mpiSource string

const loopback = "127.0.0.0/8"

// A launch is a command that starts a contender's ranks.
type launch struct {
	argv  []string
	env   []string // added to the driver's own
	ranks int
	about string // versions that the ranks cannot tell
}

// A contender builds its programs and says how to start them.
type contender func(context.Context, *toolbox) (launch, error)

// A toolbox builds programs into a temporary folder, once each.
type toolbox struct {
	*options
	dir string
	mpi *openMPI

	stopDaemon func() // ends iceoryx's daemon, if it was started

	jobKind           // of the job being launched
	otherVersion bool // the program of -other stands in for ./rank
}

// close must follow the end of every job.
func (t *toolbox) close() {
	if t.stopDaemon != nil {
		t.stopDaemon()
	}
}

// output runs a tool in dir and returns its standard output. A failure quotes its standard error.
func output(ctx context.Context, dir string, env []string, argv ...string) (string, error) {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(string(out)), nil
}

func sourceRoot(ctx context.Context) (string, error) {
	root, err := output(ctx, "", nil, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/gomca/gomca")
	if err != nil {
		return "", fmt.Errorf("finding gomca's source (run this in testsuite/bench): %w", err)
	}
	return root, nil
}

// build compiles the Go program in a folder of gomca's source, and returns its path.
func (t *toolbox) build(ctx context.Context, pkg string) (string, error) {
	if t.otherVersion && pkg == "testsuite/bench/rank" {
		return t.otherRank, nil
	}
	program := filepath.Join(t.dir, "go-"+filepath.Base(pkg))
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	root, err := sourceRoot(ctx)
	if err != nil {
		return "", err
	}
	_, err = output(ctx, filepath.Join(root, pkg), nil, "go", "build", "-buildvcs=false", "-o", program)
	return program, err
}

// bound starts any program under gomca run, which gives the same rank of every job the same core,
// if the job is of a kind that binds.
func (t *toolbox) bound(ctx context.Context, ranks int, argv ...string) (launch, error) {
	if t.binds() {
		argv = append([]string{"--bind"}, argv...)
	}
	return t.gomcaRun(ctx, ranks, argv...)
}

// gomcaRun starts ranks with the parameters of -mca. Further flags may come before the program.
func (t *toolbox) gomcaRun(ctx context.Context, ranks int, argv ...string) (launch, error) {
	gomca, err := t.build(ctx, "cmd/gomca")
	if err != nil {
		return launch{}, err
	}
	l := launch{argv: []string{gomca, "run", "-n", strconv.Itoa(ranks)}, ranks: ranks}
	for _, setting := range t.mca {
		name, value, _ := strings.Cut(setting, "=")
		l.argv = append(l.argv, "--mca", name, value)
	}
	l.argv = append(l.argv, argv...)
	return l, nil
}

// launchGo builds and binds one of this module's programs.
func (t *toolbox) launchGo(ctx context.Context, ranks int, folder string, args ...string) (launch, error) {
	program, err := t.build(ctx, "testsuite/bench/"+folder)
	if err != nil {
		return launch{}, err
	}
	l, err := t.bound(ctx, ranks, append([]string{program}, args...)...)
	if err != nil {
		return launch{}, err
	}
	l.env = []string{protocol.ProfileEnv + "=" + t.cpuProfile}
	l.about = describeCommit(ctx)
	return l, nil
}

// describeCommit is empty outside a checkout.
func describeCommit(ctx context.Context) string {
	commit, err := output(ctx, "", nil, "git", "describe", "--always", "--dirty")
	if err != nil {
		return ""
	}
	return "commit " + commit
}

func launchGomca(ctx context.Context, t *toolbox) (launch, error) {
	l, err := t.launchGo(ctx, t.ranks, "rank", "-cancellable="+strconv.FormatBool(t.setting == cancellable))
	if t.setting == overTCP {
		l.env = append(l.env, "GOMCA_TRANSPORT=self,tcp", "GOMCA_TRANSPORT_TCP_IF_INCLUDE="+loopback)
	}
	if t.setting == overTCP || t.setting == byTuned {
		l.env = append(l.env, "GOMCA_COLL=tuned")
	}
	return l, err
}

// other returns a contender that starts the ranks of another version of gomca in the subject's
// way, to show what a change has done.
func other(subject contender) contender {
	return func(ctx context.Context, t *toolbox) (launch, error) {
		if t.otherRank == "" {
			return launch{}, errors.New("name its program with -other")
		}
		tools := *t
		tools.otherVersion = true
		l, err := subject(ctx, &tools)
		l.env, l.about = append(l.env, protocol.ProfileEnv+"="), t.otherRank // the profile is the subject's
		return l, err
	}
}

// baseline returns a contender of gomca's ranks, with these arguments, that is never the subject.
func baseline(args ...string) contender {
	return func(ctx context.Context, t *toolbox) (launch, error) {
		l, err := t.launchGo(ctx, 2, "rank", args...)
		l.env = append(l.env, protocol.ProfileEnv+"=") // the profile is the subject's
		return l, err
	}
}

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
	if err := compileMPIRank(ctx, mpi.program, env, mpicc); err != nil {
		return nil, err
	}
	t.mpi = mpi
	return mpi, nil
}

// compileMPIRank makes a program of mpi/rank.c.
func compileMPIRank(ctx context.Context, program string, env []string, compiler string, flags ...string) error {
	source := program + ".c"
	if err := os.WriteFile(source, []byte(mpiSource), 0o600); err != nil {
		return err
	}
	_, err := output(ctx, "", env, append([]string{compiler, "-std=c11", "-O2", "-o", program, source}, flags...)...)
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
func (m *openMPI) launch(kind jobKind, path mpiPath) launch {
	placement := []string{"--bind-to", "none"}
	if kind.binds() {
		placement = []string{"--bind-to", "core", "--map-by", "core"}
	}
	if kind.crowded() {
		placement = append(placement, "--oversubscribe", "--mca", "mpi_yield_when_idle", "1")
	}
	mpirun := []string{filepath.Join(m.bin, "mpirun"), "-n", strconv.Itoa(kind.ranks), "-x", protocol.SocketEnv}
	return launch{
		argv:  slices.Concat(mpirun, placement, path.flags, []string{m.program}),
		env:   []string{"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"},
		ranks: kind.ranks,
		about: path.about,
	}
}
