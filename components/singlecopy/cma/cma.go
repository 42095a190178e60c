// Package cma is the single-copy mechanism in which the kernel copies between two processes, by
// process_vm_readv and process_vm_writev ("cross-memory attach"). It needs Linux and reaches any
// memory. Import it for its side effect, or through vader.
//
// Such a copy is slower than the two overlapping copies through a ring. So its regions are not
// preferred, and serve when the owner is too busy to feed the ring.
package cma

import (
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/singlecopy"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

var allowPtracer = params.Bool("singlecopy_cma_ptracer", true,
	"under Yama's ptrace_scope 1, let the launcher's descendants reach our memory until Close, as cma needs",
	params.Synonyms("transport_vader_cma_ptracer"))

func init() {
	singlecopy.Register(singlecopy.Component{
		Name:      "cma",
		Priority:  30,
		Help:      "has the kernel copy between two processes",
		Params:    []params.Decl{allowPtracer},
		Abilities: []registry.Ability{singlecopy.AnyMemory},
		Check:     func(*params.Set) error { return checkSystem() },
		Notes:     notes,
		New:       open,
	})
}

func notes(set *params.Set) []string {
	if singlecopy.Allowed(set, "cma") {
		if err := probe(); err != nil {
			return []string{fmt.Sprintf("cma is not used: %v", err)}
		}
	}
	return nil
}

type mechanism struct {
	launcher int // to admit as a tracer, or 0
	admit    sync.Once
	admitted bool
}

func open(env singlecopy.Env) (singlecopy.Mechanism, error) {
	if env.Forced {
		if err := probe(); err != nil {
			return nil, err
		}
	}
	m := &mechanism{}
	if allowPtracer.Get(env.Params) {
		m.launcher = env.Launcher
	}
	return m, nil
}

func (m *mechanism) Addr() []byte {
	addr, _ := binary.Append(nil, binary.LittleEndian, identity()) // its size is fixed
	return addr
}

func (m *mechanism) Connect(link singlecopy.Link) (singlecopy.Peer, error) {
	p := &peer{bell: link.Bell, process: process{pid: link.PID}}
	if _, err := binary.Decode(link.Addr, binary.LittleEndian, &p.identity); err != nil {
		return nil, fmt.Errorf("the peer's address is corrupt: %w", err)
	}
	if m.launcher != 0 {
		m.admit.Do(func() { m.admitted = admitTracer(m.launcher) })
	}
	return p, nil
}

func (m *mechanism) Close() error {
	if m.admitted {
		dismissTracer()
	}
	return nil
}

type peer struct {
	process
	bell *shm.Doorbell
}

// Export puts the buffer's address in the region's first Ref.
func (p *peer) Export(buf []byte, _ pool.Access) (transport.Region, error) {
	return transport.Region{Size: len(buf), Mechanism: transport.Kernel, Ref: [3]uint64{address(buf)}}, nil
}

func (p *peer) Unexport(transport.Region) {}

func (p *peer) Get(r transport.Region, offset int, dst []byte) error {
	if err := p.usable(); err != nil {
		return err
	}
	return p.read(r.Ref[0]+uint64(offset), dst)
}

func (p *peer) Put(r transport.Region, offset int, src []byte) error {
	if err := p.usable(); err != nil {
		return err
	}
	return p.write(r.Ref[0]+uint64(offset), src)
}

func (p *peer) usable() error {
	if p.bell.Gone() {
		return transport.ErrGone
	}
	return p.reachable()
}

func (p *peer) Close() error { return nil }
