package singlecopytest

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/singlecopy/attach"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/singlecopy"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/internal/puppet"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// faults maps each way to break attach to the case that catches it.
var faults = map[string]string{
	"sizeless":  "ExportDescribesTheMemory",
	"offset":    "GetReadsThePeersMemory",
	"overrun":   "PutWritesExactlyItsRange",
	"capped":    "LongCopiesAreWhole",
	"stale":     "AReusedAddressShowsItsNewBytes",
	"refusing":  "LimitsNeverRefuseACopy",
	"trusting":  "CorruptRegionsDoNoHarm",
	"credulous": "CorruptAddressesDoNoHarm",
	"vague":     "ADeadOwnerIsGoneOrUnchanged",
	"global":    "PeersAndMechanismsAreIndependent",
	"leaky":     "CloseReleasesEverything",
	"copying":   "ViewsShareTheOwnersBytes",
	"writable":  "ReadOnlyViewsCannotWrite",
	"revoking":  "ViewsOutliveOwnerAndPeer",
	"unaligned": "WordsAreTheOwnersOwn",
}

type broken struct {
	singlecopy.Mechanism
	fault string
	set   *params.Set
}

func (b broken) Addr() []byte { return []byte("four") }

var (
	lastPeer singlecopy.Peer
	leaked   []*os.File
)

func (b broken) Connect(link singlecopy.Link) (singlecopy.Peer, error) {
	p, err := b.Mechanism.Connect(link)
	lastPeer = p
	switch b.fault {
	case "credulous":
		_ = link.Addr[3]
	case "leaky":
		file, _ := os.Open(os.DevNull)
		leaked = append(leaked, file)
	}
	return &brokenPeer{Peer: p, broken: b, link: link}, err
}

type brokenPeer struct {
	singlecopy.Peer
	broken broken
	link   singlecopy.Link
	first  []byte
	detach func()
}

func (p *brokenPeer) is(fault string) bool { return p.broken.fault == fault }

func (p *brokenPeer) Export(buf []byte, access pool.Access) (transport.Region, error) {
	r, err := p.Peer.Export(buf, access)
	if p.is("sizeless") {
		r.Size = 0
	}
	return r, err
}

func (p *brokenPeer) Get(r transport.Region, offset int, dst []byte) error {
	switch {
	case p.is("offset"):
		offset = 0
	case p.is("capped"):
		dst = dst[:min(len(dst), 1<<20)]
	case p.is("stale") && p.first != nil:
		copy(dst, p.first)
		return nil
	case p.is("refusing") && conformance.Settings(p.broken.set)["singlecopy_size_limit"] == "1":
		return errors.New("over the limit")
	case p.is("trusting"):
		_ = make([]int, 64)[r.Ref[0]]
	case p.is("vague") && p.first != nil:
		<-p.link.Bell.Done()
		return errors.New("no such process")
	case p.is("global"):
		return lastPeer.Get(r, offset, dst)
	}
	err := p.Peer.Get(r, offset, dst)
	p.first = bytes.Clone(dst)
	return err
}

func (p *brokenPeer) Put(r transport.Region, offset int, src []byte) error {
	if p.is("overrun") {
		r.Size, src = r.Size+1, append(src, 0)
	}
	return p.Peer.Put(r, offset, src)
}

func (p *brokenPeer) Attach(r transport.Region, writable bool) ([]byte, func(), error) {
	mem, detach, err := p.Peer.(transport.Attacher).Attach(r, writable || p.is("writable"))
	switch {
	case p.is("copying"):
		mem = bytes.Clone(mem)
	case p.is("revoking"):
		p.detach, detach = detach, func() {}
	}
	return mem, detach, err
}

func (p *brokenPeer) UseWord(transport.Region, int, func(*atomic.Int64)) error { return nil }

func (p *brokenPeer) Close() error {
	if p.detach != nil {
		p.detach()
	}
	return p.Peer.Close()
}

func init() {
	for fault := range faults {
		singlecopy.Register(singlecopy.Component{
			Name: fault, Abilities: []registry.Ability{singlecopy.Views, singlecopy.Atomics},
			New: func(env singlecopy.Env) (singlecopy.Mechanism, error) {
				attach, err := singlecopy.Lookup(env.Params, "attach")
				if err != nil {
					return nil, err
				}
				m, err := attach.New(env)
				return broken{m, fault, env.Params}, err
			},
		})
	}
}

func TestEachCaseCatchesItsFault(t *testing.T) {
	require.False(t, becomePuppet())
	var all []suite.Fault
	for fault, name := range faults {
		all = append(all, suite.Fault{Component: fault, Case: name})
	}
	suite.Catch(t, all, func(name string) []suite.Case { return subject{Name: name}.cases(puppet.TestArgs(t.Name())) }, slices.Collect(maps.Values(faults))...)
}
