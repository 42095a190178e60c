package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	maxSize = 256 * mib
)

// A suite is a family of cases that the same contenders run.
type suite struct {
	contenders     map[string]contender
	subject, peers string // the defaults of the flags
	unit           string // what the times are times of
	sizes          []int
	cases          func(sizes []int) []benchCase
	// once, instead of cases, runs a suite that has no rounds.
	once func(ctx context.Context, tools *toolbox, contenders map[string]contender, sizes []int, out io.Writer) error
}

// libraries returns gomca, another version of it and Intel MPI, together with a suite's own contenders.
func libraries(own map[string]contender) map[string]contender {
	all := map[string]contender{"gomca": launchGomca, "other": other(launchGomca), "impi": launchIntelMPI}
	maps.Copy(all, own)
	return all
}

var (
	sharedMemoryLibraries = libraries(map[string]contender{"sm": launchOB1, "ucx": launchUCX})
	anyTransportLibraries = libraries(map[string]contender{"ompi": launchOB1})
)

var suites = map[string]suite{
	"messages": {
		contenders: libraries(map[string]contender{
			"sm": launchOB1, "ucx": launchUCX, "line": baseline("-line"), "copy": baseline("-local-copy"),
		}),
		subject: "gomca",
		peers:   "sm,ucx,line,copy",
		unit:    "half a round trip (pingpong) or one message of 64 in flight (stream)",
		sizes:   []int{8, kib, 4 * kib, 64 * kib, mib, 4 * mib},
		cases:   messageCases,
	},
	"sizes": {
		contenders: sharedMemoryLibraries,
		subject:    "gomca",
		peers:      "sm,ucx",
		unit:       "half a round trip",
		sizes:      powersOfTwo(64 * mib),
		cases:      pingPongs,
	},
	"patterns": {
		contenders: sharedMemoryLibraries,
		subject:    "gomca",
		peers:      "sm,ucx",
		unit:       "one message each way (exchange, tags, late), one message (burst), or half a round trip",
		sizes:      []int{8, 4 * kib, 64 * kib, mib},
		cases:      patternCases,
	},
	"conditions": {
		contenders: sharedMemoryLibraries,
		subject:    "gomca",
		peers:      "sm,ucx",
		unit:       "half a round trip; for p99, half the 99th percentile of a round's round trips",
		sizes:      []int{8, 64 * kib, mib},
		cases:      conditionCases,
	},
	"crowd": {
		contenders: map[string]contender{"crowded": launchCrowded, "alone": launchAlone, "other": other(launchCrowded)},
		subject:    "crowded",
		peers:      "alone",
		unit:       "half a round trip; for duplex, one message each way; for socket-echo, the median round trip on a socket beside a ping-pong",
		sizes:      []int{8, 4 * kib, 64 * kib},
		cases:      crowdCases,
	},
	"collectives": {
		contenders: sharedMemoryLibraries,
		subject:    "gomca",
		peers:      "sm,ucx",
		unit:       "one call on two ranks, with its input written and its output read; allreduce sums float64; ibarrier is a Start of a Barrier, polled with Test; dup is Dup, Barrier and Close",
		sizes:      []int{8, 4 * kib, 64 * kib, mib},
		cases:      collectiveCases,
	},
	"grid": {
		contenders: sharedMemoryLibraries,
		subject:    "gomca",
		peers:      "sm,ucx",
		unit:       "one exchange of the halo of a cube of float64, on two ranks; MPI uses subarray datatypes",
		sizes:      []int{64},
		cases:      gridCases,
	},
	"access": {
		contenders: libraries(map[string]contender{"sm": launchOB1, "key": baseline("-by-key"), "4KiB": baseline("-frame-size=4096"), "copy": baseline("-local-copy")}),
		subject:    "gomca",
		peers:      "sm,key,4KiB,copy",
		unit:       "one frame exposed, attached, released and answered (handover) or one completed access to Alloc memory through a Remote",
		sizes:      []int{4 * kib, mib, 64 * mib},
		cases:      accessCases,
	},
	"values": {
		contenders: map[string]contender{"value": launchGomca, "bytes": baseline("-bytes")},
		subject:    "value",
		peers:      "bytes",
		unit:       "half a round trip",
		sizes:      []int{1},
		cases:      valueCases,
	},
	"netconn": {
		contenders: map[string]contender{"netconn": launchNetconn, "socket": launchSocket},
		subject:    "netconn",
		peers:      "socket",
		unit:       "one round trip or write; with 64 connections, the elapsed time over all their requests",
		sizes:      []int{64},
		cases:      netconnCases,
	},
	"rpc": {
		contenders: map[string]contender{"rpc": launchRPC, "rpc-socket": launchRPCOnSocket, "grpc": launchSocket},
		subject:    "rpc",
		peers:      "grpc",
		unit:       "one unary call; with 16 callers, the elapsed time over all their calls",
		sizes:      []int{1},
		cases:      rpcCases,
	},
	"topics": {
		contenders: map[string]contender{"topic": launchTopic, "iceoryx": launchIceoryx, "zeromq": launchZeroMQ, "socket": launchFanOut},
		subject:    "topic",
		peers:      "iceoryx,zeromq,socket",
		unit:       "half a round trip (oneway), one message to every subscriber (stream), or the median delay at one message a millisecond (paced); the programs touch 16 bytes of each message",
		sizes:      []int{64, 4 * mib},
		cases:      topicCases,
	},
	"tcp": {
		contenders: anyTransportLibraries,
		subject:    "gomca",
		peers:      "ompi",
		unit:       "half a round trip (pingpong) or one call of all ranks (allreduce), on loopback",
		sizes:      []int{8, 64 * kib, mib},
		cases:      tcpCases,
	},
	"crowded": {
		contenders: anyTransportLibraries,
		subject:    "gomca",
		peers:      "ompi",
		unit:       "one step or call of all ranks, which are not bound",
		sizes:      []int{kib},
		cases:      crowdedCases,
	},
	"scale": {
		contenders: libraries(map[string]contender{"sm": launchOB1}),
		subject:    "gomca",
		peers:      "sm",
		sizes:      []int{16 * kib},
		once:       runScale,
	},
	"nas": {
		contenders: map[string]contender{"gomca": launchNAS(), "tuned": launchNAS("GOMCA_COLL=tuned")},
		subject:    "gomca",
		peers:      "tuned",
		once:       runNAS,
	},
	"rcache": {
		contenders: map[string]contender{"gomca": launchPool, "unpinned": launchUnpinned, "ucx": launchRcache, "ucx-lru": launchRcacheLRU},
		subject:    "gomca",
		peers:      "ucx,ucx-lru,unpinned",
		unit:       "one registration and its release",
		sizes:      []int{4 * kib, mib},
		cases:      rcacheCases,
	},
}

