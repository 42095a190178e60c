//go:build verbs && linux

package verbs_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/params"
)

// A rank chooses its device, and reads how well the registration cache serves it.
func Example() {
	set, err := params.Load(params.With("transport_verbs_device", "mlx5_0"))
	if err != nil {
		log.Fatal(err)
	}
	c, err := comm.Init(context.Background(), comm.WithParams(set))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = c.Close() }()
	// ... send and receive ...
	for _, peer := range c.Stats().Peers {
		fmt.Println(peer.Rank, peer.Transport, peer.Counters["pool_hits"], peer.Counters["pool_misses"])
	}
}
