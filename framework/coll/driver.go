package coll

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/internal/element"
)

// A Driver makes one rank's collective calls on one communicator, one at a time. It is
// for package comm and for tests; a component never sees it.
type Driver struct {
	Group
	choices    [Supplied]choice
	maxMessage int // of the agreement, whatever call its sender is making

	// These belong to the call under way.
	args    Args
	route   route
	partial partial
}

// A choice is the algorithm for one kind of call.
type choice struct {
	component string
	run       func(*Group, *Args) error
	inline    int
}

var fallback = Module{Name: "basic", Algorithms: Basic()}

// NewDriver gives each call to the first module that supplies it. All ranks must pass the
// same modules and hosts, which has a number for each rank that is equal on one host.
func NewDriver(modules []Module, network Network, rank int, hosts []int) *Driver {
	d := &Driver{Group: Group{network: network, rank: rank, size: len(hosts), cube: newCube(rank, len(hosts))}}
	d.place(hosts)
	d.route.Driver, d.partial.Driver = d, d
	longest := maxObjection
	for kind := range Kind(Supplied) {
		supplier := fallback
		for i := len(modules) - 1; i >= 0; i-- {
			if _, ok := modules[i].Algorithms[kind]; ok {
				supplier = modules[i]
			}
		}
		algorithm := supplier.Algorithms[kind]
		c := choice{component: supplier.Name, run: algorithm.Run}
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
	return d
}

// Components names the component that supplies each call, by the call's name.
func (d *Driver) Components() map[string]string {
	names := map[string]string{}
	for kind, c := range d.choices {
		names[Kind(kind).String()] = c.component
	}
	return names
}

// maxBcastBytes is the longest broadcast for which a rank allocates.
const maxBcastBytes = 16 << 30

// Run makes a call. For BcastBytes it sets c.Recv on the ranks other than the root. After
// an error that does not match [ErrMismatch], the ranks may be at different calls, and
// sends and receives may still be pending in the network.
func (d *Driver) Run(c *Call) error {
	d.space = workspaces.Get().(*workspace)
	d.route.blocks = d.space.blocks
	err := d.run(c)
	d.args, d.partial = Args{}, partial{Driver: d}
	if err == nil { // otherwise a pending receive may have a part of it
		clear(d.route.blocks)
		d.space.blocks, d.space.used = d.route.blocks[:0], 0
		workspaces.Put(d.space)
	}
	d.space, d.route.blocks = nil, nil
	return err
}

func (d *Driver) run(c *Call) error {
	if c.Element.size == 0 {
		c.Element = byteElement
	}
	t, choice := kinds[c.Kind].traits, &d.choices[kinds[c.Kind].algorithm]
	var a agreement
	d.open(&a, c, t, choice.inline)
	if err := d.agree(&a); err != nil {
		return err
	}
	switch {
	case t.has(uneven) && a.number != 0:
		return d.explainImbalance(c, t)
	case a.unidentified && t.has(reduces):
		if err := d.identify(c); err != nil {
			return err
		}
		a, d.partial = agreement{}, partial{Driver: d}
		d.open(&a, c, t, choice.inline)
		if err := d.agree(&a); err != nil {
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

// open starts this rank's part in the agreement on a call.
func (d *Driver) open(a *agreement, c *Call, t traits, inline int) {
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
	a.signature = signature{kind: c.Kind, builtin: c.Builtin, root: uint16(c.Root), layout: c.Element.layout}
	switch {
	case t.has(uneven):
		a.number = d.balance(t)
	case c.Element.size == 1:
		a.number = uint64(length)
	default:
		a.number = uint64(length / c.Element.size)
	}
	if t.has(reduces) {
		d.partial.total, d.partial.scans = d.args.Send.Bytes, t.has(scans)
		if len(c.Send) == 0 {
			a.builtin = 0 // with no operands it could not be identified, and it does not matter
		} else {
			a.unidentified = c.Identifier != nil && d.size > 1
		}
		a.payload, a.long = &d.partial, len(c.Send) > inline || a.unidentified
	} else {
		a.payload, a.long = &d.route, !d.route.load(t, inline)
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
