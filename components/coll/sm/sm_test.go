package sm_test

import (
	"testing"

	_ "github.com/gomca/gomca/components/coll/sm"
	"github.com/gomca/gomca/testsuite/colltest"
)

func TestConformance(t *testing.T) { colltest.Run(t, "sm") }
