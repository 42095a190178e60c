package suite

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"sync"
)

// noise has a prime length, so that no misplaced block of it looks right.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 65521)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
})

// Paint fills buf with the bytes that belong to a seed, and returns it.
func Paint(buf []byte, seed int) []byte {
	from := noise()[seed*131%len(noise()):]
	for rest := buf; len(rest) > 0; from = noise() {
		rest = rest[copy(rest, from):]
	}
	return buf
}

// Painted returns an error unless buf is as Paint leaves it.
func Painted(buf []byte, seed int) error {
	from := noise()[seed*131%len(noise()):]
	for at := 0; at < len(buf); from = noise() {
		n := min(len(from), len(buf)-at)
		if !bytes.Equal(buf[at:at+n], from[:n]) {
			return fmt.Errorf("wrong bytes between offsets %d and %d of %d", at, at+n, len(buf))
		}
		at += n
	}
	return nil
}

// Guarded turns a panic or a memory fault in step into an error.
func Guarded(step func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = errors.New(describePanic(cause))
		}
	}()
	return step()
}
