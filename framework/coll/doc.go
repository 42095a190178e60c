// Package coll is the framework behind comm's collective calls. Its components supply
// algorithms, and the framework does everything else.
//
// # The life of a call
//
//  1. The [Driver] checks this rank's arguments.
//  2. All ranks compare their calls in the agreement, whose pattern of messages depends
//     only on the number of ranks. So ranks that disagree still meet, and each gets
//     [ErrMismatch]. A Barrier is the agreement alone.
//  3. Short data has travelled with the arguments, and then the call is complete. Each
//     algorithm says what counts as short.
//  4. Otherwise the [Algorithm] runs, on every rank.
//
// An algorithm therefore checks nothing. It knows that all ranks are running it with
// arguments that fit together. It returns any error of its [Group] at once, and comm then
// breaks the communicator, which releases the other ranks.
//
// # Writing a component
//
// A component supplies as few calls as it likes. Each call goes to the component of
// highest priority that supplies it, or else to [Basic], whose source is a good start.
//
//	func init() {
//		coll.Register(coll.Component{Name: "relay", Priority: 5, New: open})
//	}
//
//	func open(*params.Set) (coll.Algorithms, error) {
//		return coll.Algorithms{coll.Bcast: {Run: relay}}, nil
//	}
//
// # Modules
//
// A component that keeps state for each communicator returns [Modules]. A [Module] may also supply
// step 2, and so Barrier, and sees the data of every length. [Group.Share] gives it memory that the
// ranks of one host share. The component sm is built from these.
//
// Package colltest checks a component against the contract of each [Kind].
package coll
