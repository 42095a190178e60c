package engine

import "math/rand/v2"

// A spanTree finds the windows over a range of addresses in time logarithmic in
// the number that are open. It is a treap in order of start, then of id.
type spanTree struct{ root *Window }

// A spanNode is the part of a Window by which it sits in the tree.
type spanNode struct {
	span
	reach       uintptr // the greatest end in this subtree
	priority    uint32  // no child has a greater one
	left, right *Window
}

func (t *spanTree) insert(w *Window, s span) {
	w.node = spanNode{span: s, reach: s.end, priority: rand.Uint32()}
	before, after := splitAt(t.root, w)
	t.root = join(join(before, w), after)
}

func (t *spanTree) remove(w *Window) {
	t.root = join(splitAt(t.root, w))
	w.node = spanNode{}
}

// overlapping returns a slice, so the caller may change the tree meanwhile.
func (t *spanTree) overlapping(s span) []*Window { return appendOverlapping(nil, t.root, s) }

func appendOverlapping(found []*Window, w *Window, s span) []*Window {
	for ; w != nil && w.node.reach > s.start; w = w.node.right {
		if found = appendOverlapping(found, w.node.left, s); w.node.start >= s.end {
			break
		}
		if w.node.overlaps(s) {
			found = append(found, w)
		}
	}
	return found
}

// splitAt divides a subtree around a window, which ends up in neither part.
func splitAt(root, at *Window) (before, after *Window) {
	switch {
	case root == nil:
		return nil, nil
	case root == at:
		return root.node.left, root.node.right
	case root.node.start < at.node.start, root.node.start == at.node.start && root.key.window < at.key.window:
		root.node.right, after = splitAt(root.node.right, at)
		return refresh(root), after
	}
	before, root.node.left = splitAt(root.node.left, at)
	return before, refresh(root)
}

// join unites two subtrees, the first of which comes wholly before the second.
func join(before, after *Window) *Window {
	switch {
	case before == nil:
		return after
	case after == nil:
		return before
	case before.node.priority > after.node.priority:
		before.node.right = join(before.node.right, after)
		return refresh(before)
	}
	after.node.left = join(before, after.node.left)
	return refresh(after)
}

// refresh recomputes w's reach after a change of its children.
func refresh(w *Window) *Window {
	n := &w.node
	n.reach = n.end
	if n.left != nil {
		n.reach = max(n.reach, n.left.node.reach)
	}
	if n.right != nil {
		n.reach = max(n.reach, n.right.node.reach)
	}
	return w
}
