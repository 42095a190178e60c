package unixsock

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// maxAddress is the longest address that fits sun_path with its terminator.
const maxAddress = len(unix.RawSockaddrUnix{}.Path) - 1

// IsAbstract reports whether address names a socket that has no file.
func IsAbstract(address string) bool { return strings.HasPrefix(address, "@") }

// Parse returns the address that a user means, who may have put one of gRPC's schemes before it:
// unix://, unix: or unix-abstract:. What follows the scheme is taken as it stands.
func Parse(text string) string {
	switch scheme, rest, found := strings.Cut(text, ":"); {
	case found && scheme == "unix":
		return strings.TrimPrefix(rest, "//")
	case found && scheme == "unix-abstract":
		return "@" + rest
	}
	return text
}

// Absolute returns an address that names the same socket after the process has changed its folder.
// A path is not cleaned, since ".." must follow symbolic links. It stays as it is if the folder has
// no name, as when that has been removed.
func Absolute(address string) string {
	if IsAbstract(address) || filepath.IsAbs(address) {
		return address
	}
	folder, err := os.Getwd()
	if err != nil {
		return address
	}
	return strings.TrimSuffix(folder, "/") + "/" + address
}

func checkAddress(address string) error {
	switch {
	case address == "" || address == "@" || strings.ContainsRune(address, 0):
		return fmt.Errorf("%w: give a path or @name", unix.EINVAL)
	case IsAbstract(address) && !HasAbstract:
		return fmt.Errorf("%w: abstract names need Linux; give a path", errors.ErrUnsupported)
	case IsAbstract(address) && len(address) > maxAddress:
		return fmt.Errorf("%w: an abstract name has at most %d bytes", unix.ENAMETOOLONG, maxAddress)
	}
	return nil
}
