package boot

import (
	"crypto/rand"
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
// When that cannot be told, it equals nobody's.
func networkID() string {
	var st unix.Stat_t
	if err := unix.Stat("/proc/self/ns/net", &st); err != nil {
		return rand.Text()
	}
	return fmt.Sprintf("%d:%d", st.Dev, st.Ino)
}
