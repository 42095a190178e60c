package singlecopytest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"runtime"
	"sync/atomic"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/singlecopy"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

var behaviours = []behaviour{
	{name: "ExportDescribesTheMemory", check: exportDescribes},
	{name: "GetReadsThePeersMemory", check: getReads},
	{name: "PutWritesExactlyItsRange", check: putWrites},
	{name: "LongCopiesAreWhole", check: longCopies},
	{name: "AReusedAddressShowsItsNewBytes", check: reusedAddress},
	{name: "LimitsNeverRefuseACopy", check: smallLimits},
	{name: "CorruptRegionsDoNoHarm", check: corruptRegions},
	{name: "CorruptAddressesDoNoHarm", check: corruptAddresses},
	{name: "ADeadOwnerIsGoneOrUnchanged", check: deadOwner},
	{name: "PeersAndMechanismsAreIndependent", check: independent},
	{name: "CloseReleasesEverything", check: closeReleases},
	{name: "ViewsShareTheOwnersBytes", check: viewsShare, needs: singlecopy.Views},
	{name: "ReadOnlyViewsCannotWrite", check: viewsReadOnly, needs: singlecopy.Views},
	{name: "ViewsOutliveOwnerAndPeer", check: viewsOutlive, needs: singlecopy.Views},
	{name: "WordsAreTheOwnersOwn", check: wordsShared, needs: singlecopy.Atomics},
}

// spans are ranges of a region, as from and to.
var spans = [][2]int{{0, regionSize}, {0, 1}, {regionSize - 1, regionSize}, {4095, 4098}, {7, 200_000}}

func exportDescribes(f *fixture) {
	f.eachKind(pool.Read, func(p *pair) {
		if r := p.region; r.Size != regionSize || r.Mechanism < transport.Mapped || r.Mechanism > transport.Device {
			f.Fatalf("Export of %d bytes gave Size %d and Mechanism %d", regionSize, r.Size, r.Mechanism)
		}
	})
}

func getReads(f *fixture) {
	f.eachKind(pool.Read, func(p *pair) {
		for i, span := range spans {
			seed, n := firstSeed+i, span[1]-span[0]
			p.do(order{Verb: doPaint, Seed: seed})
			got, want := make([]byte, n+2), make([]byte, n+2)
			f.must(fmt.Sprintf("Get of %v", span), p.Get(p.region, span[0], got[1:1+n]))
			copy(want[1:], suite.Paint(make([]byte, span[1]), seed)[span[0]:])
			if !bytes.Equal(want, got) {
				f.Fatalf("Get of %v gave wrong bytes, or wrote beyond its buffer", span)
			}
		}
	})
}

func putWrites(f *fixture) {
	f.eachKind(pool.ReadWrite, func(p *pair) {
		p.read("before any Put", firstSeed) // a read-only mapping must not serve the Puts
		for _, span := range spans {
			what := fmt.Sprintf("Put of %v", span)
			f.must(what, p.Put(p.region, span[0], suite.Paint(make([]byte, span[1]-span[0]), 7)))
			p.expect(span[0], span[1], 7)
			// With the old bytes put back, any other change is a stray write.
			f.must(what, p.Put(p.region, span[0], suite.Paint(make([]byte, span[1]), firstSeed)[span[0]:]))
			p.expect(0, regionSize, firstSeed)
		}
	})
}

func longCopies(f *fixture) {
	const size = 9<<20 + 1
	f.eachKind(pool.ReadWrite, func(p *pair) {
		p.export(size, 2, pool.ReadWrite)
		p.read("of 9 MiB", 2)
		f.must("Put of 9 MiB", p.Put(p.region, 0, suite.Paint(make([]byte, size), 3)))
		p.expect(0, size, 3)
	})
}

func reusedAddress(f *fixture) {
	f.eachKind(pool.Read, func(p *pair) {
		for seed := firstSeed; seed < firstSeed+8; seed++ {
			p.read("after the owner has freed a buffer and made another", seed)
			p.export(regionSize, seed+1, pool.Read)
		}
	})
}

func smallLimits(f *fixture) {
	given := f.Params
	for name, value := range map[string]string{"singlecopy_size_limit": "1", "singlecopy_leave_pinned": "false"} {
		f.Params = map[string]string{}
		maps.Copy(f.Params, given)
		f.Params[name] = value
		f.eachKind(pool.Read, func(p *pair) {
			p.read("with "+name+"="+value, firstSeed)
			p.read("with "+name+"="+value, firstSeed)
		})
	}
}

// corruptRegions only reads, since a damaged Ref may name other memory of the owner. For the same
// reason a call may succeed. A fault or a panic fails the case.
func corruptRegions(f *fixture) {
	f.eachKind(pool.ReadWrite, func(p *pair) {
		buf := make([]byte, 64)
		try := func(r transport.Region) {
			f.must(fmt.Sprintf("the corrupt region %+v", r), suite.Guarded(func() error {
				_ = p.Get(r, r.Size-len(buf), buf)
				if mem, detach, err := p.Attach(r, false); err == nil {
					defer detach()
					copy(buf, mem[max(0, len(mem)-len(buf)):])
				}
				return nil
			}))
		}
		for _, value := range []uint64{0, 1, 63, 64, 255, 1 << 31, 1 << 40, math.MaxInt64, 1 << 63, math.MaxUint64} {
			r := p.region
			r.Size = int(value)
			try(r)
			for i := range r.Ref {
				r = p.region
				r.Ref[i] = value
				try(r)
			}
		}
		p.read("after corrupt regions", firstSeed)
	})
}

