package comm_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
)

// Each rank greets the next. Started alone, the program greets itself.
func Example() {
	ctx := context.Background()
	c, err := comm.Init(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	const tag = 1
	send := c.Isend(ctx, (c.Rank()+1)%c.Size(), tag, []byte("hello"))
	buf := make([]byte, 64)
	status, recvErr := c.Recv(ctx, comm.AnySource, tag, buf)
	_, sendErr := send.Wait()
	if err := errors.Join(recvErr, sendErr); err != nil {
		log.Print(err)
		return
	}
	fmt.Printf("%s from rank %d\n", buf[:status.Size], status.Source)
	// Output: hello from rank 0
}

// Probe gives the size of a message before there is a buffer for it.
func ExampleComm_Probe() {
	ctx := context.Background()
	c, err := comm.Init(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	send := c.Isend(ctx, c.Rank(), 7, []byte("of any length"))

	status, err := c.Probe(ctx, comm.AnySource, comm.AnyTag)
	if err != nil {
		log.Print(err)
		return
	}
	buf := make([]byte, status.Size)
	_, recvErr := c.Recv(ctx, status.Source, status.Tag, buf)
	_, sendErr := send.Wait()
	fmt.Printf("tag %d: %s, %v\n", status.Tag, buf, errors.Join(recvErr, sendErr))
	// Output: tag 7: of any length, <nil>
}

// A cancelled receive takes no message.
func ExampleComm_Irecv() {
	c, err := comm.Init(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	ctx, cancel := context.WithCancel(context.Background())
	receive := c.Irecv(ctx, comm.AnySource, 0, make([]byte, 64))
	cancel()
	status, err := receive.Wait()
	fmt.Println(err, status.Source == comm.AnySource)
	// Output: context canceled true
}
