// Package miniring is the least io_uring that can use fixed buffers: it runs
// one read or write at a time, and waits for it. It serves examples and tests
// of package iouring. A program that wants many requests in flight brings a
// full io_uring library, whose ring the registrar takes just as well.
package miniring

import (
	"fmt"
	"io/fs"
	"math"
	"sync"
)

// Opcodes of the kernel.
const (
	opReadFixed  = 4
	opWriteFixed = 5
)

// A Ring is an io_uring. Calls from several goroutines take turns.
type Ring struct {
	fd     int
	mu     sync.Mutex
	queues *queues // nil once closed
}

// New makes a ring. It fails where io_uring is absent or forbidden, as it is in
// many containers.
func New() (*Ring, error) {
	q, fd, err := setup()
	if err != nil {
		return nil, fmt.Errorf("miniring: %w", err)
	}
	return &Ring{fd: fd, queues: q}, nil
}

// Fd returns the ring's descriptor, which is good until Close.
func (r *Ring) Fd() int { return r.fd }

// ReadFixed is pread(2) into buf, which must lie within the fixed buffer of the
// given index. The count may be short, and is 0 at the end of the file.
func (r *Ring) ReadFixed(fd int, buf []byte, offset int64, index int) (int, error) {
	return r.do("READ_FIXED", opReadFixed, fd, buf, offset, index)
}

// WriteFixed is pwrite(2) from buf, which must lie within the fixed buffer of
// the given index. The count may be short.
func (r *Ring) WriteFixed(fd int, buf []byte, offset int64, index int) (int, error) {
	return r.do("WRITE_FIXED", opWriteFixed, fd, buf, offset, index)
}

func (r *Ring) do(name string, op uint8, fd int, buf []byte, offset int64, index int) (n int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.queues == nil:
		err = fs.ErrClosed
	case index < 0 || index > math.MaxUint16 || offset < 0:
		err = fs.ErrInvalid
	default:
		n, err = r.queues.run(op, fd, buf[:min(len(buf), math.MaxInt32)], offset, uint16(index))
	}
	if err != nil {
		return 0, fmt.Errorf("miniring: %s at offset %d with buffer %d: %w", name, offset, index, err)
	}
	return n, nil
}

// Close waits for a request under way, and releases the ring. A second Close
// does nothing.
func (r *Ring) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	q := r.queues
	if q == nil {
		return nil
	}
	r.queues = nil
	return q.close()
}
