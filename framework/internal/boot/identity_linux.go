package boot

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// bootID identifies the running kernel, or is empty.
func bootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

// networkID is equal for processes of one host that share abstract sockets.
// When that cannot be told, it is empty.
func networkID() string {
	var st unix.Stat_t
	if err := unix.Stat("/proc/self/ns/net", &st); err != nil {
		return ""
	}
	kernel, _ := bootID() // every kernel gives its first namespace the same number
	return fmt.Sprintf("%s:%d:%d", kernel, st.Dev, st.Ino)
}
