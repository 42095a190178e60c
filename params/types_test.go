package params

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func checkForms[T any](t *testing.T, p *Param[T], good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		s := load(t, Isolated(), With(p.Name(), text))
		assert.NoError(t, p.check(s))
		assert.Equal(t, want, p.Get(s), "%q", text)
	}
	for _, text := range bad {
		s := load(t, Isolated(), With(p.Name(), text))
		assert.ErrorContains(t, p.check(s), p.decl.expect, "%q", text)
		assert.Equal(t, p.def, p.Get(s))
	}
}

func TestValueForms(t *testing.T) {
	checkForms(t, Int("x", 1, -5, 100, ""),
		map[string]int{"-5": -5, "100": 100, "010": 10, "0X1f": 31, "": 1},
		"-6", "101", "1.0", "1,0", "0x", "0x-1", "99999999999999999999")
	checkForms(t, Size("x", 1, 0, math.MaxInt, ""),
		map[string]int{"4096": 4096, "4k": 4096, "4KiB": 4096, "4 KB": 4096, "0x1000": 4096, "0x1b": 27, "7B": 7, "3m": 3 << 20, "2G": 2 << 30, "1t": 1 << 40},
		"-1", "-1k", "k", "1.5M", "4,096", "4kk", "4ib", "16777216t")
	checkForms(t, Bool("x", false, ""),
		map[string]bool{"1": true, "T": true, "True": true, "yes": true, "ON": true, "enabled": true, "0": false, "f": false, "false": false, "No": false, "off": false, "disabled": false, "-1": true, "n": false},
		"1.0", "maybe")
	checkForms(t, Enum("x", "auto", []string{"auto", "cma"}, ""), map[string]string{"CMA ": "cma"}, "xpmem")
	checkForms(t, Duration("x", time.Second, 0, time.Hour, ""),
		map[string]time.Duration{"0": 0, "50us": 50 * time.Microsecond, "2 S": 2 * time.Second, "1m30s": 90 * time.Second},
		"5", "-1s", "2h", "1 0s")
	checkForms(t, List("x", nil, ""), map[string][]string{" a, b ,,": {"a", "b"}})
}

func TestListDefaultIsNotShared(t *testing.T) {
	hosts.Get(&Set{})[0] = "changed"
	assert.Equal(t, []string{"here"}, hosts.Get(&Set{}))
}

func TestDescribe(t *testing.T) {
	assert.Equal(t, Description{
		Name: "pool_demo_size_limit", Type: "size", Default: "1MiB", Range: "0 or more", Max: math.MaxInt,
		Synonyms: []string{"demo_limit", "mpool_demo_size_limit"},
	}, limit.Describe())
}

func roundTrip[T any](t *testing.T, p *Param[T], text string) {
	if v, ok := p.parse(text); ok {
		again, ok := p.parse(p.format(v))
		require.True(t, ok)
		require.Equal(t, v, again)
	}
}

func FuzzValues(f *testing.F) {
	for _, seed := range []string{"4KiB", "0x10", "-3", "on", "1.5 s", "a, b", "8388607t"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		roundTrip(t, limit, text)
		roundTrip(t, hosts, text)
		roundTrip(t, strict, text)
		roundTrip(t, Int("x", 0, math.MinInt, math.MaxInt, ""), text)
		roundTrip(t, Duration("x", 0, 0, math.MaxInt64, ""), text)
	})
}
