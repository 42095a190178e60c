//go:build linux

package chaos

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	ranks   = 8
	tags    = 3
	maxSize = 3 * mib

	// The lengths of a rank's logs. Only the pages that are written take memory.
	maxMessages = 1 << 22
	maxWindows  = 1 << 16
	maxShrinks  = 1 << 16
)

// A board is what the test and the ranks of one job share, apart from comm.
type board struct {
	ending         atomic.Bool // the faults are over
	calls, shrinks series
	survivors      [maxShrinks]atomic.Uint32 // a bit for each rank in the result of each Shrink
	polls          [maxShrinks]poll          // of the Agree before each Shrink
	quit           atomic.Bool               // a rank has begun a collective call that it may give up
	ranks          [ranks]rankBoard
	noise          [maxSize + mib]byte
}

// A series counts the calls that any rank has begun, of a kind that all must make. It has
// the bit sealed once no rank may begin another.
type series struct{ atomic.Int64 }

const sealed = 1 << 62

// has reports whether the job has a call with this number. If any rank makes it, all do.
func (s *series) has(n int64) bool {
	for {
		calls := s.Load()
		if begun := calls &^ sealed; n < begun || calls != begun {
			return n < begun
		}
		s.CompareAndSwap(calls, n+1)
	}
}

// A rankBoard is written by its rank, but for killed, leaving and the counts of kills and stops.
type rankBoard struct {
	// Each is set before what it announces, so no error can come ahead of it.
	killed, leaving, closing atomic.Bool
	starved                  atomic.Bool // it has been out of descriptors

	joined    atomic.Bool  // Init has returned
	draining  atomic.Bool  // it takes what is left, and cancels no more receives
	collected atomic.Bool  // it has made its last collective call
	shrunk    atomic.Bool  // and its last Shrink
	entered   atomic.Int64 // collective calls begun
	inShared  atomic.Bool  // it is in a call of the coll component sm, and none has failed

	counts [counters]atomic.Int64
	views  [ranks]atomic.Int64 // that it has or is asking for, by owner

	sendCount, receiptCount, windowCount atomic.Int64

	sends    [maxMessages]send
	receipts [maxMessages]receipt
	windows  [maxWindows]window
}

// gone reports whether a call may fail for want of this rank.
func (b *rankBoard) gone() bool { return b.killed.Load() || b.closing.Load() }

// starved reports whether any rank has been out of descriptors.
func (b *board) starved() bool {
	for rank := range ranks {
		if b.ranks[rank].starved.Load() {
			return true
		}
	}
	return false
}

// viewed reports whether a living rank may have a view of an owner's memory.
func (b *board) viewed(owner int) bool {
	for rank := range ranks {
		if b.ranks[rank].views[owner].Load() > 0 && !b.ranks[rank].killed.Load() {
			return true
		}
	}
	return false
}

// A counter is something that a run reports.
type counter int

const (
	messages counter = iota
	messageBytes
	cancellations
	shortages
	accesses
	views
	collectives
	sharedCalls
	sharedKills
	sharedStops
	sharedCancellations
	shrinks
	starts
	revocations
	agreements
	bySelf
	bySM
	byVader
	byTCP
	byEager
	byPipeline
	byAttach
	byCMA
	counters
)

var counterNames = [counters]string{
	"messages", "bytes", "cancellations", "failures for want of descriptors", "accesses", "views", "collectives",
	"collectives in shared memory", "kills in those", "stops in those", "cancellations in those", "shrinks",
	"starts", "revocations", "agreements",
	"self", "sm", "vader", "tcp", "eager", "pipeline", "attach", "cma",
}

// newBoard returns the file of an empty board.
func newBoard() (*os.File, error) {
	fd, err := unix.MemfdCreate("chaos-board", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "board")
	return file, file.Truncate(int64(unsafe.Sizeof(board{})))
}

func mapBoard(fd int) (b *board, unmap func() error, err error) {
	mem, err := unix.Mmap(fd, 0, int(unsafe.Sizeof(board{})), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, nil, err
	}
	return (*board)(unsafe.Pointer(&mem[0])), func() error { return unix.Munmap(mem) }, nil
}

// A payload is its label, or as much as fits, and then a stretch of noise that
// the label selects. So the label both numbers a message and vouches for every
// other byte of it.
type noise []byte

const labelSize = 8

func (n noise) randomize() { _, _ = rand.NewChaCha8([32]byte{}).Read(n) }

// labelOf puts the number first, where even a message of one byte has some of it.
func labelOf(rank, number int) uint64 { return 0xc5a05<<40 | uint64(rank)<<32 | uint64(number) }

func numberOf(label uint64) int { return int(uint32(label)) }

// body returns what follows a label, up to the longest payload.
func (n noise) body(label uint64) []byte { return n[label*0x9e3779b97f4a7c15>>44:][:maxSize] }

func (n noise) fill(buf []byte, label uint64) []byte {
	at := copy(buf, binary.LittleEndian.AppendUint64(nil, label))
	copy(buf[at:], n.body(label))
	return buf
}

// read returns a payload's label, padded with zeros, and whether the rest suits it.
func (n noise) read(buf []byte) (label uint64, intact bool) {
	var head [labelSize]byte
	rest := buf[copy(head[:], buf):]
	label = binary.LittleEndian.Uint64(head[:])
	return label, bytes.HasPrefix(n.body(label), rest)
}

var zeros [64 * kib]byte

func allZero(buf []byte) bool {
	for ; len(buf) > len(zeros); buf = buf[len(zeros):] {
		if !bytes.HasPrefix(buf, zeros[:]) {
			return false
		}
	}
	return bytes.HasPrefix(zeros[:], buf)
}
