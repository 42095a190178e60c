// Package netconn is a [net.Conn] over shared memory, for a client and a server
// on one host. It takes the place of a Unix socket:
//
//	import _ "github.com/gomca/gomca/components/all"
//
//	listener, err := netconn.Listen("/run/app.sock")
//	conn, err := netconn.Dial(ctx, "/run/app.sock")
//
// Both ends must use this package. They meet at the socket file, agree on a
// transport as the parameters allow, and from then on move bytes through rings
// that only the two of them map. They may be different users, or in different
// containers. If shared memory cannot be set up they carry on over the socket,
// and [Conn.Transport] says why.
//
// A blocked Read or Write polls for a moment, yielding to other goroutines, and
// then sleeps in Go's network poller. An idle connection costs no processor
// time and no thread, and soon gives its rings' pages back.
package netconn
