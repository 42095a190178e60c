package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// netconnCases lists one busy connection of each protocol, then echo and HTTP under the conditions
// in which spinning does not pay. The sizes are the echo's.
func netconnCases(sizes []int) []benchCase {
	plain := func(name string, op protocol.Op, size int) benchCase {
		return benchCase{Name: name, Workload: protocol.Workload{Op: op, Size: size, Window: 1}, units: 1}
	}
	var echoes []benchCase
	for _, size := range sizes {
		echoes = append(echoes, plain("echo/"+formatSize(size), protocol.Echo, size))
	}
	http := plain("http", protocol.HTTP, 64)
	cases := slices.Concat(echoes, []benchCase{plain("bulk/64KiB", protocol.Bulk, 64*kib), http, plain("grpc", protocol.GRPC, 1)})
	cases = append(cases, plain("connect", protocol.Connect, 64))
	for _, microseconds := range []int{1, 10, 50} {
		cases = append(cases, plain(fmt.Sprintf("work/%dus", microseconds), protocol.Work, microseconds))
	}
	one, many := plain("bystander/1conn/maxprocs1", protocol.Bystander, 64), plain("bystander/16conns", protocol.Bystander, 64)
	one.setting, many.Workload.Window = oneProc, 16
	cases = append(cases, one, many)
	for _, hard := range []struct {
		name    string
		conns   int
		setting setting
		pause   time.Duration
	}{
		{name: "64conns", conns: 64},
		{name: string(oneProc), conns: 1, setting: oneProc},
		{name: string(oneCore), conns: 1, setting: oneCore},
		{name: "paced", conns: 1, pause: time.Millisecond},
	} {
		for _, c := range slices.Concat(echoes, []benchCase{http}) {
			c.Name += "/" + hard.name
			c.Workload.Window, c.Workload.Pause = hard.conns, hard.pause
			c.units, c.setting = hard.conns, hard.setting
			cases = append(cases, c)
		}
	}
	return cases
}

// rpcCases lists a unary call with one caller, with many, with pauses and beside open streams, and then streams.
func rpcCases([]int) []benchCase {
	one := func(name string, op protocol.Op, size, callers int, pause time.Duration) benchCase {
		return benchCase{Name: name, Workload: protocol.Workload{Op: op, Size: size, Window: callers, Pause: pause}, units: callers}
	}
	return []benchCase{
		one("unary", protocol.RPC, 1, 1, 0),
		one("unary/16callers", protocol.RPC, 1, 16, 0),
		one("unary/500callers", protocol.RPC, 1, 500, 0),
		one("unary/paced", protocol.RPC, 1, 1, time.Millisecond),
		one("unary/2000streams", protocol.RPCBeside, 2000, 1, 0),
		one("stream/echo/64B", protocol.RPCEcho, 64, 1, 0),
		one("stream/bulk/64B", protocol.RPCBulk, 64, 1, 0),
		one("stream/bulk/64KiB", protocol.RPCBulk, 64*kib, 1, 0),
	}
}

func launchRPC(ctx context.Context, t *toolbox) (launch, error) {
	return t.launchPair(ctx, t.cpuProfile, "-rpc")
}

func launchRPCOnSocket(ctx context.Context, t *toolbox) (launch, error) {
	return t.launchPair(ctx, "", "-rpc", "-socket")
}

func launchNetconn(ctx context.Context, t *toolbox) (launch, error) {
	profile := t.cpuProfile
	if profile != "" && t.setting != "" {
		profile += "." + string(t.setting)
	}
	return t.launchPair(ctx, profile)
}

func launchSocket(ctx context.Context, t *toolbox) (launch, error) {
	return t.launchPair(ctx, "", "-socket")
}

// launchPair starts a client and a server, which the kernel places unless the setting does.
func (t *toolbox) launchPair(ctx context.Context, profile string, args ...string) (launch, error) {
	program, err := t.build(ctx, "testsuite/bench/conn")
	if err != nil {
		return launch{}, err
	}
	if t.setting == oneCore {
		args = append(args, "-one-core")
	}
	l, err := t.gomcaRun(ctx, 2, append([]string{program}, args...)...)
	l.env, l.about = []string{protocol.ProfileEnv + "=" + profile}, describeCommit(ctx)
	if t.setting == oneProc {
		l.env = append(l.env, "GOMAXPROCS=1")
	}
	return l, err
}
