// Package lines moves cache lines in the ways that are fastest between cores.
//
// A store to a line that another core has read must first fetch the line and
// take it from that core, which on AMD's Zen makes a copy up to five times
// slower. The processor's own string copy overwrites whole lines without
// fetching them. Other processors, and builds with the race detector, use copy.
package lines

// Long is the length from which the string copy is the faster.
const Long = 6 << 10

// Copy is copy, for memory that another core has used or will.
func Copy(dst, src []byte) int {
	if len(src) < Long {
		return copy(dst, src)
	}
	return copyLong(dst, src)
}