// A benchCase is one row of the report.
type benchCase struct {
	Name     string            `json:"name"`
	Workload protocol.Workload `json:"workload"`

	units  int      // an iteration's time is divided by this
	only   []string // the contenders that can run it; nil means all
	limits []string // those that show what the machine allows, and count in no ratio
	jobKind
}

func (c benchCase) includes(name string) bool { return c.only == nil || slices.Contains(c.only, name) }

// collectiveCases lists the calls without data, and then the others at each size.
func collectiveCases(sizes []int) []benchCase {
	var cases []benchCase
	for _, op := range []protocol.Op{protocol.Barrier, protocol.Ibarrier, protocol.Dup} {
		cases = append(cases, benchCase{Name: string(op), Workload: protocol.Workload{Op: op, Size: 1, Window: 1}, units: 1})
	}
	for _, op := range []protocol.Op{protocol.Allreduce, protocol.Allgather, protocol.Alltoall, protocol.Bcast} {
		for _, size := range sizes {
			c := benchCase{Name: string(op) + "/" + formatSize(size), Workload: collective(op, size, 2), units: 1}
			if op == protocol.Bcast {
				c.units = 2
			}
			cases = append(cases, c)
		}
	}
	return cases
}

// collective returns the workload of a collective call that moves data.
func collective(op protocol.Op, size, ranks int) protocol.Workload {
	w := protocol.Workload{Op: op, Size: size, Window: 1, Touch: true}
	if op == protocol.Allgather || op == protocol.Alltoall {
		w.Window = ranks
	}
	return w
}

var sizeUnits = []struct {
	suffix string
	bytes  int
}{{"MiB", mib}, {"KiB", kib}, {"B", 1}}

func formatSize(size int) string {
	for _, u := range sizeUnits {
		if size%u.bytes == 0 {
			return strconv.Itoa(size/u.bytes) + u.suffix
		}
	}
	panic("unreachable: every size is a multiple of one byte")
}

// parseSizes reads a comma-separated list of sizes, each a number of bytes or as formatSize writes it.
func parseSizes(list string) ([]int, error) {
	var sizes []int
	for word := range strings.SplitSeq(list, ",") {
		digits, scale := word, 1
		for _, u := range sizeUnits {
			if rest, ok := strings.CutSuffix(word, u.suffix); ok {
				digits, scale = rest, u.bytes
				break
			}
		}
		n, err := strconv.Atoi(digits)
		if err != nil || n < 1 || n > maxSize/scale {
			return nil, fmt.Errorf("size %q: want 1B to %s, such as 100, 4KiB or 1MiB", word, formatSize(maxSize))
		}
		sizes = append(sizes, n*scale)
	}
	return sizes, nil
}
