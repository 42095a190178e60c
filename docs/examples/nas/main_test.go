// The race detector would make these tests ten times slower.

//go:build linux && !race

package main

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/commtest"
)

func solveOn(t *testing.T, ranks int, p problem, check func(error) error) {
	commtest.Run(t, ranks, func(ctx context.Context, c *comm.Comm) error {
		g, err := newGrid(ctx, c)
		if err == nil {
			_, err = p.solve(ctx, g)
		}
		return check(err)
	})
}

func TestResultsAreThePublishedOnes(t *testing.T) {
	for name, p := range problems {
		counts := []int{1, 2, 4}
		if strings.HasSuffix(name, "W") { // the same code as class S, for seconds
			counts = []int{4}
		}
		for _, ranks := range counts {
			t.Run(fmt.Sprintf("%s on %d", name, ranks), func(t *testing.T) {
				solveOn(t, ranks, p, func(err error) error { return err })
			})
		}
	}
}

func TestAnotherResultIsAnError(t *testing.T) {
	wrongCG, wrongFT := cgS, ftS
	wrongCG.zeta += 1e-8
	wrongFT.checksums = []complex128{ftS.checksums[0] + 1e-8}
	for _, p := range []problem{wrongCG, wrongFT} {
		solveOn(t, 1, p, func(err error) error {
			require.ErrorContains(t, err, "but should be")
			return nil
		})
	}
}
