package tcp_test

import (
	"testing"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/testsuite/transporttest"
)

func TestConformance(t *testing.T) { transporttest.Run(t, "tcp") }
