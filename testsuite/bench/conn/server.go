package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	"google.golang.org/grpc"

	"github.com/gomca/gomca/framework/rpc"
	"github.com/gomca/gomca/testsuite/bench/internal/host"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// cpuService answers each byte with the server's CPU time, always over a plain socket. The server
// reads its own clock because the kernel shows other processes one that is up to a tick old.
const cpuService protocol.Op = "cpu"

// startServer serves each operation on a socket of its own, until the process exits.
func startServer(n network) error {
	stock, own := grpc.NewServer(), rpc.NewServer()
	registerServices(stock)
	registerServices(own)
	for service, serve := range map[protocol.Op]func(net.Listener) error{
		protocol.Echo: serveEach(echo),
		protocol.Bulk: serveEach(sink),
		protocol.HTTP: (&http.Server{Handler: http.HandlerFunc(page)}).Serve,
		protocol.GRPC: stock.Serve,
		protocol.RPC:  own.Serve,
		protocol.Work: serveEach(work),
		cpuService:    serveEach(tellCPU),
	} {
		listener, err := n.listen(service)
		if err != nil {
			return err
		}
		go func() {
			fmt.Fprintf(os.Stderr, "conn: serving %s: %v\n", service, serve(listener))
			os.Exit(1)
		}()
	}
	return nil
}

// serveEach serves connections that begin with a block size. The step is repeated, with a buffer
// of that size, until it fails; the client then finds the connection closed.
func serveEach(step func(conn net.Conn, block []byte) error) func(net.Listener) error {
	return func(listener net.Listener) error {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return err
			}
			go func() {
				defer conn.Close()
				var size uint32
				if err := binary.Read(conn, binary.LittleEndian, &size); err != nil || size > protocol.MaxBytes {
					return
				}
				block := make([]byte, size)
				for err == nil {
					err = step(conn, block)
				}
			}()
		}
	}
}

// work is echo, after computing for as many microseconds as the block's second byte says.
func work(conn net.Conn, block []byte) error {
	if _, err := io.ReadFull(conn, block); err != nil {
		return err
	}
	for start := time.Now(); time.Since(start) < time.Duration(block[1])*time.Microsecond; { //nolint:revive // the loop is the work
	}
	_, err := conn.Write(block)
	return err
}

func echo(conn net.Conn, block []byte) error {
	if _, err := io.ReadFull(conn, block); err != nil {
		return err
	}
	_, err := conn.Write(block)
	return err
}

// sink reads blocks whose first words count down to zero, and sends the last one back.
func sink(conn net.Conn, block []byte) error {
	for previous := uint64(0); ; {
		if _, err := io.ReadFull(conn, block); err != nil {
			return err
		}
		left := binary.LittleEndian.Uint64(block)
		if previous != 0 && left != previous-1 {
			return fmt.Errorf("block %d follows block %d", left, previous)
		}
		if left == 0 {
			_, err := conn.Write(block)
			return err
		}
		previous = left
	}
}

// page answers /N with N bytes of text.
func page(w http.ResponseWriter, r *http.Request) {
	size, err := strconv.Atoi(r.URL.Path[1:])
	if err != nil || size < 0 || size > protocol.MaxBytes {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "text/plain")
	_, _ = w.Write(text(size)) // the client checks what arrives
}

func text(size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = 'a' + byte(i%26)
	}
	return b
}

func tellCPU(conn net.Conn, block []byte) error {
	if _, err := io.ReadFull(conn, block); err != nil {
		return err
	}
	used, err := host.ProcessCPU()
	if err != nil {
		return err
	}
	return binary.Write(conn, binary.LittleEndian, used)
}
