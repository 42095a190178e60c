package coll

import (
	"bytes"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/element"
)

// A Driver makes one rank's collective calls on one communicator, one at a time. It is
// for package comm and for tests; a component never sees it.
type Driver struct {
	Group
	suppliers  []Supplier
	choices    [Supplied]choice
	maxMessage int // of the agreement, whatever call its sender is making
	components atomic.Pointer[components]

	module           *Module // nil if there is none
	moduleOf         string  // its component's name
	comparesInModule bool
	calls, nextOffer int // see countCall

	// These belong to the call under way.
	args                     Args
	sendOffsets, recvOffsets []int
	agreement                agreement
	comparison               Comparison
	route                    route
	partial                  partial
}

// components names the component behind each kind of call up to Barrier, or has "" for the framework.
type components [Barrier + 1]string

// A choice is the algorithm for one kind of call.
type choice struct {
	component string
	run       func(*Group, *Args) error
	inline    int
	inModule  bool
}

var fallback = Supplier{Name: "basic", Algorithms: Basic()}

// NewDriver gives each call to the first supplier that supplies it. All ranks must pass the
// same suppliers and hosts, which has a number for each rank that is equal on one host.
func NewDriver(suppliers []Supplier, network Network, rank int, hosts []int) *Driver {
	d := &Driver{Group: Group{network: network, rank: rank, size: len(hosts), cube: newCube(rank, len(hosts))}}
	d.place(hosts)
	d.route.Driver, d.partial.Driver = d, d
	d.suppliers, d.nextOffer = suppliers, firstOffer
	d.choose(suppliers)
	return d
}

// choose gives each call to the first supplier that has it.
func (d *Driver) choose(suppliers []Supplier) {
	var names components
	longest := maxObjection
	for kind := range Kind(Supplied) {
		supplier := fallback
		for i := len(suppliers) - 1; i >= 0; i-- {
			if _, ok := suppliers[i].Algorithms[kind]; ok {
				supplier = suppliers[i]
			}
		}
		algorithm := supplier.Algorithms[kind]
		c := choice{component: supplier.Name, run: algorithm.Run, inModule: supplier.isModule}
		names[kind] = supplier.Name
		// A message has a block for each rank at most, or two where extra ranks add theirs.
		blocks, crossing := 1, 1
		if t := kinds[kind].traits; t.has(splitSend|splitRecv) && !t.has(reduces) {
			blocks, crossing = d.size, 2*d.size
		}
		if algorithm.Inline != nil {
			c.inline = min(max(0, algorithm.Inline(&d.Group)), MaxInline/blocks)
		}
		d.choices[kind], longest = c, max(longest, crossing*(blockHeader+c.inline))
	}
	d.maxMessage = signatureSize + longest
	if d.module != nil && d.module.Compare != nil {
		names[Barrier] = d.moduleOf
	}
	d.components.Store(&names)
}

// Components names the component that supplies each call, by the call's name. It may be called at any time.
func (d *Driver) Components() map[string]string {
	names := map[string]string{}
	for kind, name := range d.components.Load() {
		if name != "" {
			names[Kind(kind).String()] = name
		}
	}
	return names
}

// maxBcastBytes is the longest broadcast for which a rank allocates.
const maxBcastBytes = 16 << 30

// Run makes a call. For BcastBytes it sets c.Recv on the ranks other than the root. After
// an error that does not match [ErrMismatch], the ranks may be at different calls, and
// sends and receives may still be pending in the network.
func (d *Driver) Run(c *Call) error {
	a := &d.agreement
	*a = agreement{}
	err := d.run(c, a)
	if err == nil && d.module == nil {
		err = d.countCall(a.long)
	}
	d.args = Args{}
	d.releaseWorkspace(err)
	return err
}

func (d *Driver) run(c *Call, a *agreement) error {
	if c.Element.size == 0 {
		c.Element = byteElement
	}
	t, choice := kinds[c.Kind].traits, &d.choices[kinds[c.Kind].algorithm]
	if err := d.compare(a, c, choice); err != nil {
		return err
	}
	switch {
	case c.Kind == Barrier:
		return nil
	case t.has(uneven) && a.number != 0:
		return d.explainImbalance(c, t)
	case a.unidentified && t.has(reduces):
		if err := d.identify(c); err != nil {
			return err
		}
		*a, d.partial = agreement{}, partial{Driver: d}
		if err := d.compare(a, c, choice); err != nil {
			return err
		}
	case c.Kind == BcastBytes && d.rank != c.Root:
		if a.number > maxBcastBytes {
			return malformed(c.Root)
		}
		c.Recv = make([]byte, a.number)
		d.args.Recv.Bytes = c.Recv
	}
	switch {
	case a.long:
		return d.runAlgorithm(choice, kinds[c.Kind].algorithm)
	case t.has(reduces):
		d.partial.deliver(c.Kind)
		return nil
	default:
		return d.route.deliver(t)
	}
}

