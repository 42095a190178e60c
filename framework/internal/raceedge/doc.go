// Package raceedge restores two orders that shared memory loses under the race detector. Without the
// detector it does nothing.
//
// The detector ignores mapped memory, so it would report two ends in one process as racing. A word in Go
// memory restores the edge between them.
//
// It also makes an atomic Store to mapped memory a mere release, which a later Load may overtake. Two ends
// that each store and then load could then miss each other, and lose a wake-up or a hold.
package raceedge
