package pool

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/gomca/gomca/framework/internal/element"
)

// ErrLeaked is matched by the report of [Pool.Leaks].
var ErrLeaked = errors.New("memory was leaked")

// A stack holds the innermost return addresses of a call, then zeros.
type stack [32]uintptr

// callers returns the stack of whoever called the checker's method.
func callers() (s stack) {
	runtime.Callers(3, s[:])
	return s
}

// String formats s as a goroutine's trace is, indented.
func (s stack) String() string {
	depth := slices.Index(s[:], 0)
	if depth < 0 {
		depth = len(s)
	}
	var text strings.Builder
	frames := runtime.CallersFrames(s[:depth])
	for more := depth > 0; more; {
		var f runtime.Frame
		f, more = frames.Next()
		fmt.Fprintf(&text, "\n\t%s\n\t\t%s:%d", f.Function, f.File, f.Line)
	}
	return text.String()
}

// An origin tells how an allocation or a reference came to be.
type origin struct {
	kind    string
	address uintptr
	size    int
	serial  uint64
	made    stack
}

// note is called under c.mu.
func (c *checker) note(kind string, buf []byte, made stack) origin {
	c.serial++
	return origin{kind: kind, address: element.Address(buf), size: len(buf), serial: c.serial, made: made}
}

// Leaks returns an error, matching [ErrLeaked], that lists each live allocation
// and registration with the stack that made it. The reference that Alloc took
// counts as part of its allocation. The result is nil if there are none, after
// Close, and unless the parameter pool_debug is on. Close makes the same report.
func (p *Pool) Leaks() error { return p.wrap(debugMode.Name(), p.leaks()) }

func (p *Pool) leaks() error {
	c := p.checker
	if c == nil {
		return nil
	}
	c.mu.Lock()
	references := maps.Clone(c.references)
	var leaks []origin
	for _, b := range c.blocks {
		leaks = append(leaks, b.origin)
	}
	c.mu.Unlock()

	p.mu.Lock()
	for _, a := range p.live {
		delete(references, referenceID{a.reg.slot, a.reg.generation})
	}
	p.mu.Unlock()

	if len(leaks)+len(references) == 0 {
		return nil
	}
	return fmt.Errorf("%w (allocations: %d, registrations: %d); Free or Deregister each before Close%s",
		ErrLeaked, len(leaks), len(references), describe(slices.AppendSeq(leaks, maps.Values(references))))
}

// describe lists leaks from the oldest, and prints a stack once for all that
// share it.
func describe(leaks []origin) string {
	slices.SortFunc(leaks, func(a, b origin) int { return cmp.Compare(a.serial, b.serial) })
	var order []stack
	byStack := map[stack][]origin{}
	for _, leak := range leaks {
		if byStack[leak.made] == nil {
			order = append(order, leak.made)
		}
		byStack[leak.made] = append(byStack[leak.made], leak)
	}
	var text strings.Builder
	for _, made := range order {
		for _, leak := range byStack[made] {
			fmt.Fprintf(&text, "\n%s of %d bytes at %#x", leak.kind, leak.size, leak.address)
		}
		fmt.Fprintf(&text, ", made by:%v", made)
	}
	return text.String()
}
