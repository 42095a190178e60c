package topic

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/gomca/gomca/framework/internal/interrupt"
	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/shm"
)

const (
	firstRetry = time.Millisecond
	lastRetry  = 20 * time.Millisecond
	// maxDenials is how many tries in a row may lack permission. A new socket file has the wrong mode for a moment.
	maxDenials = 10
)

// dial subscribes at an address, and tries again until there is a publisher or ctx ends.
func dial(ctx context.Context, address string, o options) (*connection, error) {
	denials := 0
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		c, err := dialOnce(ctx, address, o)
		switch {
		case err == nil:
			return c, nil
		case ctx.Err() != nil:
			return nil, fmt.Errorf("no publisher has answered: %w", ctx.Err())
		case errors.Is(err, syscall.EACCES) && denials < maxDenials:
			denials++
		case unixsock.NoListener(err), unixsock.HungUp(err):
			denials = 0
		default:
			return nil, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

func dialOnce(ctx context.Context, address string, o options) (*connection, error) {
	sock, err := unixsock.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	c := &connection{}
	stop := interrupt.ByClosing(ctx, sock)
	err = c.handshake(sock, o)
	inTime := stop()
	if !inTime {
		err = ctx.Err()
	}
	if err == nil {
		c.bell, err = shm.NewPostingDoorbell(sock, c.control.subscriberBell[:], c.control.publisherBell[:], 8*maxSegments)
	}
	if err != nil {
		_ = sock.Close()
		c.unmap()
		return nil, err
	}
	return c, nil
}

// handshake asks to subscribe, and maps the header and the control block.
func (c *connection) handshake(sock *net.UnixConn, o options) error {
	if err := protocol.Write(sock, kindSubscribe, encodePair(uint64(o.history), uint64(o.depth))); err != nil {
		return err
	}
	welcome, err := readReply(sock, kindWelcome, pairSize)
	if err != nil {
		return err
	}
	c.cursor, c.depth, err = decodePair(welcome)
	if err != nil || c.cursor < firstSeq {
		return errMalformed
	}
	files, refusal, err := shm.ReceiveSegments(sock, make([]byte, 1), 2)
	if err := errors.Join(err, refusal); err != nil {
		return err
	}
	headerFile, controlFile := files[0], files[1]
	defer headerFile.Close()
	defer controlFile.Close()
	c.headerMem, err = headerFile.Map(0, headerSize, false)
	if err != nil {
		return err
	}
	c.controlMem, err = controlFile.Map(0, controlSize, true)
	if err != nil {
		return err
	}
	c.header, c.control = viewHeader(c.headerMem), viewControl(c.controlMem)
	return nil
}
