// Package xpmem is the single-copy mechanism that maps a peer's ordinary memory, such as its Go
// heap. It needs Linux with the kernel module of github.com/openucx/xpmem, and no C library.
// Without /dev/xpmem it steps aside. Import it for its side effect, or through components/all.
//
// A process exports its whole address space once, to its own user. A region is an address, and
// peers attach the pages around it on demand, and cache the attachment.
//
// The module keeps an attachment in step only with the changes that the owner makes itself. If
// another process replaces a page, as by truncating a mapped file or freeing the memory behind a
// view, the attachment keeps the old one. The module also makes every attachment writable, whatever
// the owner's protection. So only the Go heap, globals and the owner's own Alloc memory are exported.
// Any other memory is left to the next mechanism, or goes in frames.
//
// When the owner dies its pages leave every attachment, and touching them faults. So each access
// runs under a guard, and attachments are never handed out as views.
package xpmem

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/singlecopy"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

func init() {
	singlecopy.Register(singlecopy.Component{
		Name:      "xpmem",
		Priority:  40,
		Help:      "maps the peer's Go and Alloc memory, through the XPMEM kernel module",
		Abilities: []registry.Ability{singlecopy.AnyMemory, singlecopy.Atomics},
		Check:     func(*params.Set) error { return checkDevice() },
		New:       func(env singlecopy.Env) (singlecopy.Mechanism, error) { return process.use(env, openDevice) },
	})
}

// A device is the module's interface. Segments and permits are its own numbers.
type device interface {
	// export makes a segment of our whole address space.
	export() (segment int64, err error)
	// get returns a permit to attach another process's segment.
	get(segment int64) (permit int64, err error)
	release(permit int64)
	attach(permit int64, r cache.Range) ([]byte, error)
	detach(mem []byte)
	// close ends everything that this process has made or got.
	close() error
}

// process is shared by all of this process's transports, because closing any descriptor of the
// device ends every segment and attachment that the process has.
var process sharedDevice

type sharedDevice struct {
	mu      sync.Mutex
	users   int
	device  device
	segment int64
}

// A mechanism is one transport's use of the device.
type mechanism struct {
	*sharedDevice
	memory *pool.Pool
}

func (m *sharedDevice) use(env singlecopy.Env, open func() (device, error)) (singlecopy.Mechanism, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.users == 0 {
		d, err := open()
		if err != nil {
			return nil, registry.Unavailable("%w", err)
		}
		if m.segment, err = d.export(); err != nil {
			return nil, registry.Unavailable("export our address space: %w", errors.Join(err, d.close()))
		}
		m.device = d
	}
	m.users++
	return mechanism{m, env.Memory}, nil
}

func (m *sharedDevice) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.users--
	if m.users > 0 {
		return nil
	}
	return m.device.close()
}

func (m mechanism) Addr() []byte { return binary.LittleEndian.AppendUint64(nil, uint64(m.segment)) }

func (m mechanism) Connect(link singlecopy.Link) (singlecopy.Peer, error) {
	p := &peer{device: m.device, own: ownMemory{pool: m.memory}, bell: link.Bell}
	_, err := binary.Decode(link.Addr, binary.LittleEndian, &p.segment)
	if err == nil {
		p.permit, err = p.device.get(p.segment)
	}
	if err != nil {
		return nil, fmt.Errorf("xpmem has no access to the peer: %w", err)
	}
	p.mappings = link.NewMappings(p)
	return p, nil
}

type peer struct {
	device          device
	own             ownMemory
	segment, permit int64
	bell            *shm.Doorbell
	mappings        *singlecopy.Mappings
}

// Export puts the buffer's address in the region's first Ref.
func (p *peer) Export(buf []byte, _ pool.Access) (transport.Region, error) {
	if !p.own.contains(buf) {
		return transport.Region{}, errForeign
	}
	return transport.Region{Size: len(buf), Mechanism: transport.Mapped, Preferred: true, KeepEager: true, Ref: [3]uint64{address(buf)}}, nil
}

func (p *peer) Unexport(transport.Region) {}

// Map implements [singlecopy.Mapper].
func (p *peer) Map(r cache.Range) ([]byte, error) { return p.device.attach(p.permit, r) }

// Unmap implements [singlecopy.Mapper].
func (p *peer) Unmap(mem []byte) { p.device.detach(mem) }

// Get and Put use the built-in copy, whose faults the runtime can recover from.
func (p *peer) Get(r transport.Region, offset int, dst []byte) error {
	return p.access(r, func(mem []byte) { copy(dst, mem[offset:]) })
}

func (p *peer) Put(r transport.Region, offset int, src []byte) error {
	return p.access(r, func(mem []byte) { copy(mem[offset:], src) })
}

func (p *peer) UseWord(r transport.Region, offset int, use func(*atomic.Int64)) error {
	if (r.Ref[0]+uint64(offset))%8 != 0 {
		return fmt.Errorf("%w: the word is not aligned", transport.ErrIndirect)
	}
	return p.access(r, func(mem []byte) { use((*atomic.Int64)(unsafe.Pointer(&mem[offset]))) })
}

// access calls use with the region's memory, and turns a fault into an error.
func (p *peer) access(r transport.Region, use func(mem []byte)) (err error) {
	want := cache.Range{Start: r.Ref[0], End: r.Ref[0] + uint64(r.Size)}
	m, err := p.mappings.Acquire(want, userSpace(want))
	if err != nil {
		return p.explain(fmt.Errorf("%w: xpmem: %w", transport.ErrIndirect, err))
	}
	defer m.Release()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if _, fault := cause.(interface{ Addr() uintptr }); fault {
			err = p.explain(errors.New("xpmem: the peer has no such memory, or does not allow that access to it"))
		} else if cause != nil {
			panic(cause)
		}
	}()
	use(m.Bytes)
	return nil
}

// explain returns [transport.ErrGone] in place of err if the peer has died. Its segment ends
// before its sockets do.
func (p *peer) explain(err error) error {
	if p.bell.Gone() {
		return transport.ErrGone
	}
	permit, getErr := p.device.get(p.segment)
	if getErr != nil {
		return transport.ErrGone
	}
	p.device.release(permit)
	return err
}

func (p *peer) Close() error {
	p.device.release(p.permit)
	return nil
}