// compare returns nil only if every rank has come with a matching call. Then a says what they know
// together, and whether the data is long, so that it has yet to be moved by the algorithm.
func (d *Driver) compare(a *agreement, c *Call, choice *choice) error {
	t := kinds[c.Kind].traits
	d.sign(a, c, t)
	if d.comparesInModule {
		settled, err := d.compareInModule(a, choice.inModule)
		if settled || err != nil {
			a.long = true
			return err
		}
	}
	d.workspace()
	switch {
	case a.kind == objection:
	case t.has(reduces):
		d.partial.total, d.partial.scans = d.args.Send.Bytes, t.has(scans)
		a.payload, a.long = &d.partial, len(c.Send) > choice.inline || a.unidentified
	default:
		a.payload, a.long = &d.route, !d.route.load(t, choice.inline)
	}
	err := d.agree(a)
	if err == nil && d.comparesInModule && d.comparison.differs {
		return fmt.Errorf("coll component %s has brought a signature that no rank had", d.moduleOf)
	}
	return err
}

// sign checks this rank's arguments, and gives the agreement their signature or an objection.
func (d *Driver) sign(a *agreement, c *Call, t traits) {
	if c.Invalid != nil {
		a.object(fmt.Sprintf("on rank %d, %v is refused: %v", d.rank, c.Kind, c.Invalid))
		return
	}
	length, err := d.check(c, t)
	if c.Kind == BcastBytes && length > maxBcastBytes {
		err = fmt.Errorf("%d bytes, over the limit of 16 GiB: use Bcast", length)
	}
	if err != nil {
		a.object(fmt.Sprintf("on rank %d, %v has %v", d.rank, c.Kind, err))
		return
	}
	a.signature = signature{kind: c.Kind, root: uint16(c.Root), layout: c.Element.layout}
	switch {
	case t.has(uneven):
		a.number = d.balance(t)
	case c.Element.size == 1:
		a.number = uint64(length)
	default:
		a.number = uint64(length / c.Element.size)
	}
	if t.has(reduces) && len(c.Send) > 0 { // with no operands the operator could not be identified, and does not matter
		a.builtin, a.unidentified = c.Builtin, c.Identifier != nil && d.size > 1
	}
}

// runAlgorithm first sees to the overlaps that the call's Kind spares its algorithm.
func (d *Driver) runAlgorithm(c *choice, kind Kind) error {
	a := &d.args
	var dst, src []byte // to copy afterwards
	switch kind {
	case Bcast:
		a.Send = a.Recv
	case Gather, Gatherv, Allgather, Allgatherv:
		if kind >= Allgather || d.rank == a.Root {
			Copy(a.Recv.Block(d.rank), a.Send.Bytes)
			a.Send.Bytes = a.Recv.Block(d.rank)
		}
	case Scatter, Scatterv:
		if d.rank == a.Root {
			dst, src, a.Recv.Bytes = a.Recv.Bytes, a.Send.Block(d.rank), nil
		}
	case Alltoallv:
		if element.Overlap(a.Send.Bytes, a.Recv.Bytes) {
			a.Send.Bytes = bytes.Clone(a.Send.Bytes)
		}
	case ReduceScatter:
		if element.Overlap(a.Send.Bytes, a.Recv.Bytes) {
			dst, src = a.Recv.Bytes, make([]byte, len(a.Recv.Bytes), max(64, len(a.Recv.Bytes)))
			a.Recv.Bytes = src
		}
	}
	err := c.run(&d.Group, a)
	if err == nil || d.err != nil {
		err = d.Wait()
	}
	switch {
	case err == nil:
		Copy(dst, src)
	case errors.Is(err, ErrMismatch): // that would promise that every rank has it
		return fmt.Errorf("coll component %s: %s", c.component, err.Error())
	}
	return err
}
