// Package shm holds the parts from which shared-memory transports are built.
//
// A [Segment] is memory that two processes map. A ring inside it carries frames from
// one [Producer] to one [Consumer] with no system call. A [Doorbell] lets either side
// sleep. It keeps a word of wait flags in the segment, and a Unix socket that is written
// only when the other side has set its flag. The socket also passes segments, and its
// end of file reports the peer's death.
//
// A [Conn] puts two rings and a doorbell together, and is a complete transport.Conn.
// A transport can extend it with notes, which are records for its own use: a note may
// stand for a payload that lies elsewhere, or move a direction to another ring.
//
// The peer can write anything into the segment at any time. So every length and
// position is read from it once, checked, and kept in private memory.
//
// A ring has no lock: each of its ends is used by one goroutine at a time.
package shm
