// Package shm holds the parts from which shared-memory transports are built.
//
// A [Segment] is memory that two processes map. A ring inside it carries frames
// from one [Producer] to one [Consumer] with no system call. A [Doorbell] lets
// either side sleep: it keeps a word of wishes in the segment, and a Unix socket
// that is written only when the other side has asked to be woken. The socket
// also passes segments, and its end of file reports the peer's death.
//
// A sender publishes and then rings:
//
//	if producer.Write(h, p) {
//		bell.Ring(shm.Readable)
//	}
//
// A receiver that found nothing arms and then looks again:
//
//	bell.Arm(shm.Readable, wake)
//	if !consumer.Ready() { /* sleep until wake */ }
//
// That is all that a transport needs. If it hands its rings to the framework in a
// [Lane], the framework calls their other methods, which only save time or memory.
//
// The peer can write anything into the segment at any time. So every length and
// position is read from it once, checked, and kept in private memory.
package shm
