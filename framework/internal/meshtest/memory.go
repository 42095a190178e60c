package meshtest

import (
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// DirectMin is the shortest message that may be copied directly, in a job with a [Memory].
const DirectMin = 1 << 10

// A Memory gives a job's connections direct copies, as between mapped buffers. Its fields are set
// before it is used.
type Memory struct {
	// Preferred is what its regions say.
	Preferred bool
	// Words is how many state words each end of a connection has.
	Words int

	mu       sync.Mutex
	exported map[uint64][]byte
	lastRef  uint64
	hook     func() error
}

// NewDirectJob is NewJob, with direct copies.
func NewDirectJob(size int, memory *Memory) Job {
	memory.exported = map[uint64][]byte{}
	j := NewJob(size)
	for _, l := range j {
		l.memory = memory
	}
	return j
}

// BeforeNextCopy has f called by the next Get or Put, which fails if f does. A mesh is outside its
// monitor then, and its link is in use, so f can be whatever races with the copy.
func (m *Memory) BeforeNextCopy(f func() error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hook = f
}

// Exported returns the number of regions that have not been unexported.
func (m *Memory) Exported() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.exported)
}

// Export implements [transport.Direct].
func (m *Memory) Export(buf []byte, _ pool.Access) (transport.Region, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastRef++
	m.exported[m.lastRef] = buf
	return transport.Region{Size: len(buf), Mechanism: transport.Mapped, Preferred: m.Preferred, Ref: [3]uint64{m.lastRef}}, nil
}

// Unexport implements [transport.Direct].
func (m *Memory) Unexport(r transport.Region) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.exported, r.Ref[0])
}

// Get implements [transport.Direct].
func (m *Memory) Get(r transport.Region, offset int, dst []byte) error {
	src, err := m.reach(r, offset, len(dst))
	copy(dst, src)
	return err
}

// Put implements [transport.Direct].
func (m *Memory) Put(r transport.Region, offset int, src []byte) error {
	dst, err := m.reach(r, offset, len(src))
	copy(dst, src)
	return err
}

// reach calls the hook, and returns a range of a region.
func (m *Memory) reach(r transport.Region, offset, length int) ([]byte, error) {
	m.mu.Lock()
	buf, hook := m.exported[r.Ref[0]], m.hook
	m.hook = nil
	m.mu.Unlock()
	if hook != nil {
		if err := hook(); err != nil {
			return nil, err
		}
	}
	if offset+length > len(buf) {
		return nil, transport.ErrIndirect
	}
	return buf[offset : offset+length], nil
}

// A directConn is a pipe's end that is also a [transport.Direct] and a [transport.Latcher].
type directConn struct {
	*shm.Conn
	*Memory
	ours, theirs []atomic.Uint64
}

func (c *directConn) Latches() (ours, theirs []atomic.Uint64) { return c.ours, c.theirs }

// equip returns the ends of a pipe, which have direct copies unless m is nil.
func (m *Memory) equip(near, far *shm.Conn) (transport.Conn, transport.Conn) {
	if m == nil {
		return near, far
	}
	near.FrameLimits.DirectMin, far.FrameLimits.DirectMin = DirectMin, DirectMin
	a, b := make([]atomic.Uint64, m.Words), make([]atomic.Uint64, m.Words)
	return &directConn{near, m, a, b}, &directConn{far, m, b, a}
}
