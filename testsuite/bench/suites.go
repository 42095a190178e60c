package main

import (
	"context"
	"fmt"
	"io"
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

var libraries = map[string]contender{"gomca": launchGomca, "sm": launchSM, "ucx": launchUCX, "other": launchOther}

var suites = map[string]suite{
	"messages": {
		contenders: map[string]contender{
			"gomca": launchGomca, "sm": launchSM, "ucx": launchUCX, "other": launchOther,
			"line": baseline("-line"), "copy": baseline("-local-copy"),
		},
		subject: "gomca",
		peers:   "sm,ucx,line,copy",
		unit:    "half a round trip (pingpong) or one message of 64 in flight (stream)",
		sizes:   []int{8, kib, 4 * kib, 64 * kib, mib, 4 * mib},
		cases:   messageCases,
	},
	"sizes": {
		contenders: libraries,
		subject:    "gomca",
		peers:      "sm,ucx",
		unit:       "half a round trip",
		sizes:      powersOfTwo(64 * mib),
		cases:      pingPongs,
	},
	"patterns": {
		contenders: libraries,
		subject:    "gomca",
		peers:      "sm,ucx",
		unit:       "one message each way (exchange, tags, late), one message (burst), or half a round trip",
		sizes:      []int{8, 4 * kib, 64 * kib, mib},
		cases:      patternCases,
	},
	"conditions": {
		contenders: libraries,
		subject:    "gomca",
		peers:      "sm,ucx",
		unit:       "half a round trip; for p99, half the 99th percentile of a round's round trips",
		sizes:      []int{8, 64 * kib, mib},
		cases:      conditionCases,
	},
	"crowd": {
		contenders: map[string]contender{"crowded": launchCrowded, "alone": launchAlone},
		subject:    "crowded",
		peers:      "alone",
		unit:       "half a round trip; for socket-echo, the median round trip on a socket beside a ping-pong",
		sizes:      []int{8, 4 * kib, 64 * kib},
		cases:      crowdCases,
	},
	"collectives": {
		contenders: libraries,
		subject:    "gomca",
		peers:      "sm,ucx",
		unit:       "one call on two ranks; allreduce sums float64",
		sizes:      []int{8, 4 * kib, 64 * kib, mib},
		cases:      collectiveCases,
	},
	"access": {
		contenders: map[string]contender{"gomca": launchGomca, "sm": launchSM, "key": baseline("-by-key"), "4KiB": baseline("-frame-size=4096"), "copy": baseline("-local-copy")},
		subject:    "gomca",
		peers:      "sm,key,4KiB,copy",
		unit:       "one frame exposed, attached, released and answered (handover) or one completed access to Alloc memory through a Remote",
		sizes:      []int{4 * kib, mib, 64 * mib},
		cases:      accessCases,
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
	"tcp": {
		contenders: map[string]contender{"gomca": launchGomcaTCP, "ompi": launchOpenMPITCP},
		subject:    "gomca",
		peers:      "ompi",
		unit:       "half a round trip on loopback",
		sizes:      []int{8, 64 * kib, mib},
		cases:      tcpCases,
	},
	"token": {
		contenders: map[string]contender{"gomca": tokenRing(nil), "tcp": tokenRing(overTCP), "socket": tokenRing(nil, "-sockets")},
		subject:    "gomca",
		peers:      "tcp,socket",
		unit:       "one hop in a ring of 8 ranks",
		sizes:      []int{8},
		cases:      tokenCases,
	},
	"scale": {
		contenders: map[string]contender{"gomca": launchManyGomca, "sm": launchManySM},
		subject:    "gomca",
		peers:      "sm",
		sizes:      []int{16 * kib},
		once:       runScale,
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

	units   int      // an iteration's time is divided by this
	only    []string // the contenders that can run it; nil means all
	limits  []string // those that show what the machine allows, and count in no ratio
	setting setting
}

func (c benchCase) includes(name string) bool { return c.only == nil || slices.Contains(c.only, name) }

// collectiveCases lists the barrier, and then the other calls at each size.
func collectiveCases(sizes []int) []benchCase {
	cases := []benchCase{{
		Name: "barrier", Workload: protocol.Workload{Op: protocol.Barrier, Size: 1, Window: 1}, units: 1,
	}}
	for _, call := range []struct {
		op            protocol.Op
		blocks, units int
	}{{protocol.Allreduce, 1, 1}, {protocol.Allgather, 2, 1}, {protocol.Alltoall, 2, 1}, {protocol.Bcast, 1, 2}} {
		for _, size := range sizes {
			cases = append(cases, benchCase{
				Name:     string(call.op) + "/" + formatSize(size),
				Workload: protocol.Workload{Op: call.op, Size: size, Window: call.blocks},
				units:    call.units,
			})
		}
	}
	return cases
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
