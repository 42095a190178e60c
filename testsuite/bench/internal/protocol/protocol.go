// Package protocol defines the lines that pass between the benchmark's driver and a contender's
// ranks. The contenders in C and C++ speak them through driver.h.
//
// Every rank connects to the Unix socket named by [SocketEnv] and, between commands, sleeps in a
// read of it, so a contender that is not being measured uses no CPU. End of file tells it to exit.
//
//	rank:   ready 0 Open MPI v5.0.11
//	driver: pingpong size=8 iters=50000 warmup=6251 window=1 alloc=0 touch=0 seed=7
//	rank:   done 15210344 eager
//	   or:  fail message 0 arrived with wrong bytes
//
// Only the suites netconn, rpc and topics add pause=NANOSECONDS to a command, and cpu=NANOSECONDS after done's time.
// Only the operations tail and beside add lap=NANOSECONDS there.
package protocol

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// SocketEnv is the environment variable that holds the path of the driver's socket.
const SocketEnv = "BENCH_SOCKET"

// ProfileEnv is the environment variable that asks Go ranks for a CPU profile. Each rank appends
// a dot and its number to the path.
const ProfileEnv = "BENCH_CPUPROFILE"

// MaxBytes bounds a workload's Size times Window.
const MaxBytes = 1 << 30

// Op names a timed loop.
type Op string

// The timed loops of messages.
const (
	PingPong Op = "pingpong" // an iteration is one message each way
	Tail     Op = "tail"     // the same, with the clock read after each iteration
	Stream   Op = "stream"   // an iteration is Window requests one way and an empty reply
)

// The timed loops of other patterns between two ranks.
const (
	AnySource Op = "anysource" // a ping-pong whose receives name no source
	Probe     Op = "probe"     // a ping-pong that probes before each receive
	Mixed     Op = "mixed"     // a ping-pong whose messages have changing sizes, up to Size
	Threads   Op = "threads"   // Window goroutines of each rank make one round trip each, on their own tags
	Duplex    Op = "duplex"    // on each rank one goroutine sends a message while another receives one
	Beside    Op = "beside"    // a ping-pong, during which the ranks time echoes on a socket; it reports their median
	Struct    Op = "struct"    // a ping-pong of a small struct; Size is ignored
	Burst     Op = "burst"     // Window blocking sends one way, and an empty reply
	Exchange  Op = "exchange"  // each rank starts Window receives and Window sends, and waits for all
	Tags      Op = "tags"      // the same with a tag for each message, and the receives in reverse order
	Late      Op = "late"      // each rank sends Window messages, and receives the other's once all have arrived
)

// The timed loops of more than two ranks.
const (
	Ring       Op = "ring"        // every rank starts a receive and a send for both its neighbours, and waits for all; Window is 2
	RingRecv   Op = "ring-recv"   // it starts the sends, and then calls Recv for each neighbour
	RingTest   Op = "ring-test"   // the same with Irecv and a loop of Test
	RingIprobe Op = "ring-iprobe" // the same with a loop of Iprobe before each Recv
	Solver     Op = "solver"      // Ring, some computing, and an Allreduce of 8 bytes
	Neighbours Op = "neighbours"  // every rank sends to the Window ranks after it, and receives from those before
)

// The timed loops of collectives. An iteration is one call on every rank, which writes every cache
// line of its input before the call and reads every one of its output after it.
const (
	Barrier   Op = "barrier"   // Size is ignored
	Ibarrier  Op = "ibarrier"  // a non-blocking barrier, tested until it is done; Size is ignored
	Dup       Op = "dup"       // Dup, a Barrier on the new communicator, and Close; Size is ignored
	Allreduce Op = "allreduce" // the sum of Size bytes of float64, into a second buffer
	Allgather Op = "allgather" // blocks of Size bytes; Window is the number of ranks
	Alltoall  Op = "alltoall"  // the same
	Bcast     Op = "bcast"     // an iteration is two calls on two ranks, one with each root
)

// Halo is the timed loop of a grid that wraps round. An iteration fills the halo, one cell wide, of a cube of float64
// with Size cells along each edge. The ranks lie side by side in dimension Window, counted from 1.
const Halo Op = "halo"

// The timed loops of one-sided access, to Size bytes of Alloc memory.
const (
	// Rank 0 exposes the frame and sends the key. Rank 1 attaches, reads a word, closes its view
	// and answers. Rank 0 closes the window.
	Handover Op = "handover"
	Get      Op = "get" // rank 0 reads all of rank 1's window into its heap
	Put      Op = "put" // rank 0 writes all of it from there
	FetchAdd Op = "fetchadd"
)

// The timed loops of a registration cache. An iteration registers and releases the next of Window
// buffers of Size bytes, which are visited in a scattered order that depends on Window alone.
const (
	Mapped  Op = "mapped"  // buffers from mmap, and a registrar that only counts
	Heap    Op = "heap"    // the same with buffers from the language's own heap
	Mlock   Op = "mlock"   // buffers from mmap, pinned by mlock
	IOUring Op = "iouring" // buffers from mmap, pinned as an io_uring's fixed buffers
)

