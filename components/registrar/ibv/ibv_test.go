//go:build verbs && linux

package ibv_test

import (
	"fmt"
	"log"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/pool/rdma"
	"github.com/gomca/gomca/components/registrar/ibv"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
)

func Example() {
	device, err := ibv.Open("mlx5_0")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = device.Close() }()
	p, err := pool.Open(nil, pool.WithRegistrar(device))
	if err != nil {
		log.Print(err)
		return
	}
	defer func() { _ = p.Close() }()
	if _, r, err := p.Alloc(1<<20, 0, pool.ReadWrite, 0); err == nil {
		fmt.Println("the peer needs the key", r.Handle().(*ibv.Region).RKey)
	}
}

func open(t *testing.T) *ibv.Registrar {
	names := ibv.Devices()
	if len(names) == 0 {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "no RDMA device")
		t.Skip("no RDMA device")
	}
	r, err := ibv.Open(names[0])
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.Close()) })
	return r
}

func TestUnknownDevice(t *testing.T) {
	_, err := ibv.Open("absent")
	require.ErrorIs(t, err, syscall.ENODEV)
}

func TestPoolCachesRegions(t *testing.T) {
	set, err := params.Load(params.Isolated())
	require.NoError(t, err)
	p, err := pool.Open(set, pool.WithRegistrar(open(t)))
	require.NoError(t, err)
	buf, first, err := p.Alloc(1<<16, 0, pool.ReadWrite, 0)
	require.NoError(t, err)
	hit, err := p.Register(buf[5000:], pool.Read, 0)
	require.NoError(t, err)
	require.Same(t, first.Handle(), hit.Handle())
	fresh, err := p.Register(buf, pool.Read, pool.Bypass)
	require.NoError(t, err)
	require.NotEqual(t, first.Handle().(*ibv.Region).RKey, fresh.Handle().(*ibv.Region).RKey)
	require.NoError(t, p.Close())
}

func TestMisuseIsRefused(t *testing.T) {
	owner := open(t)
	r := ibv.New(owner.Domain())
	_, err := r.Register(4096, 0, pool.Read)
	require.ErrorContains(t, err, "empty")
	_, err = r.Register(4096, 4096, pool.Read)
	require.ErrorIs(t, err, syscall.EFAULT, "memory that is not mapped")
	require.ErrorIs(t, r.Deregister(&ibv.Region{}), pool.ErrNotRegistered)
	require.NoError(t, r.Close()) // the owner's Close fails if this took its domain
	_, err = r.Register(4096, 4096, pool.Read)
	require.ErrorIs(t, err, pool.ErrClosed)
}
