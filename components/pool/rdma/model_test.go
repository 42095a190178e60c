package rdma_test

// The pool against a model, through the public API alone. The model is a list of
// entries. After each operation it accounts for every call that the registrar
// saw, in order, and compares the counters. Where the contract leaves a choice,
// it checks that the pool's is allowed and then follows it:
//
//   - which of several covering entries hits;
//   - when garbage is unpinned, up to the next Register;
//   - whether idle entries go when even all of them would not make room;
//   - whether ReleaseMemory reports a busy entry that was already out of the cache.

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gomca/gomca/framework/pool"
)

type modelEntry struct {
	*scriptedPin
	refs      int
	cached    bool // others can hit it
	staysIdle bool // it outlives its last reference
	unowned   bool // only references promise that its pages stay mapped
}

type modelRef struct {
	reg   pool.Registration
	entry *modelEntry
	span  pageSpan
	gone  bool
}

type modelAlloc struct {
	buf    []byte
	access pool.Access
	flags  pool.Flags
	ref    *modelRef
}

type poolModel struct {
	modelSettings
	pool         *pool.Pool
	registrar    scriptedRegistrar
	seen         int // registrar calls accounted for
	heap, mapped []byte

	pinned []*modelEntry // all of them; garbage has no references and is not cached
	idle   []*modelEntry // least recently used first
	refs   []*modelRef   // those given back too
	allocs []modelAlloc
	stats  pool.Stats
}

// usage sums the pinned entries, or only the busy ones.
func (m *poolModel) usage(busyOnly bool) (count, bytes int) {
	for _, e := range m.pinned {
		if e.refs > 0 || !busyOnly {
			count, bytes = count+1, bytes+e.size()
		}
	}
	return count, bytes
}

// nextCall returns the first registrar call not yet accounted for.
func (m *poolModel) nextCall() (registrarCall, bool) {
	if m.seen == len(m.registrar.calls) {
		return registrarCall{}, false
	}
	return m.registrar.calls[m.seen], true
}

func (m *poolModel) leaveIdle(e *modelEntry) {
	m.idle = slices.DeleteFunc(m.idle, func(o *modelEntry) bool { return o == e })
}

// unpinned accounts for the next call if it undoes an entry that is allowed to go.
func (m *poolModel) unpinned(allowed func(*modelEntry) bool) bool {
	call, ok := m.nextCall()
	i := slices.IndexFunc(m.pinned, func(e *modelEntry) bool { return e.scriptedPin == call.pin })
	if !ok || !call.undo || i < 0 || !allowed(m.pinned[i]) {
		return false
	}
	m.leaveIdle(m.pinned[i])
	m.pinned = slices.Delete(m.pinned, i, i+1)
	m.seen++
	return true
}

func (e *modelEntry) garbage() bool { return e.refs == 0 && !e.cached }

func (m *poolModel) sweep() {
	for m.unpinned((*modelEntry).garbage) {
		continue
	}
}

func (m *poolModel) evicted() bool {
	ok := m.unpinned(func(e *modelEntry) bool { return len(m.idle) > 0 && e == m.idle[0] })
	if ok {
		m.stats.Evicted++
	}
	return ok
}

func (m *poolModel) covering(span pageSpan, access pool.Access) []*modelEntry {
	return slices.DeleteFunc(slices.Clone(m.pinned), func(e *modelEntry) bool {
		return !e.cached || !e.covers(span) || e.access&access != access
	})
}

// refer follows the pool's choice among the entries.
func (m *poolModel) refer(t *rapid.T, reg pool.Registration, span pageSpan, among ...*modelEntry) *modelRef {
	i := slices.IndexFunc(among, func(e *modelEntry) bool { return reg.Handle() == any(e.scriptedPin) })
	require.GreaterOrEqual(t, i, 0, "%+v is not a valid entry for the request", reg.Handle())
	among[i].refs++
	m.leaveIdle(among[i])
	m.refs = append(m.refs, &modelRef{reg: reg, entry: among[i], span: span})
	return m.refs[len(m.refs)-1]
}

