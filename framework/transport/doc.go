// Package transport is the contract between gomca and the components that carry
// its bytes.
//
// A transport is thin. It makes connections, and a connection carries bounded
// frames, reliably and in order, without ever blocking. Everything else is the
// framework's and is written once: matching, splitting long messages, flow
// control, spinning and sleeping, and one-sided access by messages.
//
// # Life of a transport
//
// A package calls [Register] in init. For each job or listener that selects it,
// the framework calls its [Constructor], publishes its Addr, and calls Accept
// in a loop. To reach a peer it asks each transport, highest priority first,
// whether it Reaches the peer's address, and dials until one succeeds. It closes
// every connection before it closes the transport.
//
// Most transports between processes of one host need not write those methods:
// [ListenLocal] supplies them, with the checks of uid and secret, around one
// function that turns a socket into a [Conn]. Package netsock, beside this one,
// does so over TCP.
//
// # Life of a frame
//
//	sender                           receiver
//	Send(h, p)  copies p, or ErrFull
//	                                 Poll()     lends the payload
//	                                 Release()  makes room again
//
// A side that finds nothing to do spins for a moment and then sleeps:
//
//	for {
//		if h, p, ok, err := conn.Poll(); ok || err != nil { ... }
//		if !conn.Arm(transport.Readable, wake) {
//			<-woken // wake sends on this channel
//		}
//	}
//
// Arm must first record that it waits and then look for a frame. Send must first
// publish the frame and then look for a waiter. Then no wake-up is lost. For a socket
// or a pipe, a [Watcher] does that.
//
// [Wrap] makes a transport out of another, for instance to count or delay its frames.
//
// # Abilities
//
// A connection may offer more by optional interfaces: [Direct] copies to and
// from a peer's memory, [Attacher] maps it, and [Latcher] shares words that save
// round trips. A component declares each in its Abilities, and the conformance
// suite in testsuite/transporttest holds it to those.
//
// Others need no declaring: [Filler] and [Extractor] save copies or speed them up,
// [Reserver] keeps room for a goodbye, [Trimmer] gives idle memory back,
// [Disarmer] spares the peer a wake-up that is no longer needed, and [Counter] adds
// to comm's Stats.
package transport
