package coll

import (
	"fmt"
	"slices"
)

// A Module is a component's state for one communicator. Its functions are called one at a time.
type Module struct {
	// Algorithms take the place of the component's own, for this communicator. They do so in the middle of
	// a program, so a reduction must group its operands as the one that it replaces does.
	Algorithms Algorithms
	// Compare, if set, takes the place of the messages in which the ranks compare their arguments,
	// in every call. It must bring each other rank's [Comparison.Signature] to [Comparison.Add], and
	// so cannot return before all have entered the call. It may pass data along, but must not
	// change the call's buffers.
	//
	// Algorithms then run for data of every length, and their Inline is ignored.
	Compare func(g *Group, c *Comparison) error
	// Close, if set, is called when the communicator is closed or broken, or another rank has declined.
	// Afterwards the framework unmaps the module's [Shared] memory.
	Close func()

	_ struct{}
}

// An Opener makes a module, or declines by returning nil. It is called on all ranks at the end of one
// call, and may communicate. Others are the algorithms that the communicator has used so far, to which
// the module may pass a call on. An error fails that call, so it should only be one of g.
type Opener func(g *Group, others Algorithms) (*Module, error)

// Modules returns the algorithms of a component that has a module for each communicator. The
// component may add algorithms of its own, which serve wherever there is no module.
//
// A communicator is offered to the openers only once it has made 16 calls, of which those with long
// data count fourfold, so one that is hardly used costs nothing. It gets the module of the first
// component, by priority, that no rank declines. Components behind one that supplies all calls are not
// asked. If it gets none, it is offered again each time that it has made four times as many calls.
func Modules(open Opener) Algorithms { return Algorithms{opener: {open: open}} }

// HasModules reports whether the component's algorithms came from [Modules].
func (s Supplier) HasModules() bool { return s.Algorithms[opener].open != nil }

// suppliesAll reports whether the component has an algorithm of its own for every call.
func (s Supplier) suppliesAll() bool {
	for kind := range Kind(Supplied) {
		if s.Algorithms[kind].Run == nil {
			return false
		}
	}
	return true
}

const (
	// opener is the key under which Algorithms hold an Opener.
	opener Kind = 0xfe

	firstOffer = 16
	longCall   = 4
)

// A Signature is the arguments of a call on one rank, in the form in which ranks compare them.
type Signature [signatureSize]byte

// A Comparison is the step of a call in which the ranks compare their arguments.
type Comparison struct {
	// Args are this rank's, or nil if no algorithm of the module will run whatever the others say.
	// Kind is then meaningless. The framework has yet to see to the overlaps that the Kind spares
	// its algorithm, and the ranks of a Bcast other than the root have no Send and may have no Recv.
	Args *Args
	Kind Kind
	// Signature is this rank's.
	Signature Signature

	all     *signature // of this rank, and those that have been added
	summed  bool
	differs bool
	added   int
}

// Add takes the signature of another rank.
func (c *Comparison) Add(theirs *Signature) {
	c.added++
	if *theirs != c.Signature || c.summed {
		c.merge(theirs)
	}
}

func (c *Comparison) merge(theirs *Signature) {
	decoded := decodeSignature((*[signatureSize]byte)(theirs))
	matches := c.all.merge(&decoded)
	c.differs = c.differs || !matches
}

// Runs reports, once every signature has been added, whether the module's algorithm will now be run.
// The answer is the same on all ranks.
func (c *Comparison) Runs() bool {
	return c.Args != nil && !c.differs && !c.all.unidentified && (c.all.number == 0 || !c.all.traits().has(uneven))
}

// compareInModule has the module compare a call. It reports whether that is all the comparing that the
// call needs. If not, all ranks go on to the agreement, which words any error, and carries the short
// data of other components' algorithms.
func (d *Driver) compareInModule(a *agreement, inModule bool) (settled bool, err error) {
	c := &d.comparison
	c.Args, c.all, c.summed, c.differs, c.added = nil, &a.signature, a.summed(), false, 0
	if inModule && a.kind != objection && a.kind != Barrier {
		c.Args, c.Kind = &d.args, kinds[a.kind].algorithm
	}
	a.encode(c.Signature[:])
	if err := d.module.Compare(&d.Group, c); err != nil {
		return false, err
	}
	if c.added != d.size-1 {
		return false, fmt.Errorf("coll component %s has compared the signatures of %d other ranks, of %d", d.moduleOf, c.added, d.size-1)
	}
	settled = c.Runs() || a.kind == Barrier && !c.differs
	if !settled {
		a.signature = decodeSignature((*[signatureSize]byte)(&c.Signature))
	}
	return settled, nil
}

// countCall follows a call that has succeeded, and offers the communicator to the openers when it is time.
// All ranks count alike, since the agreement has told them all whether the data was long.
func (d *Driver) countCall(long bool) error {
	d.calls++
	if long {
		d.calls += longCall - 1
	}
	if d.calls < d.nextOffer {
		return nil
	}
	d.nextOffer *= 4
	return d.offer()
}

// OpenModule offers the communicator to the openers now. It is collective, and is for tests.
func (d *Driver) OpenModule() (opened bool, err error) {
	err = d.offer()
	d.releaseWorkspace(err)
	return d.module != nil, err
}

func (d *Driver) offer() error {
	for i, s := range d.suppliers {
		if i > 0 && d.suppliers[i-1].suppliesAll() {
			break // no call would reach a later module, so the user has not selected it
		}
		open := s.Algorithms[opener].open
		if open == nil || d.size == 1 {
			continue
		}
		others := Algorithms{}
		for kind, c := range d.choices {
			others[Kind(kind)] = Algorithm{Run: c.run}
		}
		d.budget = s.budget
		module, err := open(&d.Group, others)
		d.module, d.moduleOf = module, s.Name
		accepted := false
		if err == nil {
			accepted, err = d.unanimous(module != nil)
		}
		if accepted {
			return d.adopt(i)
		}
		d.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

// adopt gives the calls to the module of a supplier, except for those that a better one supplies.
func (d *Driver) adopt(index int) error {
	if err := checkAlgorithms(d.moduleOf, d.module.Algorithms); err != nil {
		return err
	}
	inModule := Supplier{Name: d.moduleOf, Algorithms: d.module.Algorithms, isModule: true}
	d.choose(slices.Insert(slices.Clone(d.suppliers), index, inModule))
	d.comparesInModule = d.module.Compare != nil
	return nil
}

// Close closes the communicator's module, if it has one. No call may be running, or follow.
func (d *Driver) Close() {
	if d.module != nil && d.module.Close != nil {
		d.module.Close()
	}
	for _, s := range d.shared {
		s.unmap()
	}
	d.module, d.shared = nil, nil
}

// unanimous reports, on every rank, whether all ranks have passed true.
func (g *Group) unanimous(yes bool) (bool, error) {
	vote := []byte{0}
	if yes {
		vote[0] = 1
	}
	err := allreduce(g, &Args{Send: Buffer{Bytes: vote}, Recv: Buffer{Bytes: vote}, Element: 1, operator: conjunction{}})
	return err == nil && vote[0] == 1, err
}

type conjunction struct{}

func (conjunction) Combine(acc, in []byte) { acc[0] &= in[0] }
