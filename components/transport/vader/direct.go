package vader

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/gomca/gomca/components/transport/vader/internal/attach"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// What a region's Ref holds.
const (
	refAddress = iota // in the owner, for cma
	refSegment        // index in the owner's pool, for attach
	refOffset         // in that segment

	refErrno = refSegment // without attach: why the segment could not be passed, or 0
)

var (
	errNotAlloc  = fmt.Errorf("vader: %w: it does not come from Alloc", transport.ErrIndirect)
	errTurnedOff = fmt.Errorf("vader: %w: single_copy_mechanism rules it out", transport.ErrIndirect)
)

// Export chooses the mechanism. Attach beats frames whenever it is possible. Cma
// is slower than the two overlapping copies of the pipeline, so unless it is
// forced it is kept for when we are not there to feed the pipeline.
func (c *conn) Export(buf []byte, _ pool.Access) (transport.Region, error) {
	e := c.endpoint
	r := transport.Region{Size: len(buf)}
	r.Ref[refAddress] = address(buf)
	err := errTurnedOff
	if e.uses(useAttach) {
		var at pool.Location
		if at, err = c.offer(buf); err == nil {
			r.Mechanism, r.Preferred = transport.Mapped, true
			r.Ref[refSegment], r.Ref[refOffset] = uint64(at.Index), uint64(at.Offset)
			return r, nil
		}
	}
	if e.uses(useCMA) {
		errno, _ := errors.AsType[syscall.Errno](err)
		r.Mechanism, r.Preferred, r.Ref[refErrno] = transport.Kernel, e.mechanism == useCMA, uint64(errno)
		return r, nil
	}
	return transport.Region{}, err
}

// offer finds buf in our pool and sees that the peer has that segment.
func (c *conn) offer(buf []byte) (pool.Location, error) {
	if c.endpoint.memory == nil {
		return pool.Location{}, errNotAlloc
	}
	at, ok := c.endpoint.memory.Locate(buf)
	if !ok {
		return at, errNotAlloc
	}
	if err := c.Bell.Offer(at.Index, at.Segment); err != nil {
		return at, indirect(err)
	}
	return at, nil
}

func indirect(cause error) error { return fmt.Errorf("vader: %w: %w", transport.ErrIndirect, cause) }

func (c *conn) Unexport(transport.Region) {}

func (c *conn) Get(r transport.Region, offset int, dst []byte) error {
	return c.transfer(r, offset, dst, false)
}

func (c *conn) Put(r transport.Region, offset int, src []byte) error {
	return c.transfer(r, offset, src, true)
}

func (c *conn) transfer(r transport.Region, offset int, local []byte, put bool) error {
	switch {
	case c.Failed():
		return c.Err()
	case offset < 0 || r.Size < offset || len(local) > r.Size-offset:
		return fmt.Errorf("vader: %d bytes at offset %d lie outside a region of %d", len(local), offset, r.Size)
	case len(local) == 0:
		return nil
	case r.Mechanism == transport.Mapped && c.endpoint.uses(useAttach):
		mapping, mem, err := c.acquire(r, put)
		if err != nil {
			return err
		}
		if put {
			shm.Copy(mem[offset:], local)
		} else {
			shm.Copy(local, mem[offset:])
		}
		mapping.Release()
		return nil
	case c.endpoint.uses(useCMA):
		return c.cma(r.Ref[refAddress]+uint64(offset), local, put)
	}
	return errTurnedOff
}

// acquire maps a whole region, which costs nothing for the pages left alone.
func (c *conn) acquire(r transport.Region, writable bool) (*attach.Mapping, []byte, error) {
	index := int(min(r.Ref[refSegment], pool.MaxSegments))
	segment, err := c.Bell.Offered(index)
	if err != nil {
		return nil, nil, indirect(err)
	}
	mapping, mem, err := c.mappings.Acquire(segment, index, int(r.Ref[refOffset]), r.Size, writable)
	if err != nil {
		return nil, nil, indirect(err)
	}
	return mapping, mem, nil
}

func (c *conn) cma(remote uint64, local []byte, put bool) error {
	if c.Bell.Gone() {
		return transport.ErrGone
	}
	err := c.process.reachable()
	switch {
	case err != nil:
	case put:
		err = c.process.write(remote, local)
	default:
		err = c.process.read(remote, local)
	}
	if _, denied := errors.AsType[*denial](err); !denied {
		return err
	}
	if c.endpoint.mechanism == useCMA {
		return forcedCMA(err)
	}
	return indirect(err)
}

func (c *conn) Attach(r transport.Region, writable bool) ([]byte, func(), error) {
	switch {
	case c.Failed():
		return nil, nil, c.Err()
	case !c.endpoint.uses(useAttach):
		return nil, nil, errTurnedOff
	case r.Mechanism != transport.Mapped && r.Ref[refErrno] != 0:
		return nil, nil, notPassed(syscall.Errno(r.Ref[refErrno] & 0xfff))
	case r.Mechanism != transport.Mapped:
		return nil, nil, fmt.Errorf("%w, or its owner's single_copy_mechanism rules attach out", errNotAlloc)
	}
	mapping, mem, err := c.acquire(r, writable)
	if err != nil {
		return nil, nil, err
	}
	return mem, mapping.Release, nil
}

func notPassed(errno syscall.Errno) error {
	err := indirect(fmt.Errorf("its owner could not pass the segment: %w", errno))
	if errno == syscall.ETOOMANYREFS {
		return fmt.Errorf("%w (raise its RLIMIT_NOFILE, ulimit -n)", err)
	}
	return err
}
