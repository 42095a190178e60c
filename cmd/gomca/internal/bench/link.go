package bench

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"

	"github.com/gomca/gomca/framework/comm"
)

const (
	tagData = iota
	tagOrder
	tagSocket
)

// maxSocketPath is the longest socket path that every supported system takes.
const maxSocketPath = 103

// A link moves messages of an agreed size between the two ranks.
type link interface {
	send(ctx context.Context, buf []byte) error
	recv(ctx context.Context, buf []byte) error
	// path names the transport and the copy path of the last message.
	path() (transport, copyPath string)
}

type commLink struct {
	comm *comm.Comm
	peer int
}

func (l commLink) send(ctx context.Context, buf []byte) error {
	return l.comm.Send(ctx, l.peer, tagData, buf)
}

func (l commLink) recv(ctx context.Context, buf []byte) error {
	_, err := l.comm.Recv(ctx, l.peer, tagData, buf)
	return err
}

func (l commLink) path() (transport, copyPath string) {
	stats := l.comm.Stats().Peers[l.peer]
	return stats.Transport, stats.CopyPath
}

type socketLink struct{ conn net.Conn }

func (l socketLink) send(_ context.Context, buf []byte) error {
	_, err := l.conn.Write(buf)
	return err
}

func (l socketLink) recv(_ context.Context, buf []byte) error {
	_, err := io.ReadFull(l.conn, buf)
	return err
}

func (socketLink) path() (transport, copyPath string) { return "", "" }

// connectSocket joins the two ranks by a Unix socket, whose file is gone when rank 0 returns.
func connectSocket(ctx context.Context, c *comm.Comm) (net.Conn, error) {
	if c.Rank() == 1 {
		path := make([]byte, maxSocketPath)
		status, err := c.Recv(ctx, 0, tagSocket, path)
		if err != nil {
			return nil, err
		}
		conn, err := new(net.Dialer).DialContext(ctx, "unix", string(path[:status.Size]))
		if err != nil {
			return nil, err
		}
		if err := c.Send(ctx, 0, tagSocket, nil); err != nil {
			_ = conn.Close() // the send's error says more
			return nil, err
		}
		return conn, nil
	}

	parent := os.TempDir()
	if len(parent) > maxSocketPath-len("/gomca-bench4294967295/s") {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, "gomca-bench")
	if err != nil {
		return nil, fmt.Errorf("%w: set TMPDIR to a writable folder", err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "s")
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	if err := c.Send(ctx, 1, tagSocket, []byte(path)); err != nil {
		return nil, err
	}
	// Wait in comm, which notices a death, until Accept cannot block.
	if _, err := c.Recv(ctx, 1, tagSocket, nil); err != nil {
		return nil, err
	}
	return listener.Accept()
}
