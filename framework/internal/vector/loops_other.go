//go:build race || !(amd64 || arm64)

package vector

// supportedLoops returns none. The race detector does not see what assembly reads and writes.
func supportedLoops() (none [kindCount][opCount]loop) { return none }
