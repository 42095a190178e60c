// Bench times gomca beside other libraries, on the same cases, and prints ratios.
//
//	cd testsuite/bench
//	go run . [suite] [flags]
//	go run . -mpi DIR -cases '1MiB' -json out.json
//	go run . sizes -mpi DIR -chart sizes.svg
//	go run . chart -cases 'allreduce|unary' both.svg collectives.json rpc.json
//
// The suites:
//
//	messages     the default: two ranks beside Open MPI's sm, UCX and the machine's limits
//	sizes        the same at every power of two
//	conditions   the 99th percentile, a cancellable context, and unbound ranks
//	grid         the halo exchange of a cube, beside subarray datatypes
//	patterns     exchanges, wildcards, probes, many tags, bursts and changing sizes
//	crowd        with other ranks, many posted receives or many goroutines, beside without
//	collectives  collective calls on two ranks beside Open MPI's
//	access       Put, Get and FetchAdd beside Open MPI and a copy, and handing over a frame by Attach
//	values       a small struct through package value, beside as many plain bytes
//	rpc          a unary call through package rpc beside stock gRPC on a Unix socket
//	netconn      a client and a server beside the same two over a Unix socket
//	topics       a publisher and its subscribers beside iceoryx, ZeroMQ and Unix sockets
//	rcache       the rdma pool's hits beside UCX's, and leave_pinned on beside off
//	tcp          a ping-pong and a long Allreduce on loopback beside Open MPI's tcp
//	crowded      rings, collective calls and a solver on 4 to 16 unbound ranks, beside Open MPI yielding or sleeping
//	nas          the kernels CG and FT on 2 and 4 ranks, by the default coll components beside tuned alone
//	scale        whole jobs of up to 256 ranks, once each, for their time and shared memory
//
// With -impi, Intel MPI is one more peer wherever Open MPI is one. The suite crowded is meant for
// two cores, so on a larger machine start it under taskset.
//
// A machine's speed drifts within seconds, so long runs one after another compare nothing. Instead
// every contender's job stays alive, asleep in a read of the driver's socket, and is woken for
// rounds of a few milliseconds. The contenders of a case run back to back, in an order that
// rotates, and each round visits every case, so that a case's samples span the whole run. Around
// each turn the driver times one cache line between the first two cores. A case has one row for the
// rounds in which they were near and one for those in which they were far, and a figure is the median
// of its row's rounds.
//
// A new benchmark is an entry in suites, with a loop for each new operation in its
// contenders. A new rival is an entry in a suite's contenders: any program that speaks
// internal/protocol.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// options is the command line.
type options struct {
	suite        string
	contenders   []string // the subject, then its peers
	cases        *regexp.Regexp
	sizes        []int // nil means the suite's own
	rounds       int
	roundTime    time.Duration
	mpiDir       string
	intelDir     string
	intelInclude string
	mca          []string // name=value
	otherRank    string
	cpuProfile   string
	jsonPath     string
	chartPath    string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := dispatch(ctx, os.Args[1:])
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func dispatch(ctx context.Context, args []string) error {
	if len(args) > 0 && args[0] == "chart" {
		return chartSaved(args[1:], os.Stderr)
	}
	opts, err := parseOptions(args, os.Stderr)
	if err != nil {
		return err
	}
	return run(ctx, opts, os.Stdout)
}

func parseOptions(args []string, usage io.Writer) (*options, error) {
	o := &options{suite: "messages"}
	if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		o.suite, args = args[0], args[1:]
	}
	s, ok := suites[o.suite]
	if !ok {
		return nil, fmt.Errorf("no suite %q: choose from %s", o.suite, names(suites))
	}

	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	flags.Usage = func() {
		fmt.Fprintf(usage, "usage: go run . [suite] [flags]\n       %s\nsuites: %s\n", chartUsage, names(suites))
		flags.PrintDefaults()
	}
	subject := flags.String("subject", s.subject, "the `contender` whose time is divided by its peers'")
	peers := flags.String("peers", s.peers, "a `list` of contenders to compare with, or none; from "+names(s.contenders))
	cases := flags.String("cases", "", "run only the cases whose names match this `regexp`")
	flags.IntVar(&o.rounds, "rounds", 15, "rounds of each case; fewer than 15 are too few to quote")
	flags.DurationVar(&o.roundTime, "round-time", 30*time.Millisecond, "how long one contender's round should last")
	flags.StringVar(&o.mpiDir, "mpi", "", "the `folder` where Open MPI and UCX are installed (default: that of mpirun on PATH, and the system's UCX)")
	flags.StringVar(&o.intelDir, "impi", "", "the `folder` where Intel MPI is installed; it adds impi to the default peers")
	flags.StringVar(&o.intelInclude, "impi-include", "", "the `folder` of Intel MPI's or MPICH's mpi.h (default: include in the folder of -impi)")
	flags.StringVar(&o.otherRank, "other", "", "the `program` of the contender other: ./rank, built from another version of gomca")
	flags.StringVar(&o.cpuProfile, "cpuprofile", "", "write CPU profiles of gomca's ranks to `file`.0 and file.1")
	flags.StringVar(&o.jsonPath, "json", "", "also write the results, with every sample, to this `file`")
	flags.StringVar(&o.chartPath, "chart", "", "also draw the results, in this .svg or .png `file`")
	flags.Func("sizes", "a `list` of sizes to use instead of the suite's, such as 256,16KiB", func(v string) (err error) {
		o.sizes, err = parseSizes(v)
		return err
	})
	flags.Func("mca", "a gomca parameter, as `name=value`; may be repeated", func(v string) error {
		if strings.Index(v, "=") < 1 {
			return errors.New("want name=value")
		}
		o.mca = append(o.mca, v)
		return nil
	})
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q: the suite comes before the flags", flags.Arg(0))
	}
	if o.rounds < 1 || o.roundTime <= 0 || o.roundTime > maxRoundTime {
		return nil, fmt.Errorf("-rounds and -round-time must be positive, and -round-time at most %v", maxRoundTime)
	}
	var err error
	if o.cases, err = regexp.Compile(*cases); err != nil {
		return nil, fmt.Errorf("-cases: %w", err)
	}
	peersGiven := false
	flags.Visit(func(f *flag.Flag) { peersGiven = peersGiven || f.Name == "peers" })
	if o.intelDir != "" && s.contenders["impi"] != nil && !peersGiven && *subject != "impi" {
		*peers += ",impi"
	}
	o.contenders = []string{*subject}
	if *peers != "" && *peers != "none" {
		o.contenders = append(o.contenders, strings.Split(*peers, ",")...)
	}
	for i, name := range o.contenders {
		if _, ok := s.contenders[name]; !ok {
			return nil, fmt.Errorf("no contender %q: choose from %s", name, names(s.contenders))
		}
		if slices.Contains(o.contenders[:i], name) {
			return nil, fmt.Errorf("contender %q is named twice in -subject and -peers", name)
		}
	}
	return o, nil
}

