package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

const (
	cacheLine = 64
	minArena  = 64 << 10 // Go aligns objects this large to a page
)

// An arena is memory that only grows, so that rounds take no page faults.
type arena []byte

// reserve returns size bytes of Alloc memory, or of the Go heap if from is nil.
func (a *arena) reserve(size int, from *comm.Comm) (buf []byte, err error) {
	if size <= len(*a) {
		return (*a)[:size], nil
	}
	if from == nil {
		*a = make([]byte, max(size, minArena))
	} else {
		if *a != nil {
			if err := from.Free(*a); err != nil {
				return nil, err
			}
		}
		if *a, err = from.Alloc(max(size, minArena)); err != nil {
			return nil, err
		}
	}
	writeLines(*a, 1)
	return (*a)[:size], nil
}

// stride is the distance between a window's messages, which share no cache line.
func stride(size int) int { return (size + cacheLine - 1) &^ (cacheLine - 1) }

func slot(buf []byte, size, n int) []byte { return buf[n*stride(size):][:size] }

// fill writes the bytes that a sender puts in slot n of the window.
func fill(buf []byte, seed uint32, sender, n int) {
	const odd = 0x9e3779b97f4a7c15
	word := (uint64(n)<<33 + uint64(seed)<<1 + uint64(sender)) * odd
	for ; len(buf) >= 8; buf, word = buf[8:], word+odd {
		binary.LittleEndian.PutUint64(buf, word)
	}
	for i := range buf {
		buf[i] = byte(word >> (8 * i))
	}
}

func writeLines(buf []byte, stamp byte) {
	for i := uint(0); i < uint(len(buf)); i += cacheLine {
		buf[i] = stamp
	}
}

func readLines(buf []byte) (sum uint64) {
	for i := uint(0); i < uint(len(buf)); i += cacheLine {
		sum += uint64(buf[i])
	}
	return sum
}

// refreshSlots fills the window's slots of the send buffer, which begin step bytes apart.
func (r *runner) refreshSlots(c protocol.Command, step int) {
	for n := range c.Window {
		fill(r.send[n*step:][:c.Size], c.Seed, r.rank, n)
	}
}

// check compares what the timed loop received with what the peer must have sent.
func (r *runner) check(c protocol.Command) error {
	return r.checkSlots(c, stride(c.Size), func(n int) (int, int) { return r.peer, n })
}

// checkSlots checks the window's slots of the receive buffer, which begin step bytes apart.
// The function origin says which rank sent slot n, and from which of its own slots.
func (r *runner) checkSlots(c protocol.Command, step int, origin func(n int) (sender, slot int)) error {
	want, err := r.scratch.reserve(c.Size, nil)
	if err != nil {
		return err
	}
	for n := range c.Window {
		sender, theirs := origin(n)
		fill(want, c.Seed, sender, theirs)
		if c.Touch {
			writeLines(want, byte(c.Iters-1))
		}
		if !bytes.Equal(want, r.recv[n*step:][:c.Size]) {
			return fmt.Errorf("message %d of the window arrived with wrong bytes", n)
		}
	}
	var stamps uint64
	for i := 0; c.Touch && i < c.Iters; i++ {
		stamps += uint64(byte(i))
	}
	if r.touched != stamps*uint64(c.Window*stride(c.Size)/cacheLine) {
		return errors.New("a message arrived with stale cache lines")
	}
	return nil
}
