package pool

// With pool_debug on, a checker stands between the Pool and its driver:
//
//	Alloc   whole pages from the driver; the stack is noted
//	Free    invalidate, discard the pages, protect them, join the quarantine
//	later   the oldest leaves the quarantine: unprotect, then the driver's Free
//
// With it off there is no checker, so Register and Deregister pay nothing.

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/element"
	"github.com/gomca/gomca/params"
)

// The bounds of the quarantine. Each buffer in it may cost the process two of
// its mappings. The newest stays however large it is.
const (
	quarantineCount = 1024
	quarantineBytes = 1 << 30
)

var debugMode = params.Bool("pool_debug", false,
	"make freed and detached memory inaccessible, and report leaks at Close with their stacks")

// Debugging reports whether the parameter pool_debug is on in set. A component
// that maps memory for its users should then unmap it as soon as they let go.
func Debugging(set *params.Set) bool { return debugMode.Get(set) }

// A block is the whole pages of one allocation.
type block struct {
	origin
	pages []byte
}

type referenceID struct {
	slot       uint32
	generation uint64
}

// A checker is a driver that wraps the component's. Its registering methods are
// used only if the component has them.
type checker struct {
	RegisteringDriver // nil unless declared
	driver            Driver

	// mu guards the rest. It is never held across a call of the driver.
	mu          sync.Mutex
	serial      uint64
	blocks      map[*byte]block // live, by first byte
	references  map[referenceID]origin
	quarantine  [][]byte // protected pages, oldest first
	quarantined int      // their bytes
}

// startChecking puts a checker in front of p's driver, before p is in use.
func (p *Pool) startChecking() {
	p.checker = &checker{
		RegisteringDriver: p.registering, driver: p.driver,
		blocks: map[*byte]block{}, references: map[referenceID]origin{},
	}
	p.driver = p.checker
	if p.registering != nil {
		p.registering = p.checker
	}
}

func (c *checker) Alloc(size, align int) ([]byte, error) {
	page := os.Getpagesize()
	if size > math.MaxInt-page {
		return nil, fmt.Errorf("%w: no address space is that large", ErrNoResources)
	}
	length := (size + page - 1) &^ (page - 1)
	pages, err := c.allocPages(length, max(align, page))
	if err != nil {
		return nil, err
	}
	if len(pages) != length {
		return nil, errors.Join(fmt.Errorf("the driver returned %d bytes, not %d", len(pages), length), c.driver.Free(pages))
	}
	buf, made := pages[:size:size], callers()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.blocks[&buf[0]] = block{c.note("allocation", buf, made), pages}
	return buf, nil
}

// allocPages shortens the quarantine rather than fail for want of its room.
func (c *checker) allocPages(length, align int) ([]byte, error) {
	for {
		pages, err := c.driver.Alloc(length, align)
		if !errors.Is(err, ErrNoResources) && !errors.Is(err, unix.ENOMEM) {
			return pages, err
		}
		oldest := c.takeOldest(true)
		if oldest == nil {
			return nil, err
		}
		if err := c.giveBack(oldest); err != nil {
			return nil, err
		}
	}
}

func (c *checker) Free(buf []byte) error {
	c.mu.Lock()
	pages := c.blocks[&buf[0]].pages
	delete(c.blocks, &buf[0])
	c.mu.Unlock()

	var err error
	if c.RegisteringDriver != nil {
		err = cmp.Or(c.holders(pages), c.ReleaseMemory(pages))
	}
	discard(pages)
	if refused := unix.Mprotect(pages, unix.PROT_NONE); refused != nil {
		return errors.Join(err, fmt.Errorf("pool_debug cannot make the freed pages inaccessible: %w", refused), c.giveBack(pages))
	}

	c.mu.Lock()
	c.quarantine = append(c.quarantine, pages)
	c.quarantined += len(pages)
	c.mu.Unlock()
	return errors.Join(err, c.trim(false))
}

// holders reports the references to pages that have not been given back.
func (c *checker) holders(pages []byte) error {
	var held []origin
	c.mu.Lock()
	for _, o := range c.references {
		if overlaps(pages, o.address, o.size) {
			held = append(held, o)
		}
	}
	c.mu.Unlock()
	if len(held) == 0 {
		return nil
	}
	return fmt.Errorf("%w; Deregister before Free%s", ErrBusy, describe(held))
}

// trim brings the quarantine within its bounds, or empties it.
func (c *checker) trim(all bool) (err error) {
	for pages := c.takeOldest(all); pages != nil; pages = c.takeOldest(all) {
		err = errors.Join(err, c.giveBack(pages))
	}
	return err
}

// takeOldest returns nil if the quarantine is empty or, unless force is set,
// within its bounds.
func (c *checker) takeOldest(force bool) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := len(c.quarantine)
	over := n > quarantineCount || n > 1 && c.quarantined > quarantineBytes
	if n == 0 || !force && !over {
		return nil
	}
	pages := c.quarantine[0]
	c.quarantine = slices.Delete(c.quarantine, 0, 1)
	c.quarantined -= len(pages)
	return pages
}

// giveBack lets the driver have pages as it gave them out.
func (c *checker) giveBack(pages []byte) error {
	if err := unix.Mprotect(pages, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		// The driver would fault on them, or hand them to someone who does.
		return fmt.Errorf("pool_debug cannot restore %d freed bytes, which stay out of use: %w", len(pages), err)
	}
	// A registration in use was reported when the caller freed the buffer.
	if err := c.driver.Free(pages); !errors.Is(err, ErrBusy) {
		return err
	}
	return nil
}

func (c *checker) Register(buf []byte, access Access, flags Flags) (Registration, error) {
	if c.freed(buf) {
		return Registration{}, fmt.Errorf("%w: pool_debug: the memory at %p has been freed", ErrNotAllocated, buf)
	}
	r, err := c.RegisteringDriver.Register(buf, access, flags)
	if err == nil {
		c.track(r, buf, callers())
	}
	return r, err
}

// freed reports whether any of buf is in the quarantine.
func (c *checker) freed(buf []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.quarantine, func(pages []byte) bool { return overlaps(pages, element.Address(buf), len(buf)) })
}

func (c *checker) Find(buf []byte, access Access) (Registration, bool) {
	r, ok := c.RegisteringDriver.Find(buf, access)
	if ok {
		c.track(r, buf, callers())
	}
	return r, ok
}

func (c *checker) track(r Registration, buf []byte, made stack) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.references[referenceID{r.slot, r.generation}] = c.note("registration", buf, made)
}

// Deregister forgets r first: the reference is gone even if unpinning fails.
func (c *checker) Deregister(r Registration) error {
	c.mu.Lock()
	delete(c.references, referenceID{r.slot, r.generation})
	c.mu.Unlock()
	return c.RegisteringDriver.Deregister(r)
}

func (c *checker) Close() error {
	err := errors.Join(c.trim(true), c.driver.Close())
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.blocks)
	clear(c.references)
	return err
}

// overlaps reports whether buf shares a byte with the size bytes at start.
func overlaps(buf []byte, start uintptr, size int) bool {
	return element.Address(buf) < start+uintptr(size) && start < element.Address(buf)+uintptr(len(buf))
}
