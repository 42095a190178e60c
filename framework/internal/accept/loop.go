package accept

import (
	"context"
	"errors"
	"net"
	"time"
)

// The pause after a failure to accept doubles from firstPause to longestPause.
const (
	firstPause   = time.Millisecond
	longestPause = 50 * time.Millisecond
)

// Loop calls handle with each connection of a listener, and returns once that is closed. It accepts
// no more until handle returns. Ending ctx only cuts a pause short, and then Loop returns too.
//
// Any other failure to accept, such as a want of descriptors, is taken to pass. Failed, if it is not
// nil, hears of it. Unless that reports that it has removed the cause, Loop pauses before it tries again.
func Loop(ctx context.Context, listener net.Listener, handle func(net.Conn), failed func(error) (handled bool)) {
	for pause := firstPause; ctx.Err() == nil; {
		sock, err := listener.Accept()
		if err == nil {
			pause = firstPause
			handle(sock)
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		handled := false
		if failed != nil {
			handled = failed(err)
		}
		if !handled {
			select {
			case <-time.After(pause):
			case <-ctx.Done():
			}
			pause = min(2*pause, longestPause)
		}
	}
}
