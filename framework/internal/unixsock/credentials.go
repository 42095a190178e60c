package unixsock

import (
	"fmt"
	"net"
	"os"
)

// Credentials identify a process, as the kernel recorded them when it
// connected or listened. The numbers are those of the caller's namespaces: PID
// is 0 for a process that the caller cannot see.
type Credentials struct{ PID, UID, GID int }

// PeerCredentials returns the credentials of the process at the other end of c.
func PeerCredentials(c *net.UnixConn) (Credentials, error) {
	var cred Credentials
	raw, err := c.SyscallConn()
	if err == nil {
		var credErr error
		if err = raw.Control(func(fd uintptr) { cred, credErr = peerCredentials(int(fd)) }); err == nil {
			err = credErr
		}
	}
	if err != nil {
		return Credentials{}, fmt.Errorf("read the peer's credentials: %w", err)
	}
	return cred, nil
}

// RequireSameUser returns an error unless the other end of c runs as this
// process's user.
func RequireSameUser(c *net.UnixConn) error {
	peer, err := PeerCredentials(c)
	if uid := os.Geteuid(); err == nil && peer.UID != uid {
		return fmt.Errorf("the other end runs as uid %d and we as uid %d: both must run as one user", peer.UID, uid)
	}
	return err
}
