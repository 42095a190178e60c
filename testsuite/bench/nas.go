package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// launchNAS returns a contender that starts the example nas with these environment variables.
func launchNAS(env ...string) contender {
	return func(ctx context.Context, t *toolbox) (launch, error) {
		program, err := t.build(ctx, "docs/examples/nas")
		if err != nil {
			return launch{}, err
		}
		l, err := t.bound(ctx, t.ranks, program, "-class", "W")
		l.env = env
		return l, err
	}
}

// runNAS times the kernels. Each round of a contender is a job of its own.
func runNAS(ctx context.Context, t *toolbox, contenders map[string]contender, _ []int, out io.Writer) error {
	rep := &report{Suite: t.suite, Unit: "one kernel of class W, with its set-up", Rounds: t.rounds, Parameters: t.mca, Machine: describeMachine()}
	for _, name := range t.contenders {
		rep.Contenders = append(rep.Contenders, contenderInfo{Name: name, Version: describeCommit(ctx)})
	}
	for _, kernel := range []string{"cg", "ft"} {
		for _, t.ranks = range []int{2, 4} {
			c := benchCase{Name: fmt.Sprintf("%s/%dranks", kernel, t.ranks)}
			if !t.cases.MatchString(c.Name) {
				continue
			}
			var lines lineTimes
			all := make([]series, len(t.contenders))
			for round := range t.rounds {
				lines.measure()
				for turn := range all {
					k := (round + turn) % len(all)
					elapsed, err := timeKernel(ctx, t, contenders[t.contenders[k]], kernel)
					if err != nil {
						return fmt.Errorf("%s, %s: %w", c.Name, t.contenders[k], err)
					}
					all[k].samples = append(all[k].samples, float64(elapsed))
				}
			}
			row := summarize(c, t.contenders, all)
			row.Line = lines
			rep.Cases = append(rep.Cases, row)
		}
	}
	if len(rep.Cases) == 0 {
		return fmt.Errorf("no case matches %q: names look like cg/2ranks", t.cases)
	}
	return rep.write(t.options, out)
}

// timeKernel runs one job, and returns the time that it prints after verifying its result.
func timeKernel(ctx context.Context, t *toolbox, start contender, kernel string) (time.Duration, error) {
	l, err := start(ctx, t)
	if err != nil {
		return 0, err
	}
	line, err := output(ctx, "", l.env, slices.Concat(l.argv, []string{"-kernel", kernel})...)
	if err != nil {
		return 0, err
	}
	_, seconds, _ := strings.Cut(line, "verified in ")
	elapsed, err := time.ParseDuration(strings.ReplaceAll(seconds, " ", ""))
	if err != nil {
		return 0, fmt.Errorf("no time in %q: %w", line, err)
	}
	return elapsed, nil
}
