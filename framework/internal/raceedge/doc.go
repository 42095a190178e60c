// Package raceedge shows the race detector an order that shared memory gives. The detector ignores mapped
// memory, so it would report two ends in one process as racing. A word in Go memory restores the edge.
package raceedge
