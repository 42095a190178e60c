package suite_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/testsuite/internal/suite"
)

func run(ctx context.Context, cases ...suite.Case) (results []suite.Result) {
	suite.Run(ctx, cases, func(r suite.Result) { results = append(results, r) })
	return results
}

var passing = suite.Case{Name: "passing", Run: func(suite.T) {}}

func TestOutcomeStaysWithItsCase(t *testing.T) {
	for name, c := range map[string]struct {
		run             func(suite.T)
		failed, skipped bool
		message         string
	}{
		"log":             {func(t suite.T) { t.Logf("n=%d", 1) }, false, false, "n=1$"},
		"error stops":     {func(t suite.T) { go t.Errorf("a"); <-t.Context().Done(); t.Errorf("b") }, true, false, "a$"},
		"fatal stops":     {func(t suite.T) { t.Fatalf("a"); t.Logf("b") }, true, false, "a$"}, //nolint:revive // it must be unreachable
		"fail now":        {func(t suite.T) { t.FailNow(); t.Logf("b") }, true, false, "^$"},   //nolint:revive // it must be unreachable
		"require":         {func(t suite.T) { require.Equal(t, 1, 2) }, true, false, "Not equal"},
		"skip":            {func(t suite.T) { t.Skipf("why"); t.Errorf("b") }, false, true, "why$"},
		"error then skip": {func(t suite.T) { t.Errorf("a"); t.Skipf("why") }, true, false, "why$"},
		"panic":           {func(suite.T) { panic("boom") }, true, false, "panic: boom"},
		"goexit":          {func(suite.T) { runtime.Goexit() }, true, false, "exited"},
		"cleanup panics":  {func(t suite.T) { t.Cleanup(func() { panic("late") }) }, true, false, "panic: late"},
	} {
		t.Run(name, func(t *testing.T) {
			results := run(t.Context(), suite.Case{Name: name, Run: c.run}, passing)
			require.Len(t, results, 2)
			assert.Equal(t, name, results[0].Name)
			assert.Equal(t, c.failed, results[0].Failed)
			assert.Equal(t, c.skipped, results[0].Skipped)
			assert.Regexp(t, c.message, strings.Join(results[0].Messages, "\n"))
			assert.False(t, results[1].Failed || results[1].Skipped)
		})
	}
}

func TestCleanupsRunInReverseAfterTheContextEnds(t *testing.T) {
	var order []string
	run(t.Context(), suite.Case{Run: func(t suite.T) {
		t.Cleanup(func() { order = append(order, fmt.Sprint(t.Context().Err())) })
		t.Cleanup(func() { order = append(order, "second"); t.FailNow() })
		order = append(order, fmt.Sprint(t.Context().Err()))
		panic("boom")
	}})
	assert.Equal(t, []string{"<nil>", "second", "context canceled"}, order)
}

// The clock of synctest moves only when every goroutine is blocked, so the time is up only at the hang.
func TestHangFailsOneCaseAndIsCleanedUp(t *testing.T) {
	synctest.Test(t, hangsAreCaught)
}

func hangsAreCaught(t *testing.T) {
	stuck := make(chan struct{})
	defer close(stuck)
	for what, hang := range map[string]func(suite.T){
		"the case":  func(suite.T) { <-stuck },
		"a cleanup": func(t suite.T) { t.Cleanup(func() { <-stuck }) },
	} {
		cleaned := make(chan struct{})
		result := suite.RunCase(t.Context(), suite.Case{Run: func(t suite.T) {
			t.Cleanup(func() { close(cleaned) })
			hang(t)
		}}, 100*time.Millisecond)
		<-cleaned
		require.True(t, result.Failed)
		require.Len(t, result.Messages, 1)
		assert.Contains(t, result.Messages[0], what+" hung")
		assert.Contains(t, result.Messages[0], "suite_test.go")
		assert.NotContains(t, result.Messages[0], "testing.tRunner", "a goroutine that is not the case's")
	}
}

func TestInterruptedRunNeverPasses(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	results := run(ctx, suite.Case{Run: func(t suite.T) { cancel(); <-t.Context().Done() }}, passing)
	require.True(t, results[0].Failed && results[1].Failed)
	assert.Contains(t, results[0].Messages[0], "interrupted")
	assert.Contains(t, results[1].Messages[0], "not run")
}

func TestMessageNamesTheCallerOfAHelper(t *testing.T) {
	helper := func(t suite.T) {
		t.Helper()
		t.Logf("here")
	}
	var line int
	results := run(t.Context(), suite.Case{Run: func(t suite.T) {
		_, _, line, _ = runtime.Caller(0)
		helper(t)
	}})
	assert.Equal(t, []string{fmt.Sprintf("suite_test.go:%d: here", line+1)}, results[0].Messages)
}

func TestCasesBecomeSubtests(t *testing.T) {
	ran := false
	suite.Test(t, []suite.Case{{Name: "Runs", Run: func(suite.T) { ran = true }}})
	assert.True(t, ran)
}

func TestFailingRunIsCutShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		waits := suite.Case{Run: func(t suite.T) {
			select {
			case <-time.After(t.Patience()):
			case <-t.Context().Done():
			}
			t.Fatalf("nothing arrived")
		}}
		start := time.Now()
		results := run(t.Context(), slices.Repeat([]suite.Case{waits}, 60)...)
		assert.Less(t, time.Since(start), suite.Slowdown()*30*time.Second)
		assert.True(t, results[0].Failed && results[1].Failed && results[59].Skipped)
	})
}
