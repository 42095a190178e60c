package iouring

import (
	"github.com/gomca/gomca/components/registrar/iouring/miniring"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/registrar"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

var (
	ringParam = params.Int("registrar_iouring_fd", -1, -1, 1<<30,
		"the descriptor of the program's io_uring; with -1 the registrar makes a ring of its own")
	slotsParam = params.Int("registrar_iouring_slots", maxSlots, 1, maxSlots,
		"how many buffers the ring's table can hold")
)

func init() {
	registrar.Register(registrar.Component{
		Name:     "iouring",
		Priority: 20,
		Help:     "pins memory as the fixed buffers of an io_uring",
		Params:   []params.Decl{ringParam, slotsParam},
		New:      open,
	})
}

func open(set *params.Set) (pool.Registrar, error) {
	fd := ringParam.Get(set)
	if fd < 0 {
		ring, err := miniring.New()
		if err != nil {
			return nil, registry.Unavailable("%w", err)
		}
		defer ring.Close() // the registrar keeps a duplicate
		fd = ring.Fd()
	}
	r, err := New(fd, slotsParam.Get(set))
	if err != nil {
		return nil, err
	}
	return r, nil
}
