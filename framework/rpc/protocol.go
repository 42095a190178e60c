package rpc

import (
	"time"

	"google.golang.org/grpc/status"

	"github.com/gomca/gomca/framework/handshake"
)

// A session is a stream to sessionMethod, which any other server calls unimplemented. The
// server's header has the keys below, and the client's messages are the numbers of the
// connections whose calls it has cancelled. Each connection of the short cut begins with
//
//	join: the session's id    ->    <-    welcome: the connection's number
//
// and goes on with the frames of package frame. Raise the version in both places together. Ends
// that differ in it then use HTTP/2 alone.
const sessionMethod = "/gomca.rpc.v2.ShortCut/Session"

var protocol = handshake.Protocol{Name: "gomca's rpc protocol", Magic: "GMCR", Version: 2}

const (
	kindJoin handshake.Kind = iota + 1
	kindWelcome
)

// The keys of a session's header.
const (
	idKey         = "id"          // random, so that no client can join another's session
	methodKey     = "method-bin"  // a value for each method that the short cut serves
	maxMessageKey = "max-message" // the longest request that the server takes
)

const (
	// maxConnections bounds the short cut of one session.
	maxConnections = 16
	// handshakeTimeout bounds the start of a session or of a connection.
	handshakeTimeout = 10 * time.Second
	// maxGreeting bounds the body of a join or a welcome.
	maxGreeting = 64
)

func contextStatus(err error) error { return status.FromContextError(err).Err() }
