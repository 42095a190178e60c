// Package sysfile reads what the kernel says in /proc and /sys.
//
// Such a file may be absent or hidden, and then a default stands in for it. But a process that is
// out of descriptors for a moment cannot open it either. If it took that for absence, it would keep
// a wrong idea of its host for good. So that one failure is reported.
package sysfile

import (
	"os"
	"path"
	"sync"

	"github.com/gomca/gomca/framework/internal/rlimit"
)

// A Reader reads any number of files. The zero value is ready.
type Reader struct {
	// Err is set once a read has lacked a descriptor. What was derived from the reads is then only a guess.
	Err error
}

// Read returns the text of the file whose path has these elements, or "" if it cannot be read.
func (r *Reader) Read(elements ...string) string {
	text, err := os.ReadFile(path.Join(elements...))
	if rlimit.OutOfDescriptors(err) {
		r.Err = err
	}
	return string(text)
}

// Once is like [sync.OnceValue], but keeps no guess: it returns that with the reader's error, and
// derives the value again at the next call.
func Once[T any](derive func(*Reader) T) func() (T, error) {
	var (
		mu    sync.Mutex
		value T
		known bool
	)
	return func() (T, error) {
		mu.Lock()
		defer mu.Unlock()
		var r Reader
		if !known {
			value = derive(&r)
			known = r.Err == nil
		}
		return value, r.Err
	}
}
