package plugin

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/pool"
)

// ledger is a registrar that knows which of its handles are pinned.
type ledger struct {
	next   int
	pinned map[any]bool
}

func (l *ledger) Register(_, _ uintptr, _ pool.Access) (any, error) {
	l.next++
	l.pinned[l.next] = true
	return l.next, nil
}

func (l *ledger) Deregister(handle any) error {
	delete(l.pinned, handle)
	return nil
}

func TestDeadCacheCausesNoStaleHitAndNoLostPin(t *testing.T) {
	path := install(t, "gomca-cache-good")
	pins := &ledger{pinned: map[any]bool{}}
	p, err := pool.Open(finding(t, path, "rcache_name=good", "pool_rdma_foreign=manual"), pool.WithRegistrar(pins))
	require.NoError(t, err)
	const size = 1 << 16
	memory, err := syscall.Mmap(-1, 0, 2*size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, syscall.Munmap(memory)) })
	idle := memory[:size]

	r, err := p.Register(idle, pool.ReadWrite, 0)
	require.NoError(t, err)
	old := r.Handle()
	require.NoError(t, p.Deregister(r))
	busy, err := p.Register(memory[size:], pool.ReadWrite, 0)
	require.NoError(t, err)

	require.NoError(t, syscall.Kill(lastPid(t, path), syscall.SIGKILL))
	_ = p.ReleaseMemory(idle) // it may report the death, and must hide the entry regardless
	_, found := p.Find(idle, pool.ReadWrite)
	require.False(t, found)
	if r, err := p.Register(idle, pool.ReadWrite, 0); err != nil {
		require.ErrorContains(t, err, path)
	} else {
		require.NotEqual(t, old, r.Handle())
		require.NoError(t, p.Deregister(r))
	}
	require.True(t, pins.pinned[busy.Handle()])
	_ = p.Deregister(busy) // as may these
	_ = p.Close()
	require.Empty(t, pins.pinned)
	requireReaped(t, path)
}
