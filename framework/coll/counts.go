package coll

import (
	"encoding/binary"
	"fmt"
)

// In a call with counts, each pair of ranks must agree on what passes between them. To
// compare every pair would take a message for each. So each rank adds up a hash of every
// block that it sends and subtracts one for every block that it expects, and the agreement
// adds up these balances. They come to zero if all pairs agree.

func (d *Driver) balance(t traits) (sum uint64) {
	for peer := range d.size {
		sum += blockHash(d.rank, peer, len(d.sendsTo(peer, t))) - blockHash(peer, d.rank, len(d.receivesFrom(peer, t)))
	}
	return sum
}

// blockHash is 0 for an empty block, and differs for every length between the same two ranks.
func blockHash(from, to, length int) uint64 {
	const odd = 0x9e3779b97f4a7c15
	h := uint64(length) * (uint64(from<<16|to)*odd<<1 | 1)
	for range 3 {
		h = (h ^ h>>32) * odd
	}
	return h
}

// explainImbalance is called on every rank when the balances do not come to zero. It finds
// a pair that disagrees, and returns the call's error.
func (d *Driver) explainImbalance(c *Call, t traits) error {
	a := agreement{signature: signature{kind: c.Kind}}
	words := d.Scratch(16)
	out, in := words[:8], words[8:]
	for step := range d.size {
		peer := d.Wrap(step - d.rank)
		if t.has(fromRoot|toRoot) && d.rank != c.Root && peer != c.Root {
			continue
		}
		binary.LittleEndian.PutUint64(out, uint64(len(d.sendsTo(peer, t))))
		if peer == d.rank {
			copy(in, out)
		} else if err := d.Exchange(peer, out, peer, in); err != nil {
			return err
		}
		sent, expected, size := int(binary.LittleEndian.Uint64(in)), len(d.receivesFrom(peer, t)), d.args.Element
		if sent != expected && a.kind != objection {
			a.object(fmt.Sprintf("in %v, rank %d has %d elements for rank %d, which expects %d", c.Kind, peer, sent/size, d.rank, expected/size))
		}
	}
	if err := d.agree(&a); err != nil {
		return err
	}
	return fmt.Errorf("comm: %w: the ranks of %v differ in their counts", ErrMismatch, c.Kind)
}
