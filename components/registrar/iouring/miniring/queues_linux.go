package miniring

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Constants of io_uring_setup(2) and io_uring_enter(2).
const (
	featSingleMmap = 1
	enterGetEvents = 1
	offsetRings    = 0
	offsetEntries  = 0x10000000
)

// setupParams is the kernel's struct io_uring_params. The fields of sq and cq
// are offsets into the mapping of the rings.
type setupParams struct {
	sqEntries, cqEntries uint32
	_                    [3]uint32
	features             uint32
	_                    [4]uint32
	sq                   struct{ head, tail, _, _, _, _, array, _, _, _ uint32 }
	cq                   struct{ head, tail, _, _, _, entries, _, _, _, _ uint32 }
}

// submission is the kernel's struct io_uring_sqe.
type submission struct {
	op           uint8
	_            [3]uint8
	fd           int32
	offset, addr uint64
	length       uint32
	_            [3]uint32
	bufIndex     uint16
	_            [22]uint8
}

// completion is the kernel's struct io_uring_cqe.
type completion struct {
	_      uint64
	result int32
	_      uint32
}

// queues is what a ring shares with the kernel. The submission queue has one
// entry, and the array of indexes, being zeros, already points at it.
type queues struct {
	fd             int
	params         setupParams
	rings, entries []byte
}

func setup() (*queues, int, error) {
	q := new(queues)
	p := &q.params
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(p)), 0)
	switch errno {
	case 0:
	case unix.ENOMEM:
		return nil, 0, fmt.Errorf("io_uring_setup: %w; a ring counts against RLIMIT_MEMLOCK", errno)
	default:
		return nil, 0, fmt.Errorf("io_uring_setup: %w; see kernel.io_uring_disabled and any seccomp filter", errno)
	}
	q.fd = int(fd)
	if err := q.mapAll(); err != nil {
		return nil, 0, errors.Join(fmt.Errorf("mapping the queues: %w", err), q.close())
	}
	return q, q.fd, nil
}

func (q *queues) mapAll() (err error) {
	p := &q.params
	if p.features&featSingleMmap == 0 {
		return fmt.Errorf("%w: it needs Linux 5.4", errors.ErrUnsupported)
	}
	const prot = unix.PROT_READ | unix.PROT_WRITE
	size := max(p.sq.array+p.sqEntries*4, p.cq.entries+p.cqEntries*uint32(unsafe.Sizeof(completion{})))
	if q.rings, err = unix.Mmap(q.fd, offsetRings, int(size), prot, unix.MAP_SHARED); err != nil {
		return err
	}
	q.entries, err = unix.Mmap(q.fd, offsetEntries, int(unsafe.Sizeof(submission{})), prot, unix.MAP_SHARED)
	return err
}

func (q *queues) word(offset uint32) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&q.rings[offset]))
}

// run submits one request and waits for its completion.
func (q *queues) run(op uint8, fd int, buf []byte, offset int64, index uint16) (int, error) {
	defer runtime.KeepAlive(buf)
	p := &q.params
	sqHead, sqTail := q.word(p.sq.head), q.word(p.sq.tail)
	cqHead, cqTail := q.word(p.cq.head), q.word(p.cq.tail)

	*(*submission)(unsafe.Pointer(&q.entries[0])) = submission{
		op:       op,
		fd:       int32(fd),
		offset:   uint64(offset),
		addr:     uint64(uintptr(unsafe.Pointer(unsafe.SliceData(buf)))),
		length:   uint32(len(buf)),
		bufIndex: index,
	}
	tail := sqTail.Add(1) // publishes the entry

	head := cqHead.Load()
	for cqTail.Load() == head {
		// Once the kernel has taken the request, nothing but its completion may
		// end the loan of buf. Until then it can be withdrawn.
		unsent := tail - sqHead.Load()
		_, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(q.fd), uintptr(unsent), 1, enterGetEvents, 0, 0)
		if errno != 0 && errno != unix.EINTR && sqHead.Load() != tail {
			sqTail.Store(tail - 1)
			return 0, fmt.Errorf("io_uring_enter: %w", errno)
		}
	}
	at := p.cq.entries + head%p.cqEntries*uint32(unsafe.Sizeof(completion{}))
	result := (*completion)(unsafe.Pointer(&q.rings[at])).result
	cqHead.Store(head + 1)
	if result < 0 {
		return 0, unix.Errno(-result)
	}
	return int(result), nil
}

func (q *queues) close() error {
	var errs []error
	for _, mem := range [][]byte{q.rings, q.entries} {
		if mem != nil {
			errs = append(errs, unix.Munmap(mem))
		}
	}
	return errors.Join(append(errs, unix.Close(q.fd))...)
}
