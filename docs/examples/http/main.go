// Http serves and fetches a page with net/http over shared memory:
//
//	go run ./docs/examples/http serve /tmp/web.sock &
//	go run ./docs/examples/http get /tmp/web.sock world
//
// Only the calls to Listen and Dial differ from a Unix socket's.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/netconn"
)

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	switch {
	case len(args) == 2 && args[0] == "serve":
		return serve(ctx, args[1])
	case len(args) == 3 && args[0] == "get":
		return get(ctx, args[1], args[2])
	}
	return fmt.Errorf("usage: %s serve SOCKET | get SOCKET NAME", os.Args[0])
}

// connKey finds a request's connection in its context.
type connKey struct{}

func serve(ctx context.Context, socket string) error {
	listener, err := netconn.Listen(socket) // was net.Listen("unix", socket)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /hello/{name}", hello)
	server := &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: 10 * time.Second,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, c)
		},
	}
	log.Print("listening at ", socket)

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Close()
	}
}

// hello tells the client who the kernel says it is, and how it is connected.
func hello(w http.ResponseWriter, r *http.Request) {
	conn := r.Context().Value(connKey{}).(*netconn.Conn)
	transport, _ := conn.Transport()
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintf(w, "hello, %s (uid %d, over %s)\n", r.PathValue("name"), conn.Peer().UID, transport)
}

func get(ctx context.Context, socket, name string) error {
	client := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return netconn.Dial(ctx, socket) // was dialer.DialContext(ctx, "unix", socket)
		},
	}}
	defer client.CloseIdleConnections()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/hello/"+url.PathEscape(name), nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answered %s", response.Status)
	}
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}
