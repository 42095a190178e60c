//go:build !linux

package cli

// reapOrphansDuring only calls command: the system's own first process adopts every orphan.
func reapOrphansDuring(command func() error) error { return command() }
