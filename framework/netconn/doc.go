// Package netconn is a [net.Conn] that uses shared memory between a client and a server on one
// host. It takes the place of a Unix socket, at either end or at both:
//
//	import _ "github.com/gomca/gomca/components/all"
//
//	listener, err := netconn.Listen("/run/app.sock")
//	conn, err := netconn.Dial(ctx, "/run/app.sock")
//
// Every connection begins as an ordinary Unix socket, so either end may be a program that knows
// nothing of this package. If both ends use it and the connection gets busy, they move it to rings
// in shared memory, which only the two of them map. They may be different users, or in different
// containers. [Conn.Transport] says what carries a connection, and why.
//
// In shared memory a blocked Read or Write polls for a moment, and then sleeps in Go's network
// poller. An idle connection costs no processor time and no thread, and soon gives its pages back.
package netconn

// The socket never carries anything but the program's bytes. The ends recognise each other by the
// names of their sockets (names.go), and set up shared memory over a second connection to the same
// listener (upgrade.go). Then each direction switches by itself (switch.go).
