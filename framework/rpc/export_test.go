package rpc

import (
	"context"
	"sync"
	"time"
)

// DialPatiently is Dial for a test that counts on its first call taking the short cut. If Dial may have
// run out of patience, it waits on until the first connection has been tried. Otherwise it adds nothing,
// so a Dial that returns too soon still shows.
func DialPatiently(ctx context.Context, address string, opts ...Option) (*ClientConn, error) {
	start := time.Now()
	c, err := Dial(ctx, address, opts...)
	if err == nil && time.Since(start) >= shortCutPatience {
		for !c.hasTriedToJoin() && time.Since(start) < 2*handshakeTimeout {
			time.Sleep(time.Millisecond)
		}
	}
	return c, err
}

func (c *ClientConn) hasTriedToJoin() bool {
	s := c.session.Load()
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.idle) > 0 || s.joinAfter != 0
}

// AwaitReady is the part of Dial that waits for the HTTP/2 connection.
var AwaitReady = awaitReady

// TrySession does what a call does once it has found the connection ready, and waits for the outcome.
func (c *ClientConn) TrySession() {
	if tried := c.askForSession(); tried != nil {
		<-tried
	}
}

// TryFirstSession starts the goroutine that was to open the first connection's session, and waits for the outcome.
func (c *ClientConn) TryFirstSession() {
	tried := make(chan struct{})
	go c.runSession(1, sync.OnceFunc(func() { close(tried) }))
	<-tried
}