// The timed loops of a client, rank 0, and a server. An iteration is one request on each of Window
// connections, which do not wait for each other.
const (
	Echo Op = "echo" // Size bytes there and back
	Bulk Op = "bulk" // a Write of Size bytes; only the loop's last is answered
	HTTP Op = "http" // a GET by net/http on a connection kept alive, answered with Size bytes
	GRPC Op = "grpc" // a unary call of gRPC's health service; Size is ignored
	// Work is an echo of 64 bytes, for which the server computes for Size microseconds. That is not timed.
	Work Op = "work"
	// Connect dials, echoes Size bytes and closes.
	Connect Op = "connect"
	// Bystander is the median echo on a plain socket, while Window other connections echo without pause.
	Bystander Op = "bystander"
	// RPC is GRPC with Window callers on one client.
	RPC Op = "rpc"
	// RPCEcho sends Size bytes on a gRPC stream and receives them back.
	RPCEcho Op = "rpcecho"
	// RPCBulk sends messages of Size bytes on a gRPC stream, and waits for an answer to the last.
	RPCBulk Op = "rpcbulk"
	// RPCBeside is RPC with one caller, beside Size open streams.
	RPCBeside Op = "rpcbeside"
)

// Workload says what one iteration does.
type Workload struct {
	Op     Op   `json:"op"`
	Size   int  `json:"size"`   // bytes in a message
	Window int  `json:"window"` // messages in flight, each with buffers of its own
	Alloc  bool `json:"alloc"`  // the library's allocator provides the buffers
	Touch  bool `json:"touch"`  // the sender writes, and the receiver reads, every cache line

	Pause time.Duration `json:"pause_ns,omitempty"` // an untimed sleep before each iteration
}

// Command asks for Warmup untimed iterations, then Iters timed ones whose bytes derive from Seed.
type Command struct {
	Workload
	Iters, Warmup int
	Seed          uint32
}

const commandFormat = "%s size=%d iters=%d warmup=%d window=%d alloc=%d touch=%d seed=%d"

// String returns the command's line, without the newline.
func (c Command) String() string {
	line := fmt.Sprintf(commandFormat, c.Op, c.Size, c.Iters, c.Warmup, c.Window, bit(c.Alloc), bit(c.Touch), c.Seed)
	if c.Pause > 0 {
		line += fmt.Sprintf(" pause=%d", c.Pause)
	}
	return line
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

// ParseCommand accepts exactly the lines that [Command.String] makes of commands within the limits.
func ParseCommand(line string) (Command, error) {
	var c Command
	var alloc, touch int
	_, err := fmt.Sscanf(line, commandFormat, &c.Op, &c.Size, &c.Iters, &c.Warmup, &c.Window, &alloc, &touch, &c.Seed)
	if _, pause, ok := strings.Cut(line, " pause="); ok && err == nil {
		_, err = fmt.Sscanf(pause, "%d", &c.Pause)
	}
	if err != nil {
		return Command{}, fmt.Errorf("malformed command %q: %w", line, err)
	}
	c.Alloc, c.Touch = alloc != 0, touch != 0
	if c.String() != line {
		return Command{}, fmt.Errorf("malformed command %q", line)
	}
	if c.Size < 1 || c.Iters < 1 || c.Warmup < 0 || c.Window < 1 || c.Size > MaxBytes/c.Window {
		return Command{}, fmt.Errorf("command %q: counts must be positive, and size times window at most %d", line, MaxBytes)
	}
	return c, nil
}

// Kind is the first word of a reply.
type Kind string

// The kinds of reply.
const (
	Ready Kind = "ready" // Value is the rank, Text describes the library
	Done  Kind = "done"  // Value is the timed loop's nanoseconds, Text the path taken, if known
	Fail  Kind = "fail"  // Text is the cause
)

// Reply is a line from a rank.
type Reply struct {
	Kind  Kind
	Value int64
	Text  string
	CPU   time.Duration // in the timed loop, if measured; the driver adds up the ranks'
	Lap   time.Duration // what tail or beside reports in place of the mean
}

// String returns the reply's line, without the newline.
func (r Reply) String() string {
	text := strings.ReplaceAll(r.Text, "\n", "; ")
	if r.Kind == Fail {
		return fmt.Sprintf("%s %s", r.Kind, text)
	}
	if r.Lap > 0 {
		text = fmt.Sprintf("lap=%d %s", r.Lap, text)
	}
	if r.CPU > 0 {
		text = fmt.Sprintf("cpu=%d %s", r.CPU, text)
	}
	return fmt.Sprintf("%s %d %s", r.Kind, r.Value, text)
}

// ParseReply reads one line, given without its newline.
func ParseReply(line string) (Reply, error) {
	word, rest, _ := strings.Cut(line, " ")
	switch kind := Kind(word); kind {
	case Fail:
		return Reply{Kind: kind, Text: rest}, nil
	case Ready, Done:
		number, text, _ := strings.Cut(rest, " ")
		value, err := strconv.ParseUint(number, 10, 63)
		if err != nil {
			return Reply{}, fmt.Errorf("malformed reply %q: %w", line, err)
		}
		reply := Reply{Kind: kind, Value: int64(value)}
		for _, field := range []struct {
			prefix string
			value  *time.Duration
		}{{"cpu=", &reply.CPU}, {"lap=", &reply.Lap}} {
			if rest, ok := strings.CutPrefix(text, field.prefix); ok {
				number, text, _ = strings.Cut(rest, " ")
				value, err = strconv.ParseUint(number, 10, 63)
				if err != nil || value == 0 {
					return Reply{}, fmt.Errorf("malformed reply %q: want a positive number after %s", line, field.prefix)
				}
				*field.value = time.Duration(value)
			}
		}
		reply.Text = text
		return reply, nil
	default:
		return Reply{}, fmt.Errorf("malformed reply %q: want ready, done or fail", line)
	}
}
