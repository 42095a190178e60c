// Package vader is the fast shared-memory transport. It needs Linux. Import it
// for its side effect, or through components/all.
//
// It works as sm does, with two additions. A peer that we send to often gets a fast box:
// a large ring, through which long messages stream while the receiver copies them out. And long
// messages can be copied once instead of twice, by the mechanisms of package singlecopy.
// Importing vader brings the mechanisms attach and cma with it.
package vader

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	_ "github.com/gomca/gomca/components/singlecopy/attach" // registers itself
	_ "github.com/gomca/gomca/components/singlecopy/cma"    // registers itself
	"github.com/gomca/gomca/components/transport/internal/smcore"
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/singlecopy"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

var (
	settings = smcore.NewParams("vader")

	boxSize = params.Size("transport_vader_fbox_size", 256<<10, 4<<10, 1<<30,
		"the size of a fast box, which is a large ring that a rank lends to a peer to which it sends often")
	boxBudget = params.Size("transport_vader_fbox_budget", 1792<<10, 0, 1<<40,
		"how much memory all of a rank's fast boxes may take; 0 turns them off")
	boxCount = params.Int("transport_vader_fbox_max", 1<<16, 0, 1<<30,
		"the most fast boxes that a rank may have")
	boxThreshold = params.Int("transport_vader_fbox_threshold", 16, 0, 1<<30,
		"how many frames a rank sends to a peer before it lends it a fast box")
	chunkSize = params.Size("transport_vader_pipeline_chunk", 32<<10, 256, 4<<20,
		"the size of the pieces into which a long message is cut")
	directMin = params.Size("transport_vader_single_copy_min", 64<<10, 1, 1<<40,
		"shorter messages always pass through a shared buffer; longer ones may be copied straight to their receiver")
)

func init() {
	transport.Register(transport.Component{
		Name:     "vader",
		Priority: 50,
		Help:     "the fast transport within a host: shared memory, with large rings for busy peers and single copies",
		Params:   append(settings.Decls(), boxSize, boxBudget, boxCount, boxThreshold, chunkSize, directMin),
		Abilities: []registry.Ability{
			transport.Processes, transport.SharedMemory, transport.PutGet, transport.Attach, transport.Latches, transport.Upgrade,
		},
		Check: smcore.Check,
		New:   open,
	})
}

// An endpoint is the shared machinery's transport, with the single-copy mechanisms.
type endpoint struct {
	transport.Transport
	set        *params.Set
	mechanisms *singlecopy.Set
	closeOnce  sync.Once
}

func open(env transport.Env) (transport.Transport, error) {
	mechanisms, err := singlecopy.Open(env)
	if err != nil {
		return nil, fmt.Errorf("vader: %w", err)
	}
	e := &endpoint{set: env.Params, mechanisms: mechanisms}
	ext := smcore.Extension{
		BoxSize: boxSize.Get(e.set) &^ 63, BoxBudget: min(boxBudget.Get(e.set), boxCount.Get(e.set)*boxSize.Get(e.set)),
		BoxThreshold: boxThreshold.Get(e.set),
		Greeting:     mechanisms.Greeting(), Finish: e.finish,
	}
	if env.Guests {
		return smcore.Open(env, settings, ext) // it has no mechanisms to close
	}
	if e.Transport, err = smcore.Open(env, settings, ext); err != nil {
		return nil, errors.Join(err, mechanisms.Close())
	}
	return e, nil
}

// Caches implements [transport.CacheOwner].
func (e *endpoint) Caches() []cache.Stats { return e.mechanisms.Caches() }

func (e *endpoint) Close() error {
	err := e.Transport.Close()
	e.closeOnce.Do(func() { err = errors.Join(err, e.mechanisms.Close()) })
	return err
}

// shortFrame is the shortest piece that a fast box moves at full speed. A message that
// begins and ends with one has its two copies overlap for longer.
const shortFrame = 16 << 10

func (e *endpoint) finish(base *smcore.Conn, sock *net.UnixConn, greeting []byte) (transport.Conn, error) {
	copies, err := e.mechanisms.Connect(sock, base.Bell, greeting)
	if err != nil {
		return nil, err
	}
	limits := &base.FrameLimits
	limits.Chunk, limits.ShortFrame = min(limits.MaxFrame, chunkSize.Get(e.set)), shortFrame
	limits.DirectMin = directMin.Get(e.set)
	limits.KeepBytes, limits.KeepWindows = e.mechanisms.KeepMapped()
	return &conn{base, copies}, nil
}

// A conn carries frames by the shared machinery, and copies by the mechanisms.
type conn struct {
	*smcore.Conn
	*copier
}

type copier = singlecopy.Conn

func (c *conn) Latches() (ours, theirs []atomic.Uint64) { return c.StateWords() }

func (c *conn) Close() error { return errors.Join(c.copier.Close(), c.Conn.Close()) }

func (c *conn) Count(add func(string, uint64)) {
	c.copier.Count(add)
	c.Conn.Count(add)
}
