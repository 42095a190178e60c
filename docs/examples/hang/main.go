// Hang has a mistake on purpose: every rank receives before it sends, so all wait until their time
// is up. This shows the deadlock:
//
//	gomca run -n 2 --dump-after 1s go run ./docs/examples/hang
package main

import (
	"context"
	"log"
	"time"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
)

func main() {
	if err := comm.Run(context.Background(), run); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, c *comm.Comm) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	next, previous := (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
	if _, err := c.Recv(ctx, previous, 7, make([]byte, 64)); err != nil {
		return err
	}
	return c.Send(ctx, next, 7, []byte("hello"))
}
