package boot

import "golang.org/x/sys/unix"

// bootID identifies the running kernel, or is empty.
func bootID() (string, error) { return unix.Sysctl("kern.bootsessionuuid") }

// networkID is empty, since there are no abstract sockets to share.
func networkID() string { return "" }
