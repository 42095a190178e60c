//go:build linux

package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"
)

// A setup is how one rank is configured.
type setup struct {
	transports []string // best first
	mechanism  string
	tiny       bool
	threads    int
}

// A plan is what every process of a job derives from its seed.
type plan struct {
	seed    uint64
	name    string
	setups  [ranks]setup
	starves bool // some ranks run out of descriptors
	warm    bool // the ranks make enough collective calls for sm before the faults begin
}

var (
	mechanisms = []string{"auto", "attach", "cma", "none"}
	jobKinds   = []string{"auto", "tcp", "attach", "sm", "cma", "mixed", "none"}
)

// tinyLimits puts every queue, box, cache and window under pressure.
var tinyLimits = map[string]string{
	"comm_credit": "4k", "comm_eager_limit": "900", "comm_share_min": "1k", "transport_self_ring_size": "4k",
	"transport_sm_eager_limit": "64", "transport_sm_max_send_size": "512", "transport_sm_free_list_max": "64",
	"transport_vader_eager_limit": "64", "transport_vader_max_send_size": "512", "transport_vader_free_list_max": "64",
	"transport_vader_fbox_size": "4k", "transport_vader_fbox_budget": "8k", "transport_vader_fbox_threshold": "5",
	"transport_vader_pipeline_chunk": "256", "transport_vader_single_copy_min": "600",
	"transport_vader_log_attach_align": "12", "transport_vader_attach_max_count": "8",
}

// newPlan takes the kinds of job in turn, and tiny limits every other time, so
// that 14 seeds in a row have every pairing.
func newPlan(seed uint64) plan {
	p := plan{seed: seed, name: jobKinds[seed%uint64(len(jobKinds))]}
	d := p.dice("setups")
	p.starves, p.warm = seed%3 == 0, seed%5 != 0
	for rank := range p.setups {
		s := setup{transports: []string{"vader"}, mechanism: p.name, tiny: seed%2 == 1, threads: pick(d, 1, 2, 4)}
		switch p.name {
		case "sm", "tcp":
			s.transports, s.mechanism = []string{p.name}, "auto"
		case "mixed":
			s.transports = pick(d, []string{"vader", "sm", "tcp"}, []string{"vader", "tcp"}, []string{"sm", "tcp"}, []string{"tcp"})
			s.mechanism, s.tiny = pick(d, mechanisms...), d.oneIn(2)
		}
		p.setups[rank] = s
	}
	return p
}

func (p *plan) String() string {
	if p.name == "mixed" {
		return fmt.Sprintf("mixed: %+v", p.setups)
	}
	return fmt.Sprintf("%s, tiny limits %t", p.name, p.setups[0].tiny)
}

// longest bounds what some ranks exchange. Tiny limits can cost a switch of process
// for every few hundred bytes, and lie far below this bound too.
func longest(setups ...setup) int {
	if slices.ContainsFunc(setups, func(s setup) bool { return s.tiny }) {
		return 32*kib + 1
	}
	return maxSize
}

// transport names what joins two ranks.
func (p *plan) transport(a, b int) string {
	if a == b {
		return "self"
	}
	ours := p.setups[a].transports
	return ours[slices.IndexFunc(ours, func(name string) bool { return slices.Contains(p.setups[b].transports, name) })]
}

// attaches reports whether a rank must be able to map an owner's Alloc memory.
func (p *plan) attaches(rank, owner int) bool {
	maps := func(s setup) bool { return s.mechanism == "auto" || s.mechanism == "attach" }
	return rank == owner || p.transport(rank, owner) == "vader" && maps(p.setups[rank]) && maps(p.setups[owner])
}

// dice are the random numbers of one goroutine.
type dice struct{ *rand.Rand }

// dice returns the same numbers wherever it is given the same arguments.
func (p *plan) dice(purpose string, which ...int) dice {
	var stream uint64
	for _, c := range fmt.Append(nil, purpose, which) {
		stream = (stream + uint64(c)) * 0x9e3779b97f4a7c15
	}
	return dice{rand.New(rand.NewPCG(p.seed, stream))}
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// upTo returns a duration below a limit, as often short as long.
func (d dice) upTo(limit time.Duration) time.Duration {
	return time.Duration(d.Int64N(int64(limit))) >> d.IntN(8)
}

// sizeLimits are the lengths at which some path changes, with default or tiny limits.
var sizeLimits = []int{
	0, labelSize, 40, 64, 256, 512, 600, 900, kib, 2 * kib, 4 * kib, 6 * kib, 8 * kib, 16 * kib,
	32 * kib, 64 * kib, 128 * kib, 256 * kib, 512 * kib, mib, 2 * mib, maxSize,
}

// size returns a length up to most: at a limit, beside one, or anywhere below.
// Half of them are among the highest limits.
func (d dice) size(most int) int {
	n, _ := slices.BinarySearch(sizeLimits, most+1)
	size := pick(d, sizeLimits[pick(d, 0, max(0, n-4)):n]...)
	if d.oneIn(4) {
		return d.IntN(size + 1)
	}
	return min(max(0, size+d.IntN(3)-1), most)
}

// sizeClass returns a bound for size. Most are low, to leave time for many calls.
func (d dice) sizeClass(longest int) int {
	if d.oneIn(10) {
		return longest
	}
	return min(longest/4, pick(d, 64, kib, 8*kib, 64*kib, 128*kib, 256*kib)) + 1
}

// A fuse is a context that ends after a time, or when its error has been asked
// for often enough. That cancels a call at the very points where it looks.
type fuse struct {
	context.Context
	cancel context.CancelFunc
	looks  atomic.Int64
}

func (f *fuse) Err() error {
	if f.looks.Add(-1) == 0 {
		f.cancel()
	}
	return f.Context.Err()
}

// steady returns a context that cannot end.
func steady() *fuse { return &fuse{Context: context.Background(), cancel: func() {}} }

// short returns a context that ends soon.
func (d dice) short() *fuse {
	f := new(fuse)
	f.Context, f.cancel = context.WithTimeout(context.Background(), d.upTo(20*time.Millisecond))
	if d.oneIn(2) {
		f.looks.Store(1 + d.Int64N(pick[int64](d, 4, 16, 64)))
	}
	return f
}

// context returns one that ends soon, one that could end but does not, or one
// that cannot: comm treats each in its own way.
func (d dice) context() *fuse {
	switch d.IntN(5) {
	case 0:
		return d.short()
	case 1:
		f := new(fuse)
		f.Context, f.cancel = context.WithCancel(context.Background())
		return f
	default:
		return steady()
	}
}
