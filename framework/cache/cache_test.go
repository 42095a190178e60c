package cache_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// scripted gives the same answer to every call, and counts the calls.
type scripted struct {
	answer        cache.Entry
	err           error
	calls, closes int
}

func (s *scripted) Insert(cache.Entry) error { s.calls++; return s.err }

func (s *scripted) Delete(cache.Entry) (bool, error) { s.calls++; return true, s.err }

func (s *scripted) Cover(cache.Range) (cache.Entry, bool, error) {
	s.calls++
	return s.answer, true, s.err
}

func (s *scripted) Overlaps(dst []cache.Entry, _ cache.Range) ([]cache.Entry, error) {
	s.calls++
	return append(dst, s.answer), s.err
}

func (s *scripted) Close() error { s.closes++; return s.err }

var (
	script  *scripted
	errLost = errors.New("lost")
	some    = cache.Range{Start: 1, End: 2}
)

func init() {
	for _, c := range []cache.Component{
		{Name: "aside", Priority: 90, New: func(*params.Set) (cache.Driver, error) { return nil, registry.Unavailable("no device") }},
		{Name: "scripted", Priority: 3, New: func(*params.Set) (cache.Driver, error) { return script, nil }},
		{Name: "failing", Priority: 2, New: func(*params.Set) (cache.Driver, error) { return nil, errLost }},
		{Name: "hollow", Priority: 1, New: func(*params.Set) (cache.Driver, error) { return nil, nil }},
	} {
		c.Help = "for tests"
		cache.Register(c)
	}
}

func open(t *testing.T, name string, opts ...params.Option) (*cache.Cache, error) {
	t.Helper()
	set, err := params.Load(append(opts, params.Isolated())...)
	require.NoError(t, err)
	return cache.Open(set, name)
}

func openScripted(t *testing.T, s *scripted) *cache.Cache {
	t.Helper()
	script = s
	c, err := open(t, "scripted")
	require.NoError(t, err)
	return c
}

var calls = map[string]func(*cache.Cache, cache.Range) error{
	"Insert":   func(c *cache.Cache, r cache.Range) error { return c.Insert(cache.Entry{Range: r}) },
	"Delete":   func(c *cache.Cache, r cache.Range) error { _, err := c.Delete(cache.Entry{Range: r}); return err },
	"Cover":    func(c *cache.Cache, r cache.Range) error { _, _, err := c.Cover(r); return err },
	"Overlaps": func(c *cache.Cache, r cache.Range) error { _, err := c.Overlaps(nil, r); return err },
}

func TestOpenSelects(t *testing.T) {
	script = &scripted{}
	for _, c := range []struct{ name, param, value, want string }{
		{"", "cache", "", "vb"},
		{"", "cache", "^vb", "scripted"},
		{"", "rcache", "scripted", "scripted"},
		{"", "cache_scripted_priority", "80", "scripted"},
		{"vma", "cache", "scripted", "vb"},
	} {
		index, err := open(t, c.name, params.With(c.param, c.value))
		require.NoError(t, err, c)
		require.Equal(t, c.want, index.Name(), c)
		require.NoError(t, index.Close())
	}
}

func TestOpenSaysWhyNot(t *testing.T) {
	_, err := open(t, "absent")
	require.ErrorContains(t, err, "vb")
	_, err = open(t, "", params.With("cache", "aside"))
	require.ErrorContains(t, err, "no device")
	_, err = open(t, "", params.With("cache", "failing,hollow"))
	require.ErrorIs(t, err, errLost)
	_, err = open(t, "hollow")
	require.ErrorContains(t, err, "neither a driver nor an error")
	require.Panics(t, func() { cache.Register(cache.Component{Name: "bare"}) })
}

func TestEmptyRangeNeverReachesTheDriver(t *testing.T) {
	for name, call := range calls {
		s := &scripted{answer: cache.Entry{Range: some}}
		c := openScripted(t, s)
		require.ErrorContains(t, call(c, cache.Range{Start: 1, End: 1}), "[0x1, 0x1) is empty", name)
		require.ErrorContains(t, call(c, cache.Range{Start: 2, End: 1}), "is empty", name)
		require.NoError(t, call(c, some), name)
		require.Equal(t, 1, s.calls, name)
	}
}

func TestFailureIsFinal(t *testing.T) {
	for name, first := range calls {
		s := &scripted{err: errLost}
		c := openScripted(t, s)
		require.ErrorIs(t, first(c, some), errLost, name)
		for _, later := range calls {
			require.ErrorIs(t, later(c, some), cache.ErrFailed, name)
		}
		require.Equal(t, 1, s.calls, name)
		require.ErrorIs(t, c.Close(), errLost, name)
	}
}

func TestImpossibleAnswerIsAFailure(t *testing.T) {
	for _, name := range []string{"Cover", "Overlaps"} {
		c := openScripted(t, &scripted{answer: cache.Entry{Range: cache.Range{Start: 2, End: 3}}})
		require.ErrorIs(t, calls[name](c, some), cache.ErrFailed, name)
	}
}

func TestCloseReachesTheDriverOnce(t *testing.T) {
	s := &scripted{}
	c := openScripted(t, s)
	require.NoError(t, c.Close())
	require.NoError(t, c.Close())
	for name, call := range calls {
		require.ErrorIs(t, call(c, some), cache.ErrClosed, name)
	}
	require.Equal(t, &scripted{closes: 1}, s)
}
