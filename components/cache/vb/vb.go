// Package vb registers the cache "vb" (synonym "vma"), a balanced tree of
// virtual address ranges. Import it for that effect, or import components/all.
//
// It is an AVL tree ordered by start address, in which each node also knows the
// highest end below it, so a search skips every subtree that stops short.
// Insert, Delete and Cover take logarithmic time however the entries overlap,
// and Overlaps at most that for each entry that it returns. Lookups allocate
// nothing. An entry takes 48 bytes of one slice that holds no pointers, so the
// collector never walks the tree. An index holds up to 2^31-2 entries.
package vb

import (
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/params"
)

func init() {
	cache.Register(cache.Component{
		Name:     "vb",
		Synonyms: []string{"vma"},
		Priority: 50,
		Help:     "a balanced tree of address ranges, logarithmic at any size",
		New:      func(*params.Set) (cache.Driver, error) { return newTree(), nil },
	})
}
