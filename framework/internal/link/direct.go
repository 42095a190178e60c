package link

import (
	"fmt"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// CopyPiece bounds one direct copy, and so how long it holds up the link and the garbage collector.
const CopyPiece = 512 << 10

// Direct is a connection's ways to reach the peer's memory. They may run beside no other call of the
// connection, so they are used by a handler of its frames, or under [Link.Use].
type Direct struct {
	transport.Direct
	Attacher transport.Attacher // nil if it is none
	Atomics  transport.Atomics  // likewise
}

// Copy moves a piece between buf and a region of the peer's: into the region if put is set.
func (d *Direct) Copy(r transport.Region, offset int, buf []byte, put bool) error {
	if put {
		return d.Put(r, offset, buf)
	}
	return d.Get(r, offset, buf)
}

// ErrEnding refuses a direct call on a connection that sends nothing more. The link's
// handlers will soon hear why.
var ErrEnding = fmt.Errorf("%w: the connection is ending", transport.ErrIndirect)

// Direct returns an error that matches [transport.ErrIndirect] if there can be no direct call.
func (l *Link) Direct() (*Direct, error) {
	switch {
	case l.paused:
		return nil, ErrEnding
	case l.direct == nil:
		return nil, transport.ErrIndirect
	}
	return l.direct, nil
}

// Use runs a long copy outside the monitor, after any that is under way. Meanwhile the link is not
// polled, sends nothing and does not end. F is given the result of Direct.
//
// Other goroutines may enter the monitor during the copy, and what they want of the connection is put
// off: frames are queued, and regions to unexport are listed. Afterwards Use unexports those, wakes
// whoever waits for the connection, and has the link polled, since Arm asked for no wake-up meanwhile.
func (l *Link) Use(f func(d *Direct, err error) error) (err error) {
	l.awaitUnused()
	d, err := l.Direct()
	l.releaseFrame()
	l.inUse = true
	l.mesh.Poller.Outside(func() { err = f(d, err) })
	l.inUse = false
	for i := range l.unexported {
		l.Unexport(&l.unexported[i])
	}
	l.unexported = l.unexported[:0]
	if l.unused != nil {
		close(l.unused)
		l.unused = nil
	}
	if l.in != nil {
		l.source.Resume()
	}
	return err
}

// Copy is [Direct.Copy] under Use.
func (l *Link) Copy(r transport.Region, offset int, buf []byte, put bool) error {
	return l.Use(func(d *Direct, err error) error {
		if err != nil {
			return err
		}
		return d.Copy(r, offset, buf, put)
	})
}

// awaitUnused returns when no Use is under way. It may leave the monitor.
func (l *Link) awaitUnused() {
	for l.inUse {
		if l.unused == nil {
			l.unused = make(chan struct{})
		}
		unused := l.unused
		l.mesh.Poller.Outside(func() { <-unused })
	}
}

// Export makes buf, which is not empty, reachable by the peer. It never leaves the monitor, so during a
// Use it fails with [transport.ErrIndirect].
func (l *Link) Export(buf []byte, access pool.Access) (transport.Region, error) {
	d, err := l.Direct()
	switch {
	case err != nil:
		return transport.Region{}, err
	case l.inUse:
		return transport.Region{}, transport.ErrIndirect
	}
	return d.Export(buf, access)
}

// Unexport undoes the Export that made a region, unless that is zero, and zeroes it. During a Use the
// region stays exported until that ends.
func (l *Link) Unexport(r *transport.Region) {
	switch d, err := l.Direct(); {
	case r.Size == 0 || err != nil: // closing the connection does it
	case l.inUse:
		l.unexported = append(l.unexported, *r)
	default:
		d.Unexport(*r)
	}
	*r = transport.Region{}
}
