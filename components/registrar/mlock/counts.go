package mlock

import (
	"cmp"
	"slices"
)

// A span is a half-open range of addresses.
type span struct{ start, end uintptr }

func (s span) size() uintptr { return s.end - s.start }

// counts tells how many registrations cover each address, as a step function:
// its size follows the number of registrations, not their length. Steps are
// sorted, neighbours differ, and the count before the first is zero.
type counts struct{ steps []step }

// A step gives the count from its address up to the next step's.
type step struct {
	addr  uintptr
	count int
}

func (c *counts) add(s span)    { c.adjust(s, 1) }
func (c *counts) remove(s span) { c.adjust(s, -1) }

func (c *counts) adjust(s span, delta int) {
	first := c.split(s.start)
	last := c.split(s.end)
	for i := first; i < last; i++ {
		c.steps[i].count += delta
	}
	c.merge(last)
	c.merge(first)
}

// gaps returns the parts of s whose count is zero, in order.
func (c *counts) gaps(s span) []span {
	var gaps []span
	i, _ := c.search(s.start + 1)
	for from := s.start; from < s.end; i++ {
		to := s.end
		if i < len(c.steps) {
			to = min(to, c.steps[i].addr)
		}
		if c.before(i) == 0 {
			gaps = append(gaps, span{from, to})
		}
		from = to
	}
	return gaps
}

// search returns the index of the first step at or after addr.
func (c *counts) search(addr uintptr) (i int, exact bool) {
	return slices.BinarySearchFunc(c.steps, addr, func(s step, addr uintptr) int { return cmp.Compare(s.addr, addr) })
}

// before returns the count just below step i.
func (c *counts) before(i int) int {
	if i == 0 {
		return 0
	}
	return c.steps[i-1].count
}

// split makes a step begin at addr, and returns its index.
func (c *counts) split(addr uintptr) int {
	i, exact := c.search(addr)
	if !exact {
		c.steps = slices.Insert(c.steps, i, step{addr, c.before(i)})
	}
	return i
}

// merge drops step i if it changes nothing.
func (c *counts) merge(i int) {
	if c.steps[i].count == c.before(i) {
		c.steps = slices.Delete(c.steps, i, i+1)
	}
}
