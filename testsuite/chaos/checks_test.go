//go:build linux

package chaos

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gomca/gomca/framework/comm"
)

// These tests show that each check can fail.

// honestLedger has five messages from rank 1, each received in turn. Number 2 is
// empty, and number 4 has a tag of its own.
func honestLedger() ledger {
	l := ledger{from: 1, drained: true}
	for number, size := range []int{100, 100, 0, 100, 100} {
		s := send{tag: number / 4, size: size, before: number + 1, begun: true, outcome: succeeded}
		r := receipt{wantSource: 1, wantTag: comm.AnyTag, source: 1, tag: s.tag, size: size, got: size, outcome: succeeded}
		if size > 0 {
			r.label = labelOf(1, number)
		}
		l.sends, l.receipts = append(l.sends, s), append(l.receipts, r)
	}
	return l
}

func TestLedger(t *testing.T) {
	drop := func(l *ledger, i int) { l.receipts = slices.Delete(l.receipts, i, i+1) }
	add := func(l *ledger, i int, r ...receipt) { l.receipts = slices.Insert(l.receipts, i, r...) }
	swap := func(l *ledger, i, k int) { l.receipts[i], l.receipts[k] = l.receipts[k], l.receipts[i] }
	gaveUp := receipt{wantSource: 1, source: comm.AnySource, tag: comm.AnyTag, outcome: cancelled}
	death := func(want int) receipt {
		return receipt{wantSource: want, source: 1, tag: comm.AnyTag, outcome: peerGone}
	}
	for _, c := range []struct {
		name, fault string
		change      func(l *ledger)
	}{
		{"honest", "", func(*ledger) {}},
		{"lost", "lost", func(l *ledger) { drop(l, 1) }},
		{"lost and empty", "lost", func(l *ledger) { drop(l, 2) }},
		{"lost last", "lost", func(l *ledger) { drop(l, 4) }},
		{"receiver killed", "", func(l *ledger) { l.receipts[1].outcome, l.drained = unfinished, false }},
		{"repeated", "repeated", func(l *ledger) { add(l, 1, l.receipts[0]) }},
		{"repeated and empty", "lost", func(l *ledger) { add(l, 2, l.receipts[2]) }},
		{"reordered", "reordered", func(l *ledger) { swap(l, 0, 1) }},
		{"reordered across tags", "reordered", func(l *ledger) { swap(l, 3, 4) }},
		{"later tag asked for first", "", func(l *ledger) { swap(l, 3, 4); l.receipts[3].wantTag = 1 }},
		{"sent at the same time", "", func(l *ledger) { swap(l, 3, 4); l.sends[3].before = 5 }},
		{"corrupt", "corrupt", func(l *ledger) { l.receipts[1].corrupt = true }},
		{"another rank's label", "corrupt", func(l *ledger) { l.receipts[1].label = labelOf(2, 1) }},
		{"wrong size", "lost", func(l *ledger) { l.receipts[1].size++ }},
		{"wrong tag", "mismatched", func(l *ledger) { l.receipts[1].wantTag = 1 }},
		{"cancelled send", "", func(l *ledger) { drop(l, 1); l.sends[1].outcome = cancelled }},
		{"cancelled send delivered", "delivered", func(l *ledger) { l.sends[1].outcome = cancelled }},
		{"cancelled receive that keeps its message", "lost", func(l *ledger) { l.receipts[1].outcome = cancelled }},
		{"cancelled receive", "", func(l *ledger) { add(l, 0, gaveUp) }},
		{"overtaken after a cancelled receive", "reordered", func(l *ledger) { swap(l, 0, 1); add(l, 0, gaveUp) }},
		{"empty and overtaken after a cancelled receive", "overtaken", func(l *ledger) { swap(l, 2, 3); add(l, 2, gaveUp) }},
		{"given back and lost", "lost", func(l *ledger) { l.receipts[0] = gaveUp }},
		{"overtaken after a cancelled send", "reordered", func(l *ledger) { swap(l, 1, 3); drop(l, 0); l.sends[0].outcome = cancelled }},
		{"receiver closed", "", func(l *ledger) { l.receipts[1].outcome, l.drained = closed, false }},
		{"probe", "", func(l *ledger) { add(l, 2, l.receipts[2]); l.receipts[2].probe = true }},
		{"probe that consumes", "lost", func(l *ledger) { l.receipts[2].probe = true }},
		{"death before the messages", "after the report", func(l *ledger) { add(l, 0, death(1)) }},
		{"death twice", "twice", func(l *ledger) { add(l, 5, death(comm.AnySource), death(comm.AnySource)) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := honestLedger()
			c.change(&l)
			if c.fault == "" {
				require.NoError(t, l.check())
			} else {
				require.ErrorContains(t, l.check(), c.fault)
			}
		})
	}
}

