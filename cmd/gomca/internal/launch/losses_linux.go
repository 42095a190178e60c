package launch

import (
	"crypto/rand"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// newLosses returns a table and the value of lossesVar, or neither. The ranks
// reach it through /proc, which only our own user may, and inherit no descriptor.
func newLosses(size int) (losses, string) {
	name := "gomca-losses-" + rand.Text()
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return losses{}, ""
	}
	return losses{os.NewFile(uintptr(fd), name), size}, fmt.Sprintf("/proc/%d/fd/%d /memfd:%s (deleted)", os.Getpid(), fd, name)
}
