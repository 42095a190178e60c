package registry

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/params"
)

var (
	link     = New[int](Spec{Name: "link", Synonyms: []string{"wire"}, Version: 2, Always: []string{"self"}})
	fastSize = params.Size("link_fast_size", 64, 1, 1024, "")
	serial   atomic.Int32
)

func init() {
	link.Register(Component[int]{Name: "slow", Priority: 10, Version: 2})
	link.Register(Component[int]{
		Name: "fast", Synonyms: []string{"quick"}, Priority: 50, New: 7, Params: []params.Decl{fastSize},
		Notes: func(*params.Set) []string { return []string{"no turbo"} },
	})
	link.Register(Component[int]{Name: "self", Priority: 100})
	link.Register(Component[int]{Name: "absent", Priority: 90, Check: func(*params.Set) error { return fs.ErrNotExist }})
	link.Register(Component[int]{Name: "old", Priority: 80, Version: 1})
}

// fresh returns an empty framework. Names are never given back, so each is new.
func fresh() *Framework[int] { return New[int](Spec{Name: fmt.Sprint("fresh", serial.Add(1))}) }

func settings(t *testing.T, pairs ...string) *params.Set {
	t.Helper()
	opts := []params.Option{params.Isolated()}
	for pair := range slices.Chunk(pairs, 2) {
		opts = append(opts, params.Flag(pair[0], pair[1]))
	}
	set, err := params.Load(opts...)
	require.NoError(t, err)
	return set
}

func names(chosen []Component[int]) string {
	var out []string
	for _, c := range chosen {
		out = append(out, c.Name)
	}
	return strings.Join(out, " ")
}

func TestSelect(t *testing.T) {
	for _, c := range [][3]string{
		{"link", "", "self fast slow"},
		{"link", "slow, FAST,slow", "self fast slow"},
		{"wire", "quick", "self fast"},
		{"link", "absent", "self"},
		{"link", "^fast", "self slow"},
		{"link", "^quick,slow", "self"},
		{"link", "^ fast,^slow", "self"},
		{"link", "^self,missing,old", "self fast slow"},
		{"link_slow_priority", "51", "self slow fast"},
		{"link_slow_priority", "100", "self slow fast"},
		{"wire_quick_priority", "-1", "self slow fast"},
	} {
		chosen, err := link.Select(settings(t, c[0], c[1]))
		require.NoError(t, err, c)
		assert.Equal(t, c[2], names(chosen), c)
	}
}

func TestBadLists(t *testing.T) {
	for list, want := range map[string]string{
		"fast,^slow": "link=fast,^slow (--mca): a list either includes (a,b) or excludes (^a,b)",
		"fsat":       `no link component is named "fsat"; this program has absent, fast, old, self, slow`,
		"^fast slow": "separate names with commas",
		"^":          "is not a component's name",
		"old":        "written for version 1 of the link interface, and this program has version 2",
	} {
		_, err := link.Select(settings(t, "link", list))
		assert.ErrorContains(t, err, want)
		assert.NotErrorIs(t, err, ErrUnavailable)
	}
}

func TestNothingToSelect(t *testing.T) {
	f := fresh()
	_, err := f.Select(settings(t))
	assert.ErrorContains(t, err, importAll)
	_, err = f.Lookup(settings(t), "a")
	assert.ErrorContains(t, err, importAll)

	f.Register(Component[int]{Name: "a"})
	f.Register(Component[int]{Name: "b", Check: func(*params.Set) error { return Unavailable("no %s", "device") }})
	_, err = f.Select(settings(t, f.spec.Name, "^a"))
	assert.ErrorIs(t, err, ErrUnavailable)
	assert.ErrorContains(t, err, "a: left out by "+f.spec.Name+"=^a (--mca); b: no device")
}

func TestLookupIgnoresTheList(t *testing.T) {
	set := settings(t, "link", "^fast", "link_fast_priority", "3")
	c, err := link.Lookup(set, "Quick")
	require.NoError(t, err)
	assert.Equal(t, 7, c.New)
	assert.Equal(t, 3, c.Priority)

	_, err = link.Lookup(set, "absent")
	assert.ErrorIs(t, err, ErrUnavailable)
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = link.Lookup(set, "other")
	assert.ErrorContains(t, err, "this program has absent, fast")
}

func TestSelectionValidatesLateParameters(t *testing.T) {
	f := fresh()
	name := f.spec.Name + "_late_depth"
	good, bad := settings(t, "strict", "1", name, "3"), settings(t, name, "deep")
	f.Register(Component[int]{Name: "early"})
	_, err := f.Select(good)
	require.ErrorContains(t, err, "unknown parameter "+name)

	f.Register(Component[int]{Name: "late", Params: []params.Decl{params.Int(name, 1, 1, 9, "")}})
	_, err = f.Select(good)
	require.NoError(t, err)
	_, err = f.Lookup(bad, "late")
	assert.ErrorContains(t, err, `bad value "deep"`)
}

func TestBadRegistrationsPanic(t *testing.T) {
	for _, c := range []Component[int]{
		{Name: ""}, {Name: "Upper"}, {Name: "a,b"}, {Name: "fast"}, {Name: "quick"},
		{Name: "new", Synonyms: []string{"slow"}},
		{Name: "new", Params: []params.Decl{params.Bool("link_fast_size", false, "")}},
	} {
		assert.Panics(t, func() { link.Register(c) }, c.Name)
	}
	assert.Len(t, link.members, 5)
	assert.Panics(t, func() { New[int](Spec{Name: "link"}) })
}

func TestRegisterDuringSelection(t *testing.T) {
	f, set := fresh(), settings(t)
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			name := fmt.Sprint("c", i)
			f.Register(Component[int]{Name: name})
			chosen, err := f.Select(set)
			assert.NoError(t, err)
			assert.Contains(t, names(chosen), name)
		})
	}
	wg.Wait()
}

func TestDescribe(t *testing.T) {
	infos, err := Describe(settings(t, "link", "^slow"))
	require.NoError(t, err)
	info := infos[slices.IndexFunc(infos, func(f FrameworkInfo) bool { return f.Name == "link" })]
	var rows []string
	for _, c := range info.Components {
		rows = append(rows, fmt.Sprintln(c.Name, c.Unavailable == nil, c.Selected, c.Notes, len(c.Params)))
	}
	assert.Equal(t, `self true true [] 1
absent false false [] 1
old false false [] 1
fast true true [no turbo] 2
slow true false [] 1
`, strings.Join(rows, ""))
	assert.Error(t, link.describe(settings(t, "link", "missing")).Err)
}

func FuzzList(f *testing.F) {
	for _, seed := range []string{"fast,slow", "^quick, ^x", "a,^b", ",^"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		if chosen, err := link.Select(settings(t, "link", list)); err == nil {
			require.Contains(t, []string{"self", "self fast", "self slow", "self fast slow"}, names(chosen))
		}
	})
}
