package heap

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
)

// A lockingPool needs a lock for Free, and so stands for one that is slow. Its pins are released under that lock.
type lockingPool struct {
	mu    sync.Mutex
	freed int
}

func (*lockingPool) Alloc(size, _ int) ([]byte, error) { return make([]byte, size), nil }
func (*lockingPool) Close() error                      { return nil }

func (p *lockingPool) Free([]byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.freed++
	return nil
}

func (p *lockingPool) release(pin *Pin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pin.Release()
}

var locking = new(lockingPool)

func init() {
	pool.Register(pool.Component{Name: "locking", Version: 1, New: func(pool.Config) (pool.Driver, error) { return locking, nil }})
}

func TestReleaseDoesNotWaitForThePool(t *testing.T) {
	p, err := pool.Open(new(params.Set), pool.WithComponent("locking"))
	require.NoError(t, err)
	h, before := New(p), locking.freed
	first, err := h.Alloc(4096)
	require.NoError(t, err)
	second, err := h.Alloc(4096)
	require.NoError(t, err)

	var prompt *Pin
	prompt = h.Pin(first, func() { locking.release(prompt) })
	require.NoError(t, h.Free(first))
	require.Equal(t, before+1, locking.freed, "Free itself gives back what no pin outlasts")

	late := h.Pin(second, func() {})
	require.NoError(t, h.Free(second))
	locking.release(late)
	require.NoError(t, h.Close())
	require.Equal(t, before+2, locking.freed)
}
