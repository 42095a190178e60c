package vb

import (
	"cmp"
	"fmt"
	"math"

	"github.com/gomca/gomca/framework/cache"
)

// A ref is a node's position in tree.nodes.
type ref int32

const (
	// none refers to a node that stays zero. Its height and reach are those of
	// an empty subtree, so reading a child needs no test.
	none ref = 0

	maxEntries = math.MaxInt32 - 1
	// keptNodes is the most storage that an emptied tree holds on to.
	keptNodes = 1024
)

type node struct {
	entry       cache.Entry
	reach       uint64 // the highest End in this subtree
	left, right ref
	height      int8
}

// A tree keeps its entries in the order of compare. Equal ones may lie on either
// side of each other. The heights of siblings differ by at most one.
type tree struct {
	nodes []node
	root  ref
	free  ref // deleted nodes, linked through left
}

func newTree() *tree { return &tree{nodes: make([]node, 1)} }

func compare(a, b cache.Entry) int {
	if a.Range.Start != b.Range.Start {
		return cmp.Compare(a.Range.Start, b.Range.Start)
	}
	if a.Range.End != b.Range.End {
		return cmp.Compare(a.Range.End, b.Range.End)
	}
	return cmp.Compare(a.ID, b.ID)
}

// Cover follows one path from the root. Left of a node that starts early enough
// every node does, so there the reach alone tells whether an answer exists.
func (t *tree) Cover(r cache.Range) (cache.Entry, bool, error) {
	nodes := t.nodes
	for n := &nodes[t.root]; n.reach >= r.End; {
		switch {
		case n.entry.Range.Start > r.Start:
			n = &nodes[n.left]
		case n.entry.Range.End >= r.End:
			return n.entry, true, nil
		case nodes[n.left].reach >= r.End:
			n = &nodes[n.left]
		default:
			n = &nodes[n.right]
		}
	}
	return cache.Entry{}, false, nil
}

func (t *tree) Overlaps(dst []cache.Entry, r cache.Range) ([]cache.Entry, error) {
	return t.collect(dst, t.root, r), nil
}

func (t *tree) collect(dst []cache.Entry, at ref, r cache.Range) []cache.Entry {
	for n := &t.nodes[at]; n.reach > r.Start; {
		if n.entry.Range.Start >= r.End {
			n = &t.nodes[n.left]
			continue
		}
		dst = t.collect(dst, n.left, r)
		if n.entry.Range.End > r.Start {
			dst = append(dst, n.entry)
		}
		n = &t.nodes[n.right]
	}
	return dst
}

func (t *tree) Insert(e cache.Entry) error {
	leaf := t.free
	switch {
	case leaf != none:
		t.free = t.nodes[leaf].left
	case len(t.nodes) > maxEntries:
		return fmt.Errorf("the tree is full at %d entries", maxEntries)
	default:
		leaf = ref(len(t.nodes))
		t.nodes = append(t.nodes, node{})
	}
	t.nodes[leaf] = node{entry: e, reach: e.Range.End, height: 1}
	t.root = t.link(t.root, leaf)
	return nil
}

// link adds leaf to the subtree at at. Like all that follow, it returns the
// subtree's new root.
func (t *tree) link(at, leaf ref) ref {
	if at == none {
		return leaf
	}
	n := &t.nodes[at]
	if compare(t.nodes[leaf].entry, n.entry) < 0 {
		n.left = t.link(n.left, leaf)
	} else {
		n.right = t.link(n.right, leaf)
	}
	return t.balance(at)
}

func (t *tree) Delete(e cache.Entry) (bool, error) {
	root, gone := t.unlink(t.root, e)
	if gone == none {
		return false, nil
	}
	if root == none && len(t.nodes) > keptNodes {
		*t = *newTree()
		return true, nil
	}
	t.nodes[gone] = node{left: t.free}
	t.root, t.free = root, gone
	return true, nil
}

// unlink takes out a node that holds e, if there is one.
func (t *tree) unlink(at ref, e cache.Entry) (root, gone ref) {
	if at == none {
		return none, none
	}
	n := &t.nodes[at]
	switch order := compare(e, n.entry); {
	case order < 0:
		n.left, gone = t.unlink(n.left, e)
	case order > 0:
		n.right, gone = t.unlink(n.right, e)
	case n.right == none:
		return n.left, at
	default:
		rest, next := t.unlinkFirst(n.right)
		t.nodes[next].left, t.nodes[next].right = n.left, rest
		return t.balance(next), at
	}
	return t.balance(at), gone
}

// unlinkFirst takes the lowest node out of a subtree that is not empty.
func (t *tree) unlinkFirst(at ref) (root, first ref) {
	n := &t.nodes[at]
	if n.left == none {
		return n.right, at
	}
	n.left, first = t.unlinkFirst(n.left)
	return t.balance(at), first
}

// balance repairs a node whose subtrees are sound and differ in height by two
// at most.
func (t *tree) balance(at ref) ref {
	n := &t.nodes[at]
	switch t.lean(at) {
	case -2:
		if t.lean(n.left) > 0 {
			n.left = t.rotateLeft(n.left)
		}
		return t.rotateRight(at)
	case 2:
		if t.lean(n.right) < 0 {
			n.right = t.rotateRight(n.right)
		}
		return t.rotateLeft(at)
	}
	return t.refresh(at)
}

// lean is how much taller a node's right subtree is than its left.
func (t *tree) lean(at ref) int8 {
	n := &t.nodes[at]
	return t.nodes[n.right].height - t.nodes[n.left].height
}

func (t *tree) rotateLeft(at ref) ref {
	up := t.nodes[at].right
	t.nodes[at].right = t.nodes[up].left
	t.nodes[up].left = t.refresh(at)
	return t.refresh(up)
}

func (t *tree) rotateRight(at ref) ref {
	up := t.nodes[at].left
	t.nodes[at].left = t.nodes[up].right
	t.nodes[up].right = t.refresh(at)
	return t.refresh(up)
}

// refresh derives a node's height and reach from its children's.
func (t *tree) refresh(at ref) ref {
	n := &t.nodes[at]
	left, right := &t.nodes[n.left], &t.nodes[n.right]
	n.height = 1 + max(left.height, right.height)
	n.reach = max(n.entry.Range.End, left.reach, right.reach)
	return at
}

func (t *tree) Close() error {
	*t = tree{}
	return nil
}
