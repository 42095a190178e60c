// Package sm is the plain shared-memory transport: every frame is copied into a
// fragment by the sender and read in place by the receiver. It needs Linux.
// Import it for its side effect, or through components/all.
//
// Fragments come in two sizes, transport_sm_eager_limit and
// transport_sm_max_send_size, from bounded free lists in which each peer has a
// quota. A queue for each pair of ranks carries a fragment's index, and the
// receiver's acknowledgement frees it. A send is complete once it is copied.
//
// The memory is sealed memfds passed over a Unix socket, so a crash leaves nothing
// behind, and the socket's end of file reports the peer's death.
//
// Package vader builds on the same machinery and has the higher priority. Set the
// parameter transport to "sm" to use this one.
package sm

import (
	"github.com/gomca/gomca/components/transport/internal/smcore"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/registry"
)

var settings = smcore.NewParams("sm")

func init() {
	transport.Register(transport.Component{
		Name:      "sm",
		Priority:  40,
		Help:      "shared memory, through fragments from bounded free lists",
		Params:    settings.Decls(),
		Abilities: []registry.Ability{transport.Processes, transport.Upgrade},
		Check:     smcore.Check,
		New: func(env transport.Env) (transport.Transport, error) {
			return smcore.Open(env, settings, smcore.Extension{Finish: finish})
		},
	})
}

func finish(c *smcore.Conn, peer smcore.Peer) (transport.Conn, error) {
	mem, err := peer.Fragments.Map(0, peer.Fragments.Size(), false)
	if err != nil {
		return nil, err
	}
	c.SetFragments(mem, func() { _ = shm.Unmap(mem) })
	return c, nil
}