func corruptAddresses(f *fixture) {
	p, e := f.spawn(), f.open()
	for _, addr := range [][]byte{nil, {1}, bytes.Repeat([]byte{0xff}, 8), make([]byte, singlecopy.MaxAddr)} {
		p.connect(e, func([]byte) []byte {
			greeting, _ := json.Marshal(map[string][]byte{f.component.Name: addr})
			return greeting
		})
		p.export(regionSize, firstSeed, pool.Read)
		if got := make([]byte, regionSize); p.Get(p.region, 0, got) == nil {
			f.must(fmt.Sprintf("Get from the address %x", addr), suite.Painted(got, firstSeed))
		}
	}
}

// deadOwner goes on copying while the owner is killed, and for a while after.
func deadOwner(f *fixture) {
	f.eachKind(pool.ReadWrite, func(p *pair) {
		p.read("before the owner's death", firstSeed)
		var dead atomic.Bool
		go func() {
			p.owner.Kill()
			dead.Store(true)
		}()
		buf := make([]byte, regionSize)
		for after := 0; after < 3; runtime.Gosched() {
			if dead.Load() {
				after++
			}
			clear(buf)
			err := p.Get(p.region, 0, buf)
			if err == nil {
				f.must("Get from a dying owner", suite.Painted(buf, firstSeed))
				err = p.Put(p.region, 0, buf)
			}
			if err != nil && !errors.Is(err, transport.ErrGone) {
				f.Fatalf("a copy with a dying owner gave %v, not ErrGone", err)
			}
		}
	})
}

func independent(f *fixture) {
	staying := f.open()
	leaving, err := f.openEnd(os.Getpid())
	f.must("open a second mechanism", err)
	pairs := []*pair{f.spawn().connect(staying, nil), f.spawn().connect(staying, nil), f.spawn().connect(leaving, nil)}
	for i, p := range pairs {
		p.export(regionSize, i, pool.Read)
	}
	for i, p := range pairs {
		p.read("from one of three peers", i)
	}
	pairs[2].disconnect()
	f.must("Close of the second mechanism", leaving.close())
	pairs[1].disconnect()
	pairs[0].read("after another peer and another mechanism have closed", 0)
}

func closeReleases(f *fixture) {
	p := f.spawn()
	suite.NoLeak(f, "open, Connect, Get and Close", 30, 1<<10, func() {
		e, err := f.openEnd(os.Getpid())
		f.must("open the mechanism", err)
		p.connect(e, nil).export(regionSize, firstSeed, pool.Read)
		p.read("on a new connection", firstSeed)
		p.disconnect()
		f.must("Close of the mechanism", e.close())
	})
}

// view attaches the pool's memory.
func (f *fixture) view(access pool.Access) (*pair, []byte) {
	p := f.spawn().connect(f.open(), nil)
	p.export(regionSize, firstSeed, access)
	mem, detach, err := p.Attach(p.region, access == pool.ReadWrite)
	f.must("Attach", err)
	f.Cleanup(detach)
	if len(mem) != regionSize {
		f.Fatalf("Attach of %d bytes gave %d", regionSize, len(mem))
	}
	return p, mem
}

func viewsShare(f *fixture) {
	p, mem := f.view(pool.ReadWrite)
	_, detach, err := p.Attach(p.region, true)
	f.must("a second Attach", err)
	detach() // must leave the first in place
	p.do(order{Verb: doPaint, Seed: 2})
	f.must("the owner's stores, seen in a view", suite.Painted(mem, 2))
	suite.Paint(mem, 3)
	p.expect(0, regionSize, 3)
}

func viewsReadOnly(f *fixture) {
	_, mem := f.view(pool.Read)
	if suite.Guarded(func() error { mem[0]++; return nil }) == nil {
		f.Fatalf("a store through a read-only view did not fault")
	}
}

func viewsOutlive(f *fixture) {
	p, mem := f.view(pool.ReadWrite)
	p.owner.Kill()
	p.disconnect()
	runtime.GC()
	f.must("a view after its owner's death and Close", suite.Guarded(func() error { return suite.Painted(mem, firstSeed) }))
}

func wordsShared(f *fixture) {
	const times = 20_000
	f.eachKind(pool.ReadWrite, func(p *pair) {
		if err := p.UseWord(p.region, wordOffset+1, func(*atomic.Int64) {}); !errors.Is(err, transport.ErrIndirect) {
			f.Fatalf("UseWord at an unaligned address gave %v, not ErrIndirect", err)
		}
		add := order{Verb: doAdd, Span: [2]int{wordOffset}}
		before := p.do(add).Word
		add.Size = 100 * times
		p.owner.Begin(add)
		for range times {
			f.must("UseWord", p.UseWord(p.region, wordOffset, func(word *atomic.Int64) { word.Add(1) }))
		}
		p.owner.Answer()
		add.Size = 0
		if got := p.do(add).Word - before; got != 101*times {
			f.Fatalf("the two processes added 1 to a word %d times, and it grew by %d", 101*times, got)
		}
	})
}
