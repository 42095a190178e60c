// Fixedcopy copies a file with io_uring's READ_FIXED and WRITE_FIXED, and lets
// the rdma pool manage the ring's fixed buffers.
//
//	go run ./docs/examples/fixedcopy SOURCE DESTINATION
//
// It registers an ordinary Go slice around every request, as a library would
// that is handed its caller's buffers. Only the first registration pins; the
// rest are hits. Run it with GOMCA_LEAVE_PINNED=0 to see each one miss.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/components/registrar/iouring"
	"github.com/gomca/gomca/components/registrar/iouring/miniring"
	"github.com/gomca/gomca/framework/pool"
)

const (
	chunk = 256 << 10
	slots = 16
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: fixedcopy SOURCE DESTINATION")
		os.Exit(2)
	}
	if err := run(os.Stdout, os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "fixedcopy:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, from, to string) error {
	ring, err := miniring.New()
	if err != nil {
		return err
	}
	defer ring.Close()
	registrar, err := iouring.New(ring.Fd(), slots)
	if err != nil {
		return err
	}
	defer registrar.Close()
	p, err := pool.Open(nil, pool.WithComponent("rdma"), pool.WithRegistrar(registrar))
	if err != nil {
		return err
	}
	defer p.Close()

	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := create(to, src)
	if err != nil {
		return err
	}
	copied, err := copyFile(p, ring, dst, src)
	if err := errors.Join(err, dst.Close()); err != nil {
		return err
	}
	stats := p.Stats()
	fmt.Fprintf(out, "copied %d bytes; registrations: %d pinned, %d from the cache\n", copied, stats.Misses, stats.Hits)
	return nil
}

// create makes or empties the destination, unless the copy cannot succeed.
func create(path string, src *os.File) (*os.File, error) {
	info, err := src.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", src.Name())
	}
	if existing, err := os.Stat(path); err == nil && os.SameFile(info, existing) {
		return nil, fmt.Errorf("%s and %s are the same file", src.Name(), path)
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, info.Mode().Perm())
}

func copyFile(p *pool.Pool, ring *miniring.Ring, dst, src *os.File) (copied int64, err error) {
	buf := make([]byte, chunk)
	for {
		n, err := fixed(p, ring.ReadFixed, src, buf, copied)
		if n == 0 || err != nil {
			return copied, err
		}
		for rest := buf[:n]; len(rest) > 0; rest = rest[n:] {
			if n, err = fixed(p, ring.WriteFixed, dst, rest, copied); err != nil {
				return copied, err
			}
			if n == 0 {
				return copied, io.ErrShortWrite
			}
			copied += int64(n)
		}
	}
}

// A request is a ring's ReadFixed or WriteFixed.
type request func(fd int, buf []byte, offset int64, index int) (int, error)

// fixed holds a registration of buf for as long as one request takes. It asks
// for both kinds of access, so that reads and writes share one cache entry.
func fixed(p *pool.Pool, do request, f *os.File, buf []byte, offset int64) (int, error) {
	reg, err := p.Register(buf, pool.ReadWrite, 0)
	if err != nil {
		return 0, err
	}
	n, err := do(int(f.Fd()), buf, offset, reg.Handle().(int))
	if err != nil {
		err = fmt.Errorf("%s: %w", f.Name(), err)
	}
	return n, errors.Join(err, p.Deregister(reg))
}
