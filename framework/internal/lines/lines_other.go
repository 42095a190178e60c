//go:build !amd64 || race

package lines

import "sync/atomic"

// SlowToReclaim is not known to hold here.
var SlowToReclaim bool

func writeLong(dst, src []byte) int { return copy(dst, src) }
func readLong(dst, src []byte) int  { return copy(dst, src) }

// ReadAndScrub copies whole lines, and zeroes the first word of each in src.
func ReadAndScrub(dst, src []byte) { readAndScrub(dst, src) }

// ReadPastAndScrub is ReadAndScrub here.
func ReadPastAndScrub(dst, src []byte) { readAndScrub(dst, src) }

// CopyPast is copy here.
func CopyPast(dst, src []byte) int { return copy(dst, src) }

// Claim does nothing here.
func Claim(*[lineSize]byte) {}

// ClaimFree fetches a line for writing, by zeroing its first byte.
func ClaimFree(line *[lineSize]byte) { line[0] = 0 }

// Publish stores a word after every earlier store.
func Publish(word *atomic.Uint64, v uint64) { word.Store(v) }