func TestAnyChangedByteShows(t *testing.T) {
	n := make(noise, len(board{}.noise))
	n.randomize()
	for _, size := range []int{1, labelSize, labelSize + 1, 300} {
		payload := n.fill(make([]byte, size), labelOf(3, 77))
		good, intact := n.read(payload)
		require.True(t, intact)
		for i := range payload {
			payload[i] ^= 1
			label, intact := n.read(payload)
			require.False(t, intact && label == good, "byte %d of %d", i, size)
			payload[i] ^= 1
		}
	}
}

func TestErrorsNeedACause(t *testing.T) {
	file, err := newBoard()
	require.NoError(t, err)
	defer file.Close()
	b, unmap, err := mapBoard(int(file.Fd()))
	require.NoError(t, err)
	defer func() { require.NoError(t, unmap()) }()
	b.ranks[2].killed.Store(true)

	allowed := func(peer int, ctxErr, err error) bool {
		_, ok := b.explain(0, peer, ctxErr, err)
		return ok
	}
	gone := func(rank int) error { return &comm.PeerError{Rank: rank, Err: comm.ErrPeerGone} }
	assert.True(t, allowed(2, nil, gone(2)))
	assert.True(t, allowed(1, context.Canceled, context.Canceled))
	assert.False(t, allowed(1, nil, gone(1)), "it is alive")
	assert.False(t, allowed(1, nil, gone(2)), "the call did not need it")
	assert.False(t, allowed(2, nil, comm.ErrPeerGone), "it is not named")
	assert.False(t, allowed(1, nil, context.Canceled), "the context has not ended")
	assert.False(t, allowed(1, nil, comm.ErrClosed), "the rank has not closed")
	assert.False(t, allowed(1, nil, &comm.PeerError{Rank: 1, Err: comm.ErrAborted}), "the other side's cancelling never shows")
	assert.False(t, allowed(1, nil, errors.New("raise RLIMIT_NOFILE")), "nobody is short of descriptors")
	assert.False(t, allowed(2, context.Canceled, errors.New("anything else")))
}

func TestLeaksShow(t *testing.T) {
	time.Sleep(time.Microsecond) // as a rank does
	before, err := holdings()
	require.NoError(t, err)
	others := goleak.IgnoreCurrent()

	file, err := newBoard()
	require.NoError(t, err)
	_, unmap, err := mapBoard(int(file.Fd()))
	require.NoError(t, err)
	stop := make(chan struct{})
	go func() { <-stop }()
	err = leaks(before, others)
	for _, leak := range []string{"descriptor", "mapping", "unexpected goroutines"} {
		assert.ErrorContains(t, err, leak)
	}
	close(stop)
	require.NoError(t, errors.Join(unmap(), file.Close()))
	require.NoError(t, leaks(before, others))

	j := job{dir: t.TempDir()}
	require.NoError(t, os.WriteFile(filepath.Join(j.dir, "left"), nil, 0o600))
	require.ErrorContains(t, j.checkRemains(), "file left")
}

func TestWatchdogShowsWhereRanksWait(t *testing.T) {
	j := job{plan: newPlan(10), patience: *patience}
	err := j.run(func() error {
		j.patience = time.Millisecond // and nobody tells the ranks to end
		return j.await("every rank has ended", j.allEnded)
	})
	require.ErrorContains(t, err, "hung")
	require.ErrorContains(t, err, "[rank 7] goroutine ")
	require.ErrorContains(t, err, "[rank 7] gomca: rank 7 of 8")
}
