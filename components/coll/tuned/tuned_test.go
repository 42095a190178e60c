package tuned_test

import (
	"testing"

	_ "github.com/gomca/gomca/components/coll/tuned"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/colltest"
)

func TestConformance(t *testing.T) { colltest.Run(t, "tuned") }

func TestConformanceWithLowThresholds(t *testing.T) {
	colltest.Run(t, "tuned", params.With("coll_tuned_ring_min", "1"), params.With("coll_tuned_segment_size", "20000"),
		params.With("coll_tuned_peers_at_once", "2"), params.With("coll_tuned_inline_total", "0"),
		params.With("coll_tuned_inline_block", "9"))
}
