package netconn_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/netconn"
)

// The server and the client would usually be two programs.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	dir, err := os.MkdirTemp("", "echo")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	path := filepath.Join(dir, "echo.sock")

	listener, err := netconn.Listen(path, netconn.WithMode(0o600))
	check(err)
	defer listener.Close()
	go func() {
		conn, err := listener.Accept()
		check(err)
		defer conn.Close()
		_, err = io.Copy(conn, conn)
		check(err)
	}()

	conn, err := netconn.Dial(context.Background(), path)
	check(err)
	defer conn.Close()
	_, err = io.WriteString(conn, "hello")
	check(err)
	check(conn.(*netconn.Conn).CloseWrite())
	answer, err := io.ReadAll(conn)
	check(err)
	fmt.Printf("%s\n", answer)
	// Output: hello
}
