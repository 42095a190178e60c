//go:build verbs && linux

package verbs

// A region's Ref is its address; its remote key, below the number of the export;
// and a checksum, so that a damaged region never gets as far as the device.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/gomca/gomca/components/registrar/ibv"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

func checksum(r transport.Region) uint64 {
	sum := uint64(1)
	for _, word := range [...]uint64{r.Ref[0], r.Ref[1], uint64(r.Size), uint64(r.Mechanism)} {
		sum = (sum ^ word) * 0x9e3779b97f4a7c15
		sum ^= sum >> 29
	}
	return sum
}

func (c *conn) register(buf []byte, access pool.Access) (pool.Registration, *ibv.Region, error) {
	r, err := c.pool.Register(buf, access, 0)
	if err != nil {
		return r, nil, fmt.Errorf("verbs: %w: %w", transport.ErrIndirect, err)
	}
	return r, r.Handle().(*ibv.Region), nil
}

func (c *conn) deregister(r pool.Registration) {
	if err := c.pool.Deregister(r); err != nil {
		slog.Warn("gomca: transport verbs: memory may have stayed pinned", "error", err)
	}
}

func (c *conn) Export(buf []byte, access pool.Access) (transport.Region, error) {
	if c.closed {
		return transport.Region{}, transport.ErrClosed
	}
	r, keys, err := c.register(buf, access)
	if err != nil {
		return transport.Region{}, err
	}
	if c.exports == nil {
		c.exports = map[uint32]pool.Registration{}
	}
	for taken := true; taken; {
		c.lastExport++
		_, taken = c.exports[c.lastExport]
	}
	c.exports[c.lastExport] = r
	region := transport.Region{Size: len(buf), Mechanism: transport.Device, Preferred: true}
	region.Ref[0], region.Ref[1] = addressOf(buf), uint64(c.lastExport)<<32|uint64(keys.RKey)
	region.Ref[2] = checksum(region)
	return region, nil
}

func (c *conn) Unexport(region transport.Region) {
	id := uint32(region.Ref[1] >> 32)
	if r, ok := c.exports[id]; ok {
		delete(c.exports, id)
		c.deregister(r)
	}
}

func (c *conn) Get(r transport.Region, offset int, dst []byte) error {
	return c.transfer(r, offset, dst, false)
}

func (c *conn) Put(r transport.Region, offset int, src []byte) error {
	return c.transfer(r, offset, src, true)
}

func (c *conn) transfer(region transport.Region, offset int, buf []byte, write bool) error {
	switch {
	case c.closed:
		return transport.ErrClosed
	case region.Ref[2] != checksum(region):
		return errors.New("verbs: the peer's description of its memory is corrupt")
	case offset < 0, offset > region.Size, len(buf) > region.Size-offset:
		return fmt.Errorf("verbs: %d bytes at offset %d are outside a region of %d", len(buf), offset, region.Size)
	case len(buf) == 0:
		return nil
	case len(buf) > c.port.maxMessage:
		return fmt.Errorf("verbs: %w: the device moves at most %d bytes at once", transport.ErrIndirect, c.port.maxMessage)
	}
	access := pool.Write
	if write {
		access = pool.Read
	}
	r, keys, err := c.register(buf, access)
	if err != nil {
		return err
	}
	defer c.deregister(r)

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended != nil {
		return c.ended
	}
	if c.repairing {
		return fmt.Errorf("verbs: %w: the queue pair is being reconnected", transport.ErrIndirect)
	}
	c.copying = true
	c.fail(c.initiator.rdma(idRDMA, write, buf, keys.LKey, region.Ref[0]+uint64(offset), uint32(region.Ref[1])))
	if err := c.await(context.Background(), func() bool { return !c.copying }); err != nil {
		return errors.Join(err, c.initiator.reset()) // so that the device leaves buf alone
	}
	if c.outcome == succeeded {
		return nil
	}
	// The owner has withdrawn the memory, as a sender that cancels does. Frames
	// settle what becomes of the transfer, while both ends reconnect.
	c.repairs++
	c.repairing = true
	c.fail(c.join(&c.initiator, c.peer.Target, c.repairs))
	_ = c.signal(signalRepair) // serveSocket reports a broken socket
	return fmt.Errorf("verbs: %w: %v", transport.ErrIndirect, c.outcome)
}
