package rdma

import "golang.org/x/sys/unix"

// exemptFromMemlock reports whether this process has CAP_IPC_LOCK. In a user
// namespace that may not be enough; the registrar's refusals then cause eviction.
func exemptFromMemlock() bool {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	return unix.Capget(&header, &sets[0]) == nil && sets[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0
}