func names[V any](table map[string]V) string {
	return strings.Join(slices.Sorted(maps.Keys(table)), ", ")
}

// run builds and starts the contenders, measures them and reports.
func run(ctx context.Context, o *options, out io.Writer) (err error) {
	s := suites[o.suite]
	sizes := o.sizes
	if sizes == nil {
		sizes = s.sizes
	}
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	tools := &toolbox{options: o, dir: dir}
	defer tools.close()
	if s.once != nil {
		return s.once(ctx, tools, s.contenders, sizes, out)
	}

	all := s.cases(sizes)
	cases := slices.DeleteFunc(slices.Clone(all), func(c benchCase) bool {
		return !o.cases.MatchString(c.Name) || !c.includes(o.contenders[0])
	})
	if len(cases) == 0 {
		return fmt.Errorf("no case of %s matches %q: names look like %s", o.contenders[0], o.cases, all[len(all)-1].Name)
	}

	rep := &report{Suite: o.suite, Unit: s.unit, Rounds: o.rounds, Parameters: o.mca, Machine: describeMachine()}
	var timers []timer
	for _, name := range o.contenders {
		team, startErr := startTeam(ctx, tools, name, cases)
		if startErr != nil {
			return fmt.Errorf("starting %s: %w", name, startErr)
		}
		defer func() { err = errors.Join(err, team.stop()) }()
		timers = append(timers, team)
		rep.Contenders = append(rep.Contenders, contenderInfo{Name: name, Version: team.about})
	}

	lines := make([][]lineTimes, len(cases))
	for i := range lines {
		lines[i] = make([]lineTimes, o.rounds)
	}
	samples, err := runRounds(cases, timers, o.rounds, o.roundTime, showProgress(o.rounds), func(i, round int) { lines[i][round].measure() })
	if err != nil {
		return err
	}
	for i, c := range cases {
		rep.Cases = append(rep.Cases, summarizeByDistance(c, o.contenders, samples[i], lines[i])...)
	}
	return rep.write(o, out)
}

// showProgress returns a function that counts finished rounds on standard error, if that is a terminal.
func showProgress(rounds int) func(done int) {
	info, err := os.Stderr.Stat()
	if err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return func(int) {}
	}
	return func(done int) {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
		if done < rounds {
			fmt.Fprintf(os.Stderr, "round %d of %d ", done+1, rounds)
		}
	}
}