// registered accounts for a request that had the given result, and returns nil
// if it failed. The address of a failed allocation is unknown: its span starts at 0.
func (m *poolModel) registered(t *rapid.T, span pageSpan, access pool.Access, flags pool.Flags, reg pool.Registration, err error) *modelRef {
	m.sweep()
	require.False(t, slices.ContainsFunc(m.pinned, (*modelEntry).garbage), "Register left garbage pinned")
	if flags == 0 {
		if hits := m.covering(span, access); len(hits) > 0 {
			require.NoError(t, err)
			m.stats.Hits++
			return m.refer(t, reg, span, hits...)
		}
		m.stats.Misses++
	}
	if !m.makeRoom(t, span.size(), err) {
		return nil
	}
	for {
		call, ok := m.nextCall()
		require.True(t, ok && !call.undo, "with room to spare the pool must pin next; it returned %v", err)
		m.seen++
		require.Equal(t, access, call.pin.access)
		require.Equal(t, span.size(), call.pin.size())
		require.True(t, span.start == 0 || span == call.pin.pageSpan, "pinned %+v for %+v", call.pin.pageSpan, span)
		switch {
		case call.err == nil:
			require.NoError(t, err)
			unowned := !m.Manual && pagesOf(m.mapped).covers(span)
			e := &modelEntry{scriptedPin: call.pin, cached: flags&pool.Bypass == 0, staysIdle: flags == 0 && m.LeavePinned && !unowned, unowned: unowned}
			m.pinned = append(m.pinned, e)
			return m.refer(t, reg, span, e)
		case errors.Is(call.err, pool.ErrNoResources) && len(m.idle) > 0:
			require.True(t, m.evicted(), "a full registrar must cost the oldest idle entry")
		default:
			require.ErrorIs(t, err, call.err)
			return nil
		}
	}
}

// makeRoom accounts for the evictions that the limits call for, and reports
// whether the request then fits.
func (m *poolModel) makeRoom(t *rapid.T, size int, err error) bool {
	count, bytes := m.usage(true)
	_, huge := m.exceeded(0, size)
	if entries, tooBig := m.exceeded(count+1, bytes+size); entries || tooBig {
		for !huge && m.evicted() {
			continue
		}
		require.ErrorIs(t, err, pool.ErrNoResources)
		switch {
		case !entries:
			require.ErrorContains(t, err, "size_limit")
		case !tooBig:
			require.ErrorContains(t, err, "max_entries")
		default:
			require.Regexp(t, "size_limit|max_entries", err.Error())
		}
		return false
	}
	for {
		count, bytes = m.usage(false)
		if entries, tooBig := m.exceeded(count+1, bytes+size); !entries && !tooBig {
			return true
		}
		require.True(t, m.evicted(), "at a limit the oldest idle entry must go; the pool returned %v", err)
	}
}

// released accounts for a reference given back.
func (m *poolModel) released(t *rapid.T, ref *modelRef) {
	e := ref.entry
	ref.gone = true
	if e.unowned && !slices.ContainsFunc(m.refs, func(r *modelRef) bool { return r.entry == e && !r.gone && r.span == e.pageSpan }) {
		e.cached = false // some of its pages may now be unmapped
	}
	e.refs--
	if e.refs > 0 {
		return
	}
	e.cached = e.cached && e.staysIdle
	if e.cached {
		m.idle = append(m.idle, e)
		return
	}
	m.sweep()
	require.NotContains(t, m.pinned, e, "the last release must unpin an entry that may not idle")
}

// hide takes the overlapping entries out of the cache. It reports whether one of
// them is busy, and whether a busy one was out of the cache already.
func (m *poolModel) hide(span pageSpan) (busy, hiddenBusy bool) {
	for _, e := range m.pinned {
		if e.overlaps(span) {
			busy, hiddenBusy = busy || e.refs > 0 && e.cached, hiddenBusy || e.refs > 0 && !e.cached
			e.cached = false
			m.leaveIdle(e)
		}
	}
	return busy, hiddenBusy
}

// freed accounts for the end of an allocation, and reports whether others still
// hold references to it.
func (m *poolModel) freed(t *rapid.T, a modelAlloc) bool {
	if !a.ref.gone {
		m.released(t, a.ref)
	}
	busy, hiddenBusy := m.hide(pagesOf(a.buf))
	m.sweep()
	return busy || hiddenBusy
}

