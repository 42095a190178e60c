package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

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

//go:embed mpi peers ucx internal/protocol/driver.h
var rivalSources embed.FS

// source returns the path of one of rivalSources, which it writes out at its first call.
func (t *toolbox) source(name string) (string, error) {
	dir := filepath.Join(t.dir, "sources")
	_, err := os.Stat(dir)
	if err != nil {
		err = os.CopyFS(dir, rivalSources)
	}
	return filepath.Join(dir, name), err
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
