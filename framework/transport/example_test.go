package transport_test

import (
	"context"
	"fmt"
	"log"

	_ "github.com/gomca/gomca/components/transport/self"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// This is what the framework does with a transport.
func Example() {
	ctx := context.Background()
	set := must(params.Load(params.Isolated()))
	t := must(must(transport.Lookup(set, "self")).New(transport.Env{Params: set}))
	defer t.Close()
	sender := must(t.Dial(ctx, t.Addr()))
	defer sender.Close()
	receiver := must(t.Accept(ctx))
	defer receiver.Close()

	woken := make(chan struct{}, 1)
	ready := receiver.Arm(transport.Readable, func() { woken <- struct{}{} })
	fmt.Println(sender.Send(transport.Header{A: 7}, []byte("hello")))
	if !ready {
		<-woken
	}
	if h, payload, ok, _ := receiver.Poll(); ok {
		fmt.Println(h.A, string(payload))
		receiver.Release()
	}
	// Output:
	// <nil>
	// 7 hello
}
