package cma

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"github.com/gomca/gomca/framework/singlecopy"
	"github.com/gomca/gomca/framework/transport"
)

// cookie is a random word that tells this process from any other. A peer reads
// it along with our memory, so that a recycled pid never yields a stranger's bytes.
var cookie = func() (b [8]byte) {
	rand.Read(b[:])
	return b
}()

// identity is the cookie's address and value.
func identity() [2]uint64 {
	return [2]uint64{address(cookie[:]), binary.LittleEndian.Uint64(cookie[:])}
}

// address returns where buf lies. It stays there only if it has escaped to the
// heap, as whatever is passed through an interface has.
func address(buf []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(buf)))) }

// maxTransfer keeps one call well under the kernel's limit of 2 GiB.
const maxTransfer = 64 << 20

// A process is a peer as cma reaches it.
type process struct {
	pid      int // from the kernel, never from the peer; 0 if we cannot see it
	identity [2]uint64
	seen     [8]byte // the cookie as last read

	probed bool
	// Why reading, and why writing, does not work. A filter can be installed, or
	// the peer can change its user, at any time; either is taken to be for good.
	unreadable, unwritable error
}

// failure interprets the error of a system call, noting a denial in *denied.
func failure(call string, err error, denied *error) error {
	if errors.Is(err, syscall.ESRCH) {
		return transport.ErrGone
	}
	err = fmt.Errorf("%s fails: %w", call, err)
	if errors.Is(err, syscall.EFAULT) {
		return err
	}
	*denied = singlecopy.Denied(err) // a filter may choose any errno
	return *denied
}

// probe reports why this process may not use cma even on itself.
func probe() error {
	self := process{pid: os.Getpid(), identity: identity()}
	return self.reachable()
}

// reachable reports why cma cannot be used on the peer. A dead peer is not such
// a reason: read and write report that.
func (p *process) reachable() error {
	if !p.probed {
		p.probed = true
		if p.pid == 0 {
			p.unreadable = singlecopy.Denied(errors.New("the peer is in a PID namespace that we cannot see"))
		} else if err := p.read(0, nil); err != nil && !errors.Is(err, transport.ErrGone) {
			p.unreadable = singlecopy.Denied(err)
		}
	}
	return p.unreadable
}

// read fills dst, and then checks that the bytes were the peer's.
func (p *process) read(remote uint64, dst []byte) error {
	for {
		n := min(len(dst), maxTransfer)
		got, err := readProcess(p.pid, dst[:n], remote, p.seen[:], p.identity[0])
		switch {
		case err != nil:
			return failure("process_vm_readv", err, &p.unreadable)
		case got != n+len(p.seen):
			return fmt.Errorf("process_vm_readv fails: %w", syscall.EFAULT)
		case binary.LittleEndian.Uint64(p.seen[:]) != p.identity[1]:
			return transport.ErrGone
		}
		dst, remote = dst[n:], remote+uint64(n)
		if len(dst) == 0 {
			return nil
		}
	}
}

// write checks that the pid is still the peer's, and then copies src to it.
func (p *process) write(remote uint64, src []byte) error {
	if p.unwritable != nil {
		return p.unwritable
	}
	for len(src) > 0 {
		if err := p.read(0, nil); err != nil {
			return err
		}
		n, err := writeProcess(p.pid, src[:min(len(src), maxTransfer)], remote)
		if err != nil {
			return failure("process_vm_writev", err, &p.unwritable)
		}
		src, remote = src[n:], remote+uint64(n)
	}
	return nil
}
