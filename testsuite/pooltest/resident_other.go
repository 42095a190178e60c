//go:build !linux

package pooltest

import (
	"errors"

	"golang.org/x/sys/unix"
)

// givenUp reports whether any of buf's pages, which are whole, has been unmapped.
func givenUp(buf []byte) bool { return errors.Is(unix.Msync(buf, unix.MS_ASYNC), unix.ENOMEM) }
