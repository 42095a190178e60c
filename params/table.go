package params

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// table is the process-wide table of declared parameters.
var table = declTable{
	owners: map[string]Decl{},
	// Open MPI's names for the frameworks that gomca shares with it.
	aliases: []alias{{"transport", "btl"}, {"pool", "mpool"}, {"cache", "rcache"}},
}

type declTable struct {
	mu      sync.RWMutex
	decls   []Decl
	owners  map[string]Decl // by full name and by explicit synonym
	aliases []alias
}

// An alias lets synonym stand for the words prefix at the start of a name.
type alias struct{ prefix, synonym string }

// Declare adds parameters to the process-wide table, so that their values are
// checked, their names are known and gomca info lists them. It may be called
// at any time, and again for the same parameter. It panics, adding nothing, if
// a name or synonym belongs to another parameter.
func Declare(decls ...Decl) {
	table.mu.Lock()
	defer table.mu.Unlock()
	claimed := map[string]Decl{}
	for _, d := range decls {
		for _, name := range append([]string{d.Name()}, d.declared().synonyms...) {
			owner := cmp.Or(table.owners[name], claimed[name])
			if owner != nil && owner != d && (!slices.Contains(d.declared().shared, name) || !slices.Contains(owner.declared().shared, name)) {
				panic(fmt.Sprintf("params: cannot declare %s: the name %s already belongs to %s", d.Name(), name, owner.Name()))
			}
			claimed[name] = d
		}
	}
	for _, d := range decls {
		if !slices.Contains(table.decls, d) {
			table.decls = append(table.decls, d)
		}
	}
	for name, d := range claimed {
		table.owners[name] = d
	}
}

// Declared returns every declared parameter, sorted by name.
func Declared() []Decl {
	table.mu.RLock()
	defer table.mu.RUnlock()
	return slices.SortedFunc(slices.Values(table.decls), func(a, b Decl) int {
		return cmp.Compare(a.Name(), b.Name())
	})
}

// Lookup returns the declared parameter that answers to a name, or nil.
func Lookup(name string) Decl {
	name, _ = cleanName(name)
	for _, d := range Declared() {
		if slices.Contains(table.namesOf(d.declared()), name) {
			return d
		}
	}
	return nil
}

// Alias lets each synonym stand for prefix, alone or before an underscore, in
// the name of every parameter. The registry calls it for the synonyms of
// frameworks and components. Built in are btl for transport, mpool for pool
// and rcache for cache. It panics on a bad name.
func Alias(prefix string, synonyms ...string) {
	table.mu.Lock()
	defer table.mu.Unlock()
	for _, synonym := range synonyms {
		if a := (alias{mustName(prefix), mustName(synonym)}); !slices.Contains(table.aliases, a) {
			table.aliases = append(table.aliases, a)
		}
	}
}

// namesOf returns every name that d answers to, its full name first. An alias
// never takes a name that another parameter has declared.
func (t *declTable) namesOf(d *declaration) []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	names := append([]string{d.name}, d.synonyms...)
	// Backwards, because a component's alias is newer than its framework's
	// and must apply first: cache_vb, cache_vma, rcache_vma.
	for _, a := range slices.Backward(t.aliases) {
		for _, name := range names {
			if !hasWords(name, a.prefix) {
				continue
			}
			other := a.synonym + name[len(a.prefix):]
			if t.owners[other] == nil && !slices.Contains(names, other) {
				names = append(names, other)
			}
		}
	}
	return names
}

// hasWords reports whether name is prefix, or starts with it and an underscore.
func hasWords(name, prefix string) bool {
	rest, ok := strings.CutPrefix(name, prefix)
	return ok && (rest == "" || rest[0] == '_')
}
