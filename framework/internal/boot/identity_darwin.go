package boot

import "golang.org/x/sys/unix"

// bootID identifies the running kernel, or is empty.
func bootID() (string, error) {
	id, _ := unix.Sysctl("kern.bootsessionuuid") // the host's name stands in
	return id, nil
}

// networkID is empty, since there are no abstract sockets to share.
func networkID(string) string { return "" }
