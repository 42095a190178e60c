// Package netsock holds helpers for transports that run over network sockets. [ListenNetwork] does
// the listening, dialling and authentication over TCP, and [Ready] asks about a descriptor without
// blocking. For Unix sockets, see ListenLocal in package transport.
package netsock

import "github.com/gomca/gomca/framework/internal/unixsock"

// Ready reports whether a descriptor is ready for some of poll(2)'s events, or has failed.
func Ready(fd int, events int16) bool { return unixsock.Ready(fd, events) }
