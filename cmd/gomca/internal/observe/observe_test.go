package observe

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/monitor"
)

// waiting is a rank with a call for each list of needs.
func waiting(calls ...[][]int) Rank {
	s := &monitor.Status{Quiet: time.Hour}
	for i, needs := range calls {
		s.Calls = append(s.Calls, monitor.Call{ID: uint64(i), Waited: time.Hour, Needs: needs})
	}
	return Rank{Status: s}
}

func on(ranks ...int) (needs [][]int) {
	for _, rank := range ranks {
		needs = append(needs, []int{rank})
	}
	return needs
}

func TestDeadlocks(t *testing.T) {
	anyRank, busy := [][]int{nil}, waiting(on(0))
	busy.Status.Quiet = 0
	for name, c := range map[string]struct {
		ranks  []Rank
		cycles [][]int
	}{
		"ring":                     {[]Rank{waiting(on(2)), waiting(on(0)), waiting(on(1))}, [][]int{{0, 2, 1}}},
		"two":                      {[]Rank{waiting(on(0)), waiting(on(2)), waiting(on(1))}, [][]int{{0}, {1, 2}}},
		"chain":                    {[]Rank{waiting(on(1)), waiting(on(2)), waiting()}, nil},
		"one need of two":          {[]Rank{waiting(on(2, 1)), waiting(on(0)), {}}, [][]int{{0, 1}}},
		"either of two":            {[]Rank{waiting([][]int{{1, 2}}), waiting(on(0)), {}}, nil},
		"another goroutine":        {[]Rank{waiting(on(1), on(2)), waiting(on(0)), {}}, nil},
		"any source":               {[]Rank{waiting(anyRank), waiting(anyRank)}, [][]int{{0, 1}}},
		"any source, one works":    {[]Rank{waiting(anyRank), waiting(anyRank), {}}, nil},
		"any source, one has left": {[]Rank{waiting(anyRank), {Left: true}, waiting(anyRank)}, [][]int{{0, 2}}},
		"its peer has left":        {[]Rank{waiting(on(1)), {Left: true}}, nil},
		"other calls go on":        {[]Rank{waiting(on(1)), busy}, nil},
		"a transfer moves":         {[]Rank{waiting(on(1)), waiting(nil)}, nil},
	} {
		g := newWaitGraph(c.ranks, time.Second)
		assert.Equal(t, c.cycles, g.cycles(g.stuck()), name)
	}
}

func TestOnlyNewsIsDumped(t *testing.T) {
	d := Dumper{After: time.Second}
	ranks := []Rank{waiting(on(1)), {Absence: "has not called Init"}}
	look := func() []Rank { return ranks }
	assert.Contains(t, d.Dump(time.Second, look), "rank 1 has not called Init")
	assert.Empty(t, d.Dump(2*time.Second, look))
	ranks[1] = waiting(on(0))
	assert.Contains(t, d.Dump(3*time.Second, look), "deadlock")
	assert.Empty(t, d.Dump(4*time.Second, look))
}

func TestACycleMustLastFromOneLookToTheNext(t *testing.T) {
	for name, change := range map[string]func(*Rank){
		"nothing changes": nil,
		"another call":    func(r *Rank) { r.Status.Calls[0].ID++ },
		"another need":    func(r *Rank) { r.Status.Calls[0].Needs = on(0, 1) },
		"a message":       func(r *Rank) { r.Status.Messages++ },
		"no answer":       func(r *Rank) { r.Status = nil },
	} {
		looks := 0
		dump := (&Dumper{After: time.Second}).Dump(time.Second, func() []Rank {
			ranks := []Rank{waiting(on(1)), waiting(on(0))}
			if looks == 0 && change != nil {
				change(&ranks[1])
			}
			looks++
			return ranks
		})
		assert.Equal(t, change == nil, strings.Contains(dump, "deadlock"), name)
	}
}

func TestEvenRanksAreNotCalledSlow(t *testing.T) {
	report := Report([]monitor.Summary{{Elapsed: time.Second, Waited: [8]time.Duration{time.Second / 10}, Closed: true}, {Elapsed: time.Second, Closed: true}, {}})
	assert.NotContains(t, report, "slow")
	assert.Contains(t, report, "rank 2 did not call Close")
}

func TestTraceIsBounded(t *testing.T) {
	const size = 4096
	path := filepath.Join(t.TempDir(), "trace.json")
	trace, err := CreateTrace(path, size)
	require.NoError(t, err)
	for range 3 {
		trace.Add(5, make([]monitor.Event, 500), false)
	}
	notice, err := trace.Close()
	require.NoError(t, err)
	assert.Contains(t, notice, "first 1024 calls of rank 5")
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	var events []struct{}
	require.NoError(t, json.Unmarshal(text, &events))
	assert.Len(t, events, size+1024)
}

func TestAListenerDoesNotHideASlowRank(t *testing.T) {
	const s = time.Second
	assert.Contains(t, Report([]monitor.Summary{{Elapsed: 10 * s, Waited: [8]time.Duration{10 * s, 9 * s}}, {Elapsed: 10 * s, Waited: [8]time.Duration{10 * s}}}), "rank 1 is slow")
}
