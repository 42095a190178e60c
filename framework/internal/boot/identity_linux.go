package boot

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/sysfile"
)

// bootID identifies the running kernel, or is empty. It fails only for want of a descriptor.
func bootID() (string, error) {
	var files sysfile.Reader
	id := files.Read("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(id), files.Err
}

// networkID is equal for processes of one host that share abstract sockets.
// When that cannot be told, it is empty.
func networkID(kernel string) string {
	var st unix.Stat_t
	if err := unix.Stat("/proc/self/ns/net", &st); err != nil {
		return ""
	}
	return fmt.Sprintf("%s:%d:%d", kernel, st.Dev, st.Ino) // every kernel gives its first namespace the same number
}
