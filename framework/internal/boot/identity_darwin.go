package boot

import (
	"crypto/rand"

	"golang.org/x/sys/unix"
)

// bootID identifies the running kernel, or is empty.
func bootID() (string, error) { return unix.Sysctl("kern.bootsessionuuid") }

// networkID equals nobody's, since there are no abstract sockets to share.
func networkID() string { return rand.Text() }
