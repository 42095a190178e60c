// Package interrupt ends blocking calls that take no context.
package interrupt

import (
	"context"
	"io"
	"sync"
)

// With calls f when ctx ends, unless stop is called first, and stop reports
// whether it was. Unlike that of [context.AfterFunc], stop returns only once f has
// returned or will never run, so nothing of f outlasts the call that it interrupts.
func With(ctx context.Context, f func()) (stop func() bool) {
	done := make(chan struct{})
	prevent := context.AfterFunc(ctx, func() {
		defer close(done)
		f()
	})
	return sync.OnceValue(func() bool {
		prevented := prevent()
		if prevented {
			return true
		}
		<-done
		return false
	})
}

// ByClosing is [With] for a socket. A second Close would not do in place of
// stop: it returns at once, while the first may still hold the descriptor.
func ByClosing(ctx context.Context, c io.Closer) (stop func() bool) {
	return With(ctx, func() { _ = c.Close() })
}
