package monitor

import "time"

// A Message has one of its fields set, except for the launcher's first, which answers Hello and
// may have any number. All ranks in it are world ranks.
type Message struct {
	// Hello is a rank's first message.
	Hello *Hello
	// Lost says that the rank has found a peer gone. The order of exits does not show which failure
	// caused which, since a rank leaves its job before its process ends.
	Lost *Lost
	// Status answers Ask.
	Status *Status
	// Summary and Trace come several times a second and at Close, if Watch has asked for them.
	Summary *Summary
	Trace   *Trace

	// Watch says what the launcher wants to know. Only its first message has it.
	Watch Watch
	// Ask asks for a Status.
	Ask bool
	// Exited tells the ranks of the first that has exited, so that none waits for it in Init.
	Exited *Exited
}

// Hello names a rank, and proves that the launcher started it.
type Hello struct {
	Rank   int
	Secret string
}

// Lost names a peer.
type Lost struct {
	Peer int
	At   time.Time
}

// Exited says how a rank ended, in words.
type Exited struct {
	Rank int
	How  string
}

// A Watch says what a rank must keep track of.
type Watch struct {
	Status, Summary bool
	MaxEvents       int
}

// A Status says what a rank is doing.
type Status struct {
	// Quiet is the time since a call last began or ended.
	Quiet time.Duration
	// Calls are the oldest of those in progress, and MoreCalls counts the rest.
	Calls     []Call
	MoreCalls int
	// Unmatched describes the messages that have no receive.
	Unmatched []string
	// Messages counts those that the rank has sent and received so far.
	Messages uint64
}

// A Call is a call of package comm that has not returned.
type Call struct {
	ID      uint64 // among the rank's calls
	Text    string // its name and arguments
	Caller  string // file and line
	Waited  time.Duration
	Details []string // its pending sends and receives
	// Needs must all be met for the call to return. A need is met when any of its ranks acts.
	// An empty one stands for all ranks.
	Needs [][]int
}

// A Summary holds a rank's totals since Init.
type Summary struct {
	Elapsed time.Duration
	// Waited holds the times for which at least one goroutine was waiting, at least two, and so on.
	Waited                         [8]time.Duration
	MessagesSent, MessagesReceived uint64
	BytesSent, BytesReceived       uint64
	Paths                          []string // each a transport and a copy path, as in "vader/cma"
	Collectives                    []string // the coll components that have served calls
	Closed                         bool
}

// A Trace holds the calls that have ended since the last one, and those that are still open.
type Trace struct{ Ended, Open []Event }

// An Event is a call in a trace.
type Event struct {
	Name string
	// Lane keeps calls that overlap apart. It is the lowest number that was free.
	Lane     int
	Start    int64 // in nanoseconds since the Unix epoch
	Duration time.Duration

	Communicator uint64 // 0 if it has none
	Bytes        int
	HasPeer      bool
	Peer, Tag    int
}
