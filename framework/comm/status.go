package comm

import (
	"cmp"
	"fmt"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/ranks"
	"github.com/gomca/gomca/framework/monitor"
)

// These bound a status.
const (
	maxCalls   = 256
	maxDetails = 8
)

// status says what the rank is doing. The job is nil during Init.
//
// It first takes in what has arrived, since a call that has had no processor for a while would
// otherwise seem to wait for a message that is there.
func (o *observer) status(j *job) *monitor.Status {
	o.mu.Lock()
	calls := slices.DeleteFunc(slices.Clone(o.lanes), func(c *call) bool { return c == nil })
	o.mu.Unlock()
	slices.SortFunc(calls, func(a, b *call) int { return cmp.Compare(a.id, b.id) })

	var pending, unmatched []p2p.Pending
	if j != nil {
		j.mesh.Drain()
		pending, unmatched = j.messages.Pending()
	}
	status := &monitor.Status{MoreCalls: max(len(calls)-maxCalls, 0), Unmatched: excerpt(unmatched, maxDetails)}
	status.Calls = describeCalls(calls[:len(calls)-status.MoreCalls], pending, int(o.starts.Load()))
	if j != nil {
		totals := j.summary()
		status.Messages = totals.MessagesSent + totals.MessagesReceived
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	status.Quiet = time.Since(o.changed)
	return status
}

// describeCalls describes the calls of a rank with so many running Starts. While any of its transfers is
// moving, no call is known to need another rank, since the rank at the other end may go on when that ends.
func describeCalls(calls []*call, pending []p2p.Pending, starts int) (described []monitor.Call) {
	for _, c := range calls {
		described = append(described, c.describe(pending))
	}
	accountForStarts(calls, described, starts)
	if slices.ContainsFunc(pending, func(p p2p.Pending) bool { return p.Moving }) {
		for i := range described {
			described[i].Needs = nil
		}
	}
	return described
}

// accountForStarts corrects the needs of the described calls, in a rank with so many running Starts.
//
// A Start whose function is in no call may yet do anything, so then no call is known to need another rank.
// Otherwise a wait that has no send or receive pending is waiting for a Start, and needs what the calls
// of the Starts' functions do.
func accountForStarts(calls []*call, described []monitor.Call, running int) {
	var needs [][]int
	for i, d := range described {
		if calls[i].inStart {
			running, needs = running-1, append(needs, d.Needs...)
		}
	}
	for i := range described {
		switch d := &described[i]; {
		case running > 0:
			d.Needs = nil
		case len(calls[i].requests) > 0 && len(d.Details) == 0:
			d.Needs = needs
		}
	}
}

func (c *call) describe(pending []p2p.Pending) monitor.Call {
	d := monitor.Call{ID: c.id, Text: c.text(), Caller: c.caller(), Waited: time.Since(c.start)}
	switch c.kind {
	case otherCall, requestCall:
	case sendCall, receiveCall:
		if slices.ContainsFunc(pending, c.mayOwn) {
			d.Needs = [][]int{need(c.comm.members, c.peer)}
		}
	case collectiveCall:
		own := slices.DeleteFunc(slices.Clone(pending), func(p p2p.Pending) bool {
			if c.name == "Shrink" || c.name == "Agree" { // other elections may be running beside this one
				return p.TagSpace.Membership() != c.comm.members || p.Election() != c.name
			}
			return p.TagSpace != c.comm.members.TagSpace(p2p.Collectives)
		})
		d.Details, d.Needs = excerpt(own, maxDetails), needs(own)
		for _, rank := range c.comm.group.Awaited() {
			if need := []int{c.comm.WorldRank(rank)}; !slices.ContainsFunc(d.Needs, func(n []int) bool { return slices.Equal(n, need) }) {
				d.Needs = append(d.Needs, need)
			}
		}
	case waitAllCall:
		own := p2p.PendingOf(pending, c.requests)
		d.Details, d.Needs = excerpt(own, maxDetails), needs(own)
	case waitAnyCall:
		own := p2p.PendingOf(pending, c.requests)
		d.Details = excerpt(own, maxDetails)
		if len(own) > 0 {
			d.Needs = [][]int{union(needs(own))}
		}
	}
	return d
}

// mayOwn reports whether a request is like the one that a sendCall or receiveCall has made.
func (c *call) mayOwn(p p2p.Pending) bool {
	return p.TagSpace == c.comm.members.TagSpace(p2p.Messages) && p.IsSend() == (c.kind == sendCall) && p.Peer == c.peer && p.Tag == c.tag
}

// needs returns one need for each peer that must act.
func needs(pending []p2p.Pending) (all [][]int) {
	seen := map[p2p.Pending]bool{}
	for _, p := range pending {
		if key := (p2p.Pending{TagSpace: p.TagSpace, Peer: p.Peer}); !seen[key] {
			seen[key] = true
			all = append(all, need(p.TagSpace.Membership(), p.Peer))
		}
	}
	return all
}

func union(needs [][]int) []int {
	if slices.ContainsFunc(needs, func(need []int) bool { return len(need) == 0 }) {
		return nil
	}
	return slices.Concat(needs...)
}

// need returns the world ranks of which one must act for a send or receive to end.
func need(g *p2p.Membership, peer int) []int {
	switch {
	case peer != AnySource:
		return []int{peer}
	case g.Serial() == worldSerial:
		return nil
	}
	return worldRanks(g)
}

const worldSerial = 1

func worldRanks(g *p2p.Membership) []int {
	list := make([]int, g.Size())
	for i := range list {
		list[i] = g.WorldRank(i)
	}
	return list
}

func (c *call) text() string {
	var args []string
	if c.hasPeer() {
		peer, tag := ranks.Text([]int{c.peer}), fmt.Sprint("tag ", c.tag)
		if c.peer == AnySource {
			peer = "any rank"
		}
		if c.tag == AnyTag {
			tag = "any tag"
		}
		args = append(args, peer, tag)
	}
	if c.size > 0 {
		args = append(args, fmt.Sprint(c.size, " bytes"))
	}
	text := c.name + "(" + strings.Join(args, ", ") + ")"
	switch {
	case c.comm == nil:
		return text
	case c.comm.members.Serial() == worldSerial:
		return text + " on the world communicator"
	}
	return fmt.Sprintf("%s on %v (%s)", text, c.comm.group, ranks.Text(worldRanks(c.comm.members)))
}

var packagePath = reflect.TypeFor[Comm]().PkgPath()

// caller returns the first line outside this package on the way back from the call.
func (c *call) caller() string {
	frames := runtime.CallersFrames(c.returnPath[:])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if frame.File != "" && frame.Function != "runtime.goexit" && !strings.HasPrefix(frame.Function, packagePath+".") {
			return fmt.Sprintf("%s:%d", filepath.Join(filepath.Base(filepath.Dir(frame.File)), filepath.Base(frame.File)), frame.Line)
		}
	}
	return "the start of a goroutine"
}

// summary returns the rank's totals.
func (j *job) summary() *monitor.Summary {
	s := &monitor.Summary{Elapsed: time.Since(j.started), Waited: j.waited(), Collectives: j.groups.Served()}
	for rank := range len(j.mesh.Links) {
		peer := j.world.Members().Stats(rank)
		s.MessagesSent, s.BytesSent = s.MessagesSent+peer.MessagesSent, s.BytesSent+peer.BytesSent
		s.MessagesReceived, s.BytesReceived = s.MessagesReceived+peer.MessagesReceived, s.BytesReceived+peer.BytesReceived
		for _, path := range peer.CopyPaths {
			path = peer.Transport + "/" + path
			if !slices.Contains(s.Paths, path) {
				s.Paths = append(s.Paths, path)
			}
		}
	}
	return s
}
