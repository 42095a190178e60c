//go:build !amd64 || race

package shm

func copyAndScrub(dst, src []byte) { copyAndScrubPortable(dst, src) }