func (m *poolModel) drawBuffer(t *rapid.T) []byte {
	regions := [][]byte{m.heap, m.mapped, m.heap, m.mapped}
	for _, a := range m.allocs {
		regions = append(regions, a.buf)
	}
	return drawPart(t, regions[rapid.IntRange(0, len(regions)-1).Draw(t, "region")])
}

func (m *poolModel) drawAlloc(t *rapid.T) int {
	if len(m.allocs) == 0 {
		t.Skip("nothing is allocated")
	}
	return rapid.IntRange(0, len(m.allocs)-1).Draw(t, "allocation")
}

func (m *poolModel) drawFailures(t *rapid.T) {
	m.registrar.script = rapid.SampledFrom([][]error{
		nil, nil, nil, nil, nil, nil, nil, nil, {errScriptedFull}, {errScriptedBroken},
		{errScriptedFull, errScriptedFull, errScriptedFull}, {errScriptedFull, errScriptedBroken},
	}).Draw(t, "failures")
}

func (m *poolModel) register(t *rapid.T) *modelRef {
	buf, access, flags := m.drawBuffer(t), anyAccess.Draw(t, "access"), anyFlags.Draw(t, "flags")
	m.drawFailures(t)
	reg, err := m.pool.Register(buf, access, flags)
	return m.registered(t, pagesOf(buf), access, flags, reg, err)
}

// use is the common pair, which fills the idle list.
func (m *poolModel) use(t *rapid.T) {
	if ref := m.register(t); ref != nil {
		require.NoError(t, m.pool.Deregister(ref.reg))
		m.released(t, ref)
	}
}

func (m *poolModel) find(t *rapid.T) {
	buf, access := m.drawBuffer(t), anyAccess.Draw(t, "access")
	reg, ok := m.pool.Find(buf, access)
	hits := m.covering(pagesOf(buf), access)
	require.Equal(t, len(hits) > 0, ok, "whether Find succeeds")
	if ok {
		m.stats.Found++
		m.refer(t, reg, pagesOf(buf), hits...)
	} else {
		m.stats.NotFound++
	}
}

func (m *poolModel) drawRef(t *rapid.T, gone bool) *modelRef {
	refs := slices.DeleteFunc(slices.Clone(m.refs), func(r *modelRef) bool { return r.gone != gone })
	if len(refs) == 0 {
		t.Skip("no such reference")
	}
	return refs[rapid.IntRange(0, len(refs)-1).Draw(t, "reference")]
}

func (m *poolModel) deregister(t *rapid.T) {
	ref := m.drawRef(t, false)
	m.registrar.undoFails = rapid.IntRange(0, 7).Draw(t, "unpinning fails at 7") == 7
	err := m.pool.Deregister(ref.reg)
	if _, called := m.nextCall(); called && m.registrar.undoFails {
		require.ErrorIs(t, err, errScriptedBroken) // and the reference is gone all the same
	} else {
		require.NoError(t, err)
	}
	m.registrar.undoFails = false
	m.released(t, ref)
	m.sweep()
}

func (m *poolModel) deregisterAgain(t *rapid.T) {
	require.ErrorIs(t, m.pool.Deregister(m.drawRef(t, true).reg), pool.ErrNotRegistered)
}

func (m *poolModel) releaseMemory(t *rapid.T) {
	buf := m.drawBuffer(t)
	err := m.pool.ReleaseMemory(buf)
	if busy, hiddenBusy := m.hide(pagesOf(buf)); busy || hiddenBusy && err != nil {
		require.ErrorIs(t, err, pool.ErrBusy)
	} else {
		require.NoError(t, err)
	}
}

// allocated accounts for the registration of new memory, and reports success.
func (m *poolModel) allocated(t *rapid.T, a modelAlloc, size int, reg pool.Registration, err error) bool {
	span := pageSpan{0, uintptr((size + modelPage - 1) / modelPage * modelPage)}
	if err == nil {
		require.Len(t, a.buf, size)
		span = pagesOf(a.buf)
	}
	a.ref = m.registered(t, span, a.access, a.flags, reg, err)
	if a.ref != nil {
		m.allocs = append(m.allocs, a)
	}
	return a.ref != nil
}

