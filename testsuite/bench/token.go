package main

import (
	"context"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

const tokenRanks = 8

// tokenCases lists a token of each size among more ranks than cores: on one core, then on all.
func tokenCases(sizes []int) []benchCase {
	var cases []benchCase
	for _, s := range []setting{oneCore, unbound} {
		for _, size := range sizes {
			cases = append(cases, benchCase{
				Name:     "token/" + formatSize(size) + "/" + string(s),
				Workload: protocol.Workload{Op: protocol.Token, Size: size, Window: 1},
				units:    tokenRanks,
				setting:  s,
			})
		}
	}
	return cases
}

// tokenRing returns a contender whose ranks have that environment and those arguments.
func tokenRing(env []string, args ...string) contender {
	return func(ctx context.Context, t *toolbox) (launch, error) {
		program, err := t.build(ctx, "testsuite/bench/rank")
		if err != nil {
			return launch{}, err
		}
		argv := append([]string{program}, args...)
		if t.setting == oneCore {
			argv = append(argv, "-one-core")
		}
		l, err := t.gomcaRun(ctx, tokenRanks, argv...)
		l.env, l.about = env, describeCommit(ctx)
		return l, err
	}
}
