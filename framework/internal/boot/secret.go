package boot

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"

	"github.com/gomca/gomca/framework/internal/unixsock"
)

const maxSecretFile = 1024

// checkUser refuses a peer that runs as another user. Over a network there is
// no telling, and the secret alone decides.
func checkUser(c net.Conn) error {
	if local, ok := c.(*net.UnixConn); ok {
		return unixsock.RequireSameUser(local)
	}
	return nil
}

func secretPath(address string) string { return address + ".secret" }

// writeSecret makes a new secret at path. The caller listens on the socket
// beside it, so a file that is already there was left by a crash.
func writeSecret(path string) ([]byte, error) {
	if err := syscall.Unlink(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("replace %s: %w", path, err)
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	secret := []byte(rand.Text() + rand.Text())
	_, err = f.Write(secret)
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(path)
		return nil, err
	}
	return secret, nil
}

// readSecret reads a file that only this user can have written or read.
func readSecret(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	owner := int(info.Sys().(*syscall.Stat_t).Uid)
	if !info.Mode().IsRegular() || info.Mode().Perm()&0o077 != 0 || owner != os.Geteuid() {
		return nil, fmt.Errorf("%s has mode %v and owner %d, and must be a file of uid %d with mode 0600", path, info.Mode(), owner, os.Geteuid())
	}
	return io.ReadAll(io.LimitReader(f, maxSecretFile))
}
