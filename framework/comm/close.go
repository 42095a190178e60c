package comm

import (
	"context"
	"errors"
	"fmt"
	"runtime"
)

// Run is the life of a rank: it calls [Init], then f, and then [Comm.Close]. If f returns an
// error or panics, Run calls [Comm.Abort] instead, so that the other ranks do not wait for this
// one. It then returns that error, or lets the panic go on.
func Run(ctx context.Context, f func(ctx context.Context, c *Comm) error, opts ...Option) error {
	c, err := Init(ctx, opts...)
	if err != nil {
		return err
	}
	err = errors.New("its goroutine exited")
	defer func() {
		if p := recover(); p != nil {
			c.Abort(fmt.Errorf("panic: %v", p))
			panic(p)
		}
		c.Abort(err) // after Close this does nothing
	}()
	err = f(ctx, c)
	if err != nil {
		return err
	}
	return c.job.close("")
}

// Close ends this rank's use of the communicator. Its pending calls fail with
// [ErrClosed], and other ranks' calls that need this one get [ErrPeerGone]. Messages whose
// sends have returned are delivered. Close does not wait for other ranks to finish. It
// returns an error if it had to drop a send to a living rank. A second Close does nothing,
// and nor does one on the nil that [Comm.Split] gives for a negative color.
//
// Closing the communicator from [Init] closes all the others too, and leaves the job. That
// also returns an error if a peer was still using a window after comm_linger. Closing any
// other communicator leaves those derived from it open.
//
// A Close that runs during a panic, or in the deferred function that recovered one, is a death
// in the communicator that it closes. Close does not stop the panic.
func (c *Comm) Close() error {
	crashed := onStack("runtime.gopanic") // since recover would stop the panic
	switch {
	case c == nil:
		return nil
	case c.group != c.job.world:
		return c.group.Close(crashed)
	case crashed:
		return c.job.close("panic")
	}
	return c.job.close("")
}

// Abort leaves the job as closing the communicator from [Init] does, whichever communicator c is.
// To the other ranks it is a death, and their [ErrPeerGone] has the first 400 bytes of the
// cause's text. Messages whose sends have returned are still delivered. Abort does not end the
// process, and after Close it does nothing.
func (c *Comm) Abort(cause error) {
	_ = c.job.close(causeText(cause)) // what it had to drop is the lesser failure
}

// onStack reports whether the caller's goroutine is inside the function with this full name.
func onStack(function string) bool {
	var pcs [32]uintptr
	for skip := 0; ; skip += len(pcs) {
		n := runtime.Callers(skip, pcs[:])
		for _, pc := range pcs[:n] {
			if runtime.FuncForPC(pc-1).Name() == function {
				return true
			}
		}
		if n < len(pcs) {
			return false
		}
	}
}
