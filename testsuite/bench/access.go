package main

import (
	"context"
	"strconv"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// accessCases lists a handover of each size beside one of 4 KiB, then a Get of each size beside a copy.
func accessCases(sizes []int) []benchCase {
	var cases []benchCase
	for _, family := range []struct {
		op         protocol.Op
		peer       string
		targetSize int
		ratio      float64
	}{{protocol.Handover, "4KiB", 64 * mib, 2}, {protocol.Get, "copy", mib, 1.2}} {
		for _, size := range sizes {
			c := benchCase{
				Name:     string(family.op) + "/" + formatSize(size),
				Workload: protocol.Workload{Op: family.op, Size: size, Window: 1, Alloc: true},
				units:    1,
				only:     []string{"gomca", family.peer},
			}
			if size == family.targetSize {
				c.targets = []target{atMost(family.ratio, family.peer)}
			}
			cases = append(cases, c)
		}
	}
	return cases
}

// launchSmallFrames starts ranks that hand over 4 KiB in every case, so that the rounds of the
// two sizes run back to back.
func launchSmallFrames(ctx context.Context, t *toolbox) (launch, error) {
	return t.launchBaseline(ctx, "-frame-size="+strconv.Itoa(4*kib))
}

// launchLocalCopy starts ranks that copy their own Alloc memory where gomca calls Get.
func launchLocalCopy(ctx context.Context, t *toolbox) (launch, error) {
	return t.launchBaseline(ctx, "-local-copy")
}

func (t *toolbox) launchBaseline(ctx context.Context, flag string) (launch, error) {
	l, err := t.launchGo(ctx, 2, "rank", flag)
	l.env = append(l.env, protocol.ProfileEnv+"=") // the profile is the subject's
	return l, err
}
