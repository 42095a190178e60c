// Package comm exchanges messages between the processes of a job.
//
// A job is a fixed set of processes, its ranks, numbered from 0. Start one with
// "gomca run -n 4 ./prog"; a program started alone is a job of one rank. Each
// rank imports the components that it may use and calls [Run]:
//
//	import _ "github.com/gomca/gomca/components/all"
//
//	err := comm.Run(ctx, func(ctx context.Context, c *comm.Comm) error {
//		...
//	})
//
// # Messages
//
// A message is any number of bytes with a tag. A receive names a source and a
// tag, either of which may be a wildcard, and takes the oldest message that
// matches. Messages from one rank that match the same receive arrive in the
// order sent. A send may wait for its receive, so two ranks that both send first
// should use [Comm.Sendrecv] or [Comm.Isend]. The methods move bytes, and the functions
// of the same names, such as [Send] and [Bcast], move slices of any type without pointers.
//
// Messages that nobody has asked for yet take at most the parameter comm_credit for
// each peer. Beyond that their bytes wait at the sender, and each takes under 256
// bytes here. A probe or a receive for a later tag still finds its message.
//
// Any slice can be sent. Long messages between buffers from [Comm.Alloc] are
// copied once, and are the fastest.
//
// # Communicators, collective calls and windows
//
// A [Comm] is a communicator: a group of ranks with tags of its own. [Comm.Split] and
// [Comm.Dup] make more. All its ranks make the same collective calls, such as
// [Comm.Barrier], [Comm.Bcast] and [Allreduce], in the same order.
//
// [Comm.Expose] makes a [Window] of a buffer. A rank that has been sent its key
// can [Comm.Put] and [Comm.Get] there with no call by the owner, and on the same
// host can [Comm.Attach] memory from Alloc and use it in place.
//
// # Waiting and cancelling
//
// There is no progress call: requests advance while the program computes. A
// goroutine that waits polls for a moment and then sleeps at no cost. Every
// method is safe from any number of goroutines.
//
// Once a call or [Request.Wait] returns, its buffer is the caller's again,
// whatever the outcome. A cancelled send is not delivered. A cancelled receive
// takes no message, and its sender notices nothing. Neither changes the order
// in which the other messages and receives meet.
//
// # Death
//
// A call that needs a rank that has died or closed returns a [*PeerError] that
// matches [ErrPeerGone], after the messages that the rank had sent. The other
// ranks carry on, and [Comm.Shrink] gives them a communicator without it. A panic,
// a call of [Comm.Abort] and an error from Run's function are deaths too.
package comm