func (m *poolModel) alloc(t *rapid.T) {
	size, access, flags := drawSize(t), anyAccess.Draw(t, "access"), anyFlags.Draw(t, "flags")
	m.drawFailures(t)
	buf, reg, err := m.pool.Alloc(size, modelPage, access, flags)
	m.allocated(t, modelAlloc{buf: buf, access: access, flags: flags}, size, reg, err)
}

func (m *poolModel) realloc(t *rapid.T) {
	i, size := m.drawAlloc(t), drawSize(t)
	old := m.allocs[i]
	m.drawFailures(t)
	old.buf[0] = 0x5a
	buf, reg, err := m.pool.Realloc(old.buf, size)
	if m.allocated(t, modelAlloc{buf: buf, access: old.access, flags: old.flags}, size, reg, err) {
		m.allocs = slices.Delete(m.allocs, i, i+1)
		m.freed(t, old)
	} else {
		buf = old.buf
	}
	require.EqualValues(t, 0x5a, buf[0])
}

func (m *poolModel) free(t *rapid.T) {
	i := m.drawAlloc(t)
	a := m.allocs[i]
	m.allocs = slices.Delete(m.allocs, i, i+1)
	if err := m.pool.Free(a.buf); m.freed(t, a) && err != nil {
		require.ErrorIs(t, err, pool.ErrBusy)
	} else {
		require.NoError(t, err)
	}
	require.ErrorIs(t, m.pool.Free(a.buf), pool.ErrNotAllocated)
}

// check runs after every operation.
func (m *poolModel) check(t *rapid.T) {
	call, extra := m.nextCall()
	require.False(t, extra, "the registrar saw a call with no reason: undo=%t of %+v", call.undo, call.pin)
	_, bytes := m.usage(false)
	m.stats.PinnedBytes = uint64(bytes)
	require.Equal(t, m.stats, m.pool.Stats())
}

func (m *poolModel) close(t *rapid.T) {
	printed := stderrOf(t, func() { require.NoError(t, m.pool.Close()) })
	if s := m.stats; m.PrintStats {
		require.Regexp(t, fmt.Sprintf(`\b%d\D+%d\D+%d\D+%d\D+%d\b`, s.Hits, s.Misses, s.Found, s.NotFound, s.Evicted), printed)
	} else {
		require.Empty(t, printed)
	}
	for m.unpinned(func(*modelEntry) bool { return true }) {
		continue
	}
	require.Empty(t, m.pinned, "left pinned by Close")
	_, err := m.pool.Register(m.heap, pool.Read, 0)
	require.ErrorIs(t, err, pool.ErrClosed)
	for _, ref := range m.refs {
		require.ErrorIs(t, m.pool.Deregister(ref.reg), pool.ErrClosed)
	}
	m.check(t)
	m.registrar.audit(t, m.modelSettings)
}

func TestPoolAgreesWithModel(t *testing.T) {
	overBothCaches(t, func(t *rapid.T, s modelSettings) {
		s.PrintStats = rapid.Bool().Draw(t, "print_stats")
		m := &poolModel{modelSettings: s}
		m.heap, m.mapped = callerRegions(t)
		m.pool = s.open(t, &m.registrar)
		defer m.pool.Close()
		// Several rounds make a long history; repeated actions are drawn more often.
		for range 8 {
			t.Repeat(map[string]func(*rapid.T){
				"":         m.check,
				"Register": func(t *rapid.T) { m.register(t) },
				"Use":      m.use, "Use 2": m.use, "Use 3": m.use, "Use 4": m.use,
				"Deregister": m.deregister, "Deregister 2": m.deregister, "Deregister 3": m.deregister,
				"DeregisterAgain": m.deregisterAgain,
				"Find":            m.find,
				"ReleaseMemory":   m.releaseMemory,
				"Alloc":           m.alloc,
				"Realloc":         m.realloc,
				"Free":            m.free,
			})
		}
		m.close(t)
	})
}
