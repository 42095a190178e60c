//go:build linux

package chaos

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gomca/gomca/testsuite/internal/suite"
)

var (
	kills    = flag.Int("chaos.kills", 0, "run jobs until this many ranks have been killed; 0 runs one job of each kind")
	duration = flag.Duration("chaos.time", 0, "run jobs for at least this long")
	seed     = flag.Uint64("chaos.seed", 1, "seed of the first job; each further job takes the next")
	same     = flag.Bool("chaos.same", false, "give every job the first one's seed")
	parallel = flag.Int("chaos.parallel", 1, "how many jobs run at a time")
	patience = flag.Duration("chaos.patience", time.Minute, "how long a step of a job may take before it counts as hung")
)

func TestMain(m *testing.M) {
	if order := os.Getenv(rankVar); order != "" {
		beRank(order)
		return
	}
	m.Run()
}

func TestChaos(t *testing.T) {
	noCMA := suite.TryCMA()
	if noCMA != nil && (*same || os.Getenv("CI_REQUIRE_ALL") != "") {
		t.Fatalf("needs process_vm_readv: %v", noCMA)
	}
	var total tally
	start := time.Now()
	ended, running := make(chan func()), 0
	for n := uint64(0); ; n++ {
		// A job that fails ends the run, once the others have finished.
		more := func() bool {
			return !t.Failed() && (total.kills < *kills || time.Since(start) < *duration || *kills == 0 && n < uint64(len(jobKinds)))
		}
		for ; running > 0 && (running >= *parallel || !more()); running-- {
			(<-ended)()
		}
		if !more() {
			break
		}
		j := job{plan: newPlan(*seed + n), patience: *patience}
		if *same {
			j.plan = newPlan(*seed)
		}
		if noCMA != nil && slices.ContainsFunc(j.plan.setups[:], func(s setup) bool { return s.mechanism == "cma" }) {
			t.Logf("skipping seed %d, which needs process_vm_readv: %v", j.plan.seed, noCMA)
			continue
		}
		running++
		go func() {
			err := j.run(j.torment)
			ended <- func() {
				total.add(j.tally)
				if err != nil {
					t.Errorf("seed %d (%v): %v\n%s", j.plan.seed, &j.plan, err, repeatCommand(j.plan.seed))
				}
			}
		}()
	}
	t.Log(&total)
	if total.jobs >= len(jobKinds) && !*same {
		assert.NotZero(t, total.counts[sharedCalls], counterNames[sharedCalls])
	}
	// A short run may by chance miss a rare path; a long one may not.
	if total.kills >= 200 && !*same && noCMA == nil {
		for c, name := range counterNames {
			assert.NotZero(t, total.counts[c], name)
		}
	}
}

func repeatCommand(seed uint64) string {
	return fmt.Sprintf("to repeat: go test ./testsuite/chaos -run TestChaos -timeout 0 -chaos.seed %d -chaos.same -chaos.kills 500", seed)
}
