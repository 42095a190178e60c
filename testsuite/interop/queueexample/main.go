// Queueexample is a work queue whose workers come and go. The tasks are words, and the work is to
// put them in upper case:
//
//	go run -C testsuite/interop ./queueexample serve /tmp/queue.sock one two three &
//	go run -C testsuite/interop ./queueexample work /tmp/queue.sock
//
// A worker listens at a socket of its own and calls the queue's Join, which lasts until all tasks are
// done. Meanwhile the queue calls the worker's Do, with one task at a time. If the worker dies, that
// call fails and the task goes back into the queue. So a task may be started twice, but it has one result.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/netconn"
	"github.com/gomca/gomca/framework/rpc"
)

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) > 2 && args[0] == "serve":
		err = serve(args[1], args[2:])
	case len(args) == 2 && args[0] == "work":
		err = work(args[1], func(_ context.Context, task string) (string, error) { return strings.ToUpper(task), nil })
	default:
		err = fmt.Errorf("usage: %s serve SOCKET TASK... | work SOCKET", os.Args[0])
	}
	if err != nil {
		log.Fatal(err)
	}
}

type queue struct {
	waiting chan string  // has room for every task
	left    atomic.Int64 // tasks without a result
	done    chan struct{}
}

// serve prints each task's result, and returns when it has them all.
func serve(socket string, tasks []string) error {
	q := &queue{waiting: make(chan string, len(tasks)), done: make(chan struct{})}
	q.left.Store(int64(len(tasks)))
	for _, task := range tasks {
		q.waiting <- task
	}
	server, err := listen(socket, "Join", q.join)
	if err != nil {
		return err
	}
	<-q.done
	server.GracefulStop()
	return nil
}

// join gives tasks to the worker at a socket, until it fails or there are no more.
func (q *queue) join(ctx context.Context, socket string) (string, error) {
	worker, err := rpc.Dial(ctx, socket)
	if err != nil {
		return "", err
	}
	defer worker.Close()
	for {
		select {
		case task := <-q.waiting:
			result, err := call(ctx, worker, "Do", task)
			if err != nil {
				q.waiting <- task
				return "", err
			}
			fmt.Println(task, result)
			if left := q.left.Add(-1); left == 0 {
				close(q.done)
			}
		case <-q.done:
			return "", nil
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

// work waits for the queue to be there, and does tasks until it has no more.
func work(queueSocket string, do handler) error {
	ctx, socket := context.Background(), fmt.Sprint(queueSocket, ".", os.Getpid())
	server, err := listen(socket, "Do", do)
	if err != nil {
		return err
	}
	defer server.Stop()
	conn, err := rpc.Dial(ctx, queueSocket, rpc.WithLazyDial(), rpc.WithCallOptions(grpc.WaitForReady(true)))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = call(ctx, conn, "Join", socket)
	return err
}

// The rest stands in for generated code. Each service has one method, from a string to a string.

type handler func(context.Context, string) (string, error)

func listen(socket, method string, handle handler) (*rpc.Server, error) {
	listener, err := netconn.Listen(socket, netconn.WithMode(0o600))
	if err != nil {
		return nil, err
	}
	server := rpc.NewServer()
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "queue", Methods: []grpc.MethodDesc{{
		MethodName: method,
		Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC's order
			var request wrapperspb.StringValue
			if err := decode(&request); err != nil {
				return nil, err
			}
			reply, err := handle(ctx, request.GetValue())
			return wrapperspb.String(reply), err
		},
	}}}, nil)
	go func() {
		if err := server.Serve(listener); err != nil {
			log.Fatal(err)
		}
	}()
	return server, nil
}

func call(ctx context.Context, conn *rpc.ClientConn, method, request string) (string, error) {
	var reply wrapperspb.StringValue
	err := conn.Invoke(ctx, "/queue/"+method, wrapperspb.String(request), &reply)
	return reply.GetValue(), err
}
