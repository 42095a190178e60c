package tcp

import (
	"io"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/framework/transport/netsock"
)

// bufferSize is what a connection starts with; a longer frame that must be lent
// whole makes it grow.
const bufferSize = 4 << 10

type receiver struct {
	buf        []byte
	start, end int // the unread bytes of buf

	// The oldest frame, once it is known to count.
	begun   bool
	header  transport.Header
	left    int // of its payload
	trailer int // bytes to skip after that
	needed  int // until then, the bytes that will tell

	peeked  int   // bytes that have been copied out, and are still in the socket
	emptied bool  // the last read emptied the socket
	readErr error // final, once the buffered frames are gone
}

// begin reads the next frame's head out of the buffer, if that is there. Of a short
// frame, everything must be there.
func (c *conn) begin() bool {
	for c.needed = headSize; !c.begun && c.end-c.start >= headSize; c.needed = headSize {
		var err error
		if c.header, c.left, err = parseHead(c.buf[c.start:]); err != nil {
			c.start, c.readErr = c.end, err
			return false
		}
		c.trailer = 0
		if c.left <= shortFrame {
			c.trailer, c.needed = 1, headSize+c.left+1
		}
		if c.end-c.start < c.needed {
			return false
		}
		if c.trailer != 0 && c.buf[c.start+c.needed-1] == trailerVoid {
			c.start += c.needed
		} else {
			c.start, c.begun = c.start+headSize, true
		}
	}
	return c.begun
}

// whole begins the oldest frame if it can, and reports whether all of that is in the buffer.
func (c *conn) whole() bool { return c.begin() && c.end-c.start >= c.left }

// buffered reports whether Poll has an answer without reading.
func (c *conn) buffered() bool { return c.whole() || c.readErr != nil }

// read reads into direct, and beyond that up to most bytes into the buffer. It
// returns how many went to direct, and whether there were any at all.
func (c *conn) read(direct []byte, most int) (n int, ok bool) {
	c.discardPeeked()
	// In the middle of a frame, asking by poll leaves the socket's lock to the
	// kernel, which needs it to deliver the rest.
	if c.readErr != nil || (c.begun || c.start < c.end) && c.emptied && !netsock.Ready(c.in.fd, unix.POLLIN) {
		return 0, false
	}
	buffer := c.buf[c.end:min(len(c.buf), c.end+most)]
	var err error
	if len(direct) == 0 && !c.begun && c.needed <= maxPeek {
		n, err = peek(c.in.fd, buffer)
		c.peeked = max(n, 0)
	} else {
		n, err = readTwo(c.in.fd, direct, buffer)
	}
	c.emptied = n < len(direct)+len(buffer)
	switch {
	case n > 0:
		c.end += max(0, n-len(direct))
		return min(n, len(direct)), true
	case err == nil:
		c.readErr = gone(io.EOF)
	case !again(err):
		c.readErr = gone(err)
	}
	return 0, false
}

// maxPeek is the longest frame that is only peeked at. Taking the last byte out of a socket
// makes the kernel send an acknowledgement, which no answer can carry since that goes by the
// other socket. It costs as much as the answer does, so it is left until the next read.
const maxPeek = 60 << 10

func (c *conn) discardPeeked() {
	if c.peeked > 0 {
		discard(c.in.fd, c.peeked)
		c.peeked = 0
	}
}

// makeRoom sees that the buffer can hold n bytes from its first unread one, and a
// head after them.
func (c *conn) makeRoom(n int) {
	if c.start == c.end {
		c.start, c.end = 0, 0
	}
	n += headSize
	if c.start+n <= len(c.buf) {
		return
	}
	unread := c.buf[c.start:c.end]
	if n > len(c.buf) {
		c.buf = make([]byte, min(max(2*n, bufferSize), maxFrame+headSize))
	}
	c.start, c.end = 0, copy(c.buf, unread)
}

func (c *conn) Poll() (transport.Header, []byte, bool, error) {
	for !c.closed {
		whole := c.whole()
		if whole {
			return c.header, c.buf[c.start : c.start+c.left : c.start+c.left], true, nil
		}
		// Not too far ahead: what follows may be for Fill.
		more := c.readMore(bufferSize)
		if !more {
			break
		}
	}
	return transport.Header{}, nil, false, c.readErr
}

// readMore reads what the oldest frame lacks and a head, or at least so many bytes.
func (c *conn) readMore(atLeast int) bool {
	needed := c.needed
	if c.begun {
		needed = c.left
	}
	c.makeRoom(needed)
	_, ok := c.read(nil, max(atLeast, needed-(c.end-c.start)+headSize))
	return ok
}

func (c *conn) Release() { c.start, c.left, c.begun = c.start+c.left+c.trailer, 0, false }

func (c *conn) Fill(h transport.Header, dst []byte) (n int, idle bool) {
	for n < len(dst) && !c.closed {
		got, ok := 0, true
		begun := c.begin()
		switch want := min(c.left, len(dst)-n); {
		case !begun:
			ok = c.readMore(0)
		case c.header != h || c.left == 0:
			return n, false
		case c.start < c.end:
			got = copy(dst[n:n+want], c.buf[c.start:c.end])
			c.start += got
		default:
			c.makeRoom(0)
			got, ok = c.read(dst[n:n+want], headSize)
		}
		if !ok {
			return n, c.readErr == nil
		}
		n, c.left = n+got, c.left-got
		if got > 0 && c.left == 0 {
			c.Release()
		}
	}
	return n, false
}
