//go:build verbs && linux

package ibv

import (
	"cmp"
	"errors"

	"github.com/gomca/gomca/components/internal/verbsdecl"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/registrar"
	"github.com/gomca/gomca/params"
)

func init() { registrar.Register(verbsdecl.Registrar(Check, open)) }

// Check reports why no device can be opened.
func Check(*params.Set) error {
	if len(Devices()) == 0 {
		return errors.New("this host has no RDMA device")
	}
	return nil
}

func open(set *params.Set) (pool.Registrar, error) {
	r, err := Open(cmp.Or(append([]string{verbsdecl.RegistrarDevice.Get(set)}, Devices()...)...))
	if err != nil {
		return nil, err
	}
	return r, nil
}
