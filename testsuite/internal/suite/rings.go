package suite

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

var inodeLine = regexp.MustCompile(`(?m)^ino:.*`)

// RingBuffers returns the bytes in the buffer tables of this process's io_urings. The kernel's VmPin
// will not do for those, since it may leave out root's.
func RingBuffers() (total int) {
	files, _ := filepath.Glob("/proc/self/fdinfo/*") // it fails only for a bad pattern
	counted := map[string]bool{}                     // by inode, since a ring may have several descriptors
	for _, file := range files {
		text, _ := os.ReadFile(file) // a descriptor may have closed since
		head, table, _ := strings.Cut(string(text), "UserBufs:")
		inode := inodeLine.FindString(head)
		if counted[inode] {
			continue
		}
		counted[inode] = table != ""
		for line := range strings.Lines(table) {
			var index, addr, length int
			if _, err := fmt.Sscanf(line, "%d: 0x%x/%d", &index, &addr, &length); err == nil {
				total += length
			}
		}
	}
	return total
}
