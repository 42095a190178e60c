// Package sm is the plain shared-memory transport. It needs Linux. Import it for its
// side effect, or through components/all.
//
// Each pair of ranks has a small queue each way, which carries short frames itself. The
// sender copies a longer frame into a fragment, and the receiver reads it there.
// Fragments come in two sizes, transport_sm_eager_limit and transport_sm_max_send_size,
// from bounded free lists in which each peer has a quota.
//
// The memory is sealed memfds passed over a Unix socket, so a crash leaves nothing
// behind, and the socket's end of file reports the peer's death.
//
// Package vader builds on the same machinery and has the higher priority. Set the
// parameter transport to "sm" to use this one.
package sm

import (
	"github.com/gomca/gomca/components/transport/internal/smcore"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/registry"
)

var settings = smcore.NewParams("sm")

func init() {
	transport.Register(transport.Component{
		Name:      "sm",
		Priority:  40,
		Help:      "the plain transport within a host: shared memory, with two copies of every message",
		Params:    settings.Decls(),
		Abilities: []registry.Ability{transport.Processes, transport.SharedMemory, transport.Upgrade},
		Check:     smcore.Check,
		New: func(env transport.Env) (transport.Transport, error) {
			return smcore.Open(env, settings, smcore.Extension{})
		},
	})
}
