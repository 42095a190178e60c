package rdma_test

// With many callers the order of operations is unknown, so this version of the
// model checks what must hold in every order.

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gomca/gomca/framework/pool"
)

// A raceStep is one operation of one caller.
type raceStep struct {
	op     string
	buf    []byte
	access pool.Access
	flags  pool.Flags
}

// A raceRelease is a finished ReleaseMemory, timed by the registrar's clock.
type raceRelease struct {
	pageSpan
	began int64
}

type raceModel struct {
	pool      *pool.Pool
	registrar scriptedRegistrar

	requests, found, notFound atomic.Uint64

	mu       sync.Mutex
	releases []raceRelease // only ever appended to
}

func (m *raceModel) release(buf []byte) error {
	began := m.registrar.clock.Add(1)
	err := m.pool.ReleaseMemory(buf)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.releases = append(m.releases, raceRelease{pagesOf(buf), began})
	if errors.Is(err, pool.ErrBusy) {
		return nil
	}
	return err
}

// A raceCaller is one goroutine's share of the model.
type raceCaller struct {
	*raceModel
	held []pool.Registration
}

// verify checks that reg serves buf, and was not pinned before a release that
// had finished when the request began.
func (s raceStep) verify(buf []byte, reg pool.Registration, earlier []raceRelease) error {
	pin := reg.Handle().(*scriptedPin)
	if pin.undone.Load() != 0 || !pin.covers(pagesOf(buf)) || pin.access&s.access != s.access {
		return fmt.Errorf("%s of %+v for %v returned %+v", s.op, pagesOf(buf), s.access, pin)
	}
	if slices.ContainsFunc(earlier, func(r raceRelease) bool { return r.overlaps(pin.pageSpan) && pin.made < r.began }) {
		return fmt.Errorf("%s returned the stale %+v", s.op, pin)
	}
	return nil
}

// GoString keeps the buffer's contents out of rapid's log.
func (s raceStep) GoString() string {
	return fmt.Sprintf("%s(%x, %v, %d)", s.op, pagesOf(s.buf), s.access, s.flags)
}

func (c *raceCaller) count(flags pool.Flags) {
	if flags == 0 {
		c.requests.Add(1)
	}
}

func (c *raceCaller) giveBack() error {
	reg := c.held[0]
	c.held = c.held[1:]
	if pin := reg.Handle().(*scriptedPin); pin.undone.Load() != 0 {
		return fmt.Errorf("%+v was unpinned while in use", pin)
	}
	if err := c.pool.Deregister(reg); err != nil {
		return err
	}
	if c.pool.Deregister(reg) == nil {
		return errors.New("a second Deregister succeeded")
	}
	return nil
}

// allocate takes a buffer through Alloc, Realloc and Free.
func (c *raceCaller) allocate(s raceStep) error {
	var buf []byte
	began := c.registrar.clock.Add(1)
	for _, call := range []func() ([]byte, pool.Registration, error){
		func() ([]byte, pool.Registration, error) {
			return c.pool.Alloc(len(s.buf), modelPage, s.access, s.flags)
		},
		func() ([]byte, pool.Registration, error) { return c.pool.Realloc(buf, 2*len(s.buf)) },
	} {
		c.count(s.flags)
		next, reg, err := call()
		if refused(err) {
			break
		}
		if err != nil {
			return err
		}
		// New memory must not meet an older registration.
		if err := s.verify(next, reg, []raceRelease{{pagesOf(next), began}}); err != nil {
			return err
		}
		buf = next
	}
	if buf == nil {
		return nil
	}
	return c.pool.Free(buf)
}

// refused reports a failure that the limits or the script explain.
func refused(err error) bool {
	return errors.Is(err, pool.ErrNoResources) || errors.Is(err, errScriptedBroken)
}

func (c *raceCaller) step(s raceStep) error {
	c.mu.Lock()
	earlier := c.releases
	c.mu.Unlock()
	switch s.op {
	case "Register":
		c.count(s.flags)
		reg, err := c.pool.Register(s.buf, s.access, s.flags)
		if refused(err) {
			return nil
		} else if err != nil {
			return err
		}
		c.held = append(c.held, reg)
		return s.verify(s.buf, reg, earlier)
	case "Find":
		reg, ok := c.pool.Find(s.buf, s.access)
		if !ok {
			c.notFound.Add(1)
			return nil
		}
		c.found.Add(1)
		c.held = append(c.held, reg)
		return s.verify(s.buf, reg, earlier)
	case "ReleaseMemory":
		return c.release(s.buf)
	case "Alloc":
		return c.allocate(s)
	}
	if len(c.held) == 0 {
		return nil
	}
	return c.giveBack()
}

func TestConcurrentCallersAgreeWithModel(t *testing.T) {
	ops := rapid.SampledFrom([]string{"Register", "Deregister", "Register", "Deregister", "Deregister", "Find", "ReleaseMemory", "Alloc"})
	overBothCaches(t, func(t *rapid.T, s modelSettings) {
		heap, mapped := callerRegions(t)
		regions := [][]byte{heap, mapped}
		steps := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) raceStep {
			buf := drawPart(t, regions[rapid.IntRange(0, 1).Draw(t, "region")])
			return raceStep{ops.Draw(t, "op"), buf, anyAccess.Draw(t, "access"), anyFlags.Draw(t, "flags")}
		}), 20, 40)
		scripts := rapid.SliceOfN(steps, 2, 4).Draw(t, "callers")

		m := &raceModel{}
		m.registrar.script = rapid.SliceOfN(rapid.SampledFrom([]error{nil, nil, nil, nil, nil, errScriptedFull, errScriptedBroken}), 40, 40).Draw(t, "failures")
		hooked := drawPart(t, heap)
		var hookErr error
		m.registrar.inside = func() {
			runtime.Gosched() // let the others in while the pool is half way
			if len(m.registrar.calls)%4 == 0 {
				if err := m.release(hooked); !errors.Is(err, pool.ErrClosed) {
					hookErr = errors.Join(hookErr, err)
				}
			}
		}
		m.pool = s.open(t, &m.registrar)

		errs := make([]error, len(scripts))
		var wg sync.WaitGroup
		for i, script := range scripts {
			wg.Go(func() {
				c := raceCaller{raceModel: m}
				for _, step := range script {
					errs[i] = errors.Join(errs[i], c.step(step))
					runtime.Gosched()
				}
			})
		}
		wg.Wait()
		var pinned uint64
		for _, call := range m.registrar.calls {
			if !call.undo && call.err == nil && call.pin.undone.Load() == 0 {
				pinned += uint64(call.pin.size())
			}
		}
		stats := m.pool.Stats()
		require.NoError(t, m.pool.Close())
		require.NoError(t, errors.Join(append(errs, hookErr)...))
		require.Equal(t, m.requests.Load(), stats.Hits+stats.Misses, "hits and misses")
		require.Equal(t, m.found.Load(), stats.Found)
		require.Equal(t, m.notFound.Load(), stats.NotFound)
		require.Equal(t, pinned, stats.PinnedBytes)
		m.registrar.audit(t, s)
	})
}
