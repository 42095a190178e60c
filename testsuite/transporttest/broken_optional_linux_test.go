package transporttest

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

type region = transport.Region

// An access is a connection whose direct methods can be replaced one by one.
type access struct {
	link
	export   func([]byte, pool.Access) (region, error)
	unexport func(region)
	get, put func(region, int, []byte) error
	attach   func(region, bool) ([]byte, func(), error)
	useWord  func(region, int, func(*atomic.Int64)) error
	latches  func() (_, _ []atomic.Uint64)
}

func (a *access) Export(buf []byte, to pool.Access) (region, error) { return a.export(buf, to) }
func (a *access) Unexport(r region)                                 { a.unexport(r) }
func (a *access) Get(r region, at int, dst []byte) error            { return a.get(r, at, dst) }
func (a *access) Put(r region, at int, src []byte) error            { return a.put(r, at, src) }
func (a *access) Attach(r region, writable bool) ([]byte, func(), error) {
	return a.attach(r, writable)
}
func (a *access) UseWord(r region, at int, use func(*atomic.Int64)) error {
	return a.useWord(r, at, use)
}
func (a *access) Latches() (_, _ []atomic.Uint64) { return a.latches() }

func inAccess(spoil func(a *access, in access)) func(*transport.Component) {
	return wrapping(func(_ transport.Env, in link) link {
		d := as[transport.Direct](in)
		a := &access{in, d.Export, d.Unexport, d.Get, d.Put, as[transport.Attacher](in).Attach, as[transport.Atomics](in).UseWord, as[transport.Latcher](in).Latches}
		spoil(a, *a)
		return a
	})
}

var directFaults = []fault{
	{"shifted", "vader", "GetReadsThePeersMemory", "wrong bytes", inAccess(func(a *access, in access) {
		a.get = func(r region, _ int, dst []byte) error { return in.get(r, 0, dst) }
	})},
	{"sloppy", "vader", "PutWritesExactlyItsRange", "wrong bytes", inAccess(func(a *access, in access) {
		a.put = func(r region, at int, src []byte) error { return in.put(r, at, src[:max(0, len(src)-1)]) }
	})},
	{"uncounted", "vader", "UnexportUndoesOneExport", "one Unexport", inAccess(func(a *access, in access) {
		var last []byte
		a.export = func(buf []byte, to pool.Access) (region, error) { last = buf; return in.export(buf, to) }
		a.unexport = func(region) { clear(last) }
	})},
	{"private_word", "vader", "UseWordReachesTheOwnersWord", "the word at", inAccess(func(a *access, _ access) {
		a.useWord = func(_ region, _ int, use func(*atomic.Int64)) error { use(new(atomic.Int64)); return nil }
	})},
	{"unbounded", "vader", "AccessOutsideARegionIsRefused", "Put of", inAccess(func(a *access, in access) {
		a.put = func(r region, at int, src []byte) error { _ = in.put(r, at, src); return nil }
	})},
	{"indexes_ref", "vader", "CorruptRegionsDoNoHarm", "panic", inAccess(func(a *access, in access) {
		a.get = func(r region, at int, dst []byte) error {
			_ = make([]bool, transport.Device+1)[r.Mechanism]
			return in.get(r, at, dst)
		}
	})},
	{"reads_zeros", "vader", "GetFromADeadOwnerIsTrueOrFails", "wrong bytes", inAccess(func(a *access, in access) {
		a.get = func(r region, at int, dst []byte) error {
			if (&end{Conn: in}).idle() != nil {
				return nil
			}
			return in.get(r, at, dst)
		}
	})},
	{"copies", "vader", "AttachSharesTheOwnersBytes", "the owner's stores", inAccess(func(a *access, in access) {
		a.attach = func(r region, writable bool) ([]byte, func(), error) {
			mem, detach, err := in.attach(r, writable)
			return slices.Clone(mem), detach, err
		}
	})},
	{"indirect", "vader", "AttachSharesTheOwnersBytes", "must be reachable", inEnv(func(e *transport.Env) { e.Memory = nil })},
	{"writable", "vader", "ReadOnlyAttachCannotWrite", "must fault", inAccess(func(a *access, in access) {
		a.export = func(buf []byte, _ pool.Access) (region, error) { return in.export(buf, pool.ReadWrite) }
		a.attach = func(r region, _ bool) ([]byte, func(), error) { return in.attach(r, true) }
	})},
	{"detaches", "vader", "AttachOutlivesOwnerAndConnection", "panic", inAccess(func(a *access, in access) {
		a.attach = func(r region, writable bool) ([]byte, func(), error) {
			mem, detach, err := in.attach(r, writable)
			if err == nil {
				detach()
			}
			return mem, func() {}, err
		}
	})},
	{"own_latches", "vader", "LatchesAreSharedAndAtomic", "after both counted", inAccess(func(a *access, _ access) {
		a.latches = func() (_, _ []atomic.Uint64) { return make([]atomic.Uint64, 4), make([]atomic.Uint64, 4) }
	})},
	{"keeps_exports", "vader", "ExportsLeakNothing", "KiB of heap", inAccess(func(a *access, _ access) {
		var table []region
		a.unexport = func(r region) { table = append(table, r) }
	})},
}

type (
	stingy      struct{ link } // extracts a byte too few
	spendthrift struct{ link } // has no reserve
	spiller     struct{ link } // drops the part of a frame that Fill has no room for
	repeater    struct{ link } // reports a counter twice
	greedy      struct{ link } // consumes a frame when it counts
	meddler     struct{ link } // sends a frame of its own as the sender
	sweeping    struct{ link } // disarms both events, whichever it is told
	retired     struct {       // is never armed again after a Disarm
		link
		disarmed bool
	}
	impatient struct { // waits in Close for its turn as the sender
		link
		asSender func(func())
	}
	amnesiac struct { // forgets its caches
		transport.Transport
		closed bool
	}
)

func (stingy) Extract(dst, payload []byte) int {
	copy(dst, payload[:max(0, len(payload)-1)])
	return min(len(dst), len(payload))
}

func (c spendthrift) SendReserved(h header, p []byte) error { return c.Send(h, p) }

func (c spiller) Fill(_ header, dst []byte) (n int, idle bool) {
	_, p, ok, _ := c.Poll()
	if ok {
		defer c.Release()
	}
	return copy(dst, p), !ok
}

func (c sweeping) Disarm(events) {
	as[transport.Disarmer](c.link).Disarm(transport.Readable | transport.Writable)
}

func (c *retired) Disarm(events) { c.disarmed = true }

func (c *retired) Arm(e events, wake func()) bool { return !c.disarmed && c.link.Arm(e, wake) }

func (repeater) Count(add func(string, uint64)) {
	add("frames", 1)
	add("frames", 2)
}

func (c greedy) Count(func(string, uint64)) { _ = (&end{Conn: c}).idle() }

func (c meddler) ShareSender(asSender func(func()), _ bool) {
	asSender(func() { _ = c.Send(header{A: 1 << 40}, nil) })
}

func (c *impatient) ShareSender(asSender func(func()), _ bool) { c.asSender = asSender }

func (c *impatient) Close() error {
	if asSender := c.asSender; asSender != nil {
		c.asSender = nil
		var trimming sync.WaitGroup
		trimming.Go(func() { asSender(func() {}) })
		trimming.Wait()
	}
	return c.link.Close()
}

func (t *amnesiac) Caches() []cache.Stats {
	if t.closed {
		return nil
	}
	return make([]cache.Stats, 1)
}

func (t *amnesiac) Close() error {
	t.closed = true
	return t.Transport.Close()
}

var optionalFaults = []fault{
	{"stingy", "self", "ExtractCopiesWhatFits", "Extract of", wrapping(func(_ transport.Env, c link) link { return stingy{c} })},
	{"spendthrift", "self", "ReservedFrameFollowsAFullConnection", "with Send refusing", wrapping(func(_ transport.Env, c link) link { return spendthrift{c} })},
	{"disarms_both", "vader", "DisarmLeavesTheOtherEventArmed", "after a Disarm of Readable", wrapping(func(_ transport.Env, c link) link { return sweeping{c} })},
	{"stays_disarmed", "self", "ArmWorksAgainAfterDisarm", "follows a Disarm", wrapping(func(_ transport.Env, c link) link { return &retired{link: c} })},
	{"spills", "self", "FillStopsWithinAFrameAndAtAnotherHeader", "that Fill cut", wrapping(func(_ transport.Env, c link) link { return spiller{c} })},
	{"repeats", "self", "CountersHaveDistinctSteadyNames", "twice", wrapping(func(_ transport.Env, c link) link { return repeater{c} })},
	{"greedy", "self", "CountingLeavesFramesAlone", "nothing arrived", wrapping(func(_ transport.Env, c link) link { return greedy{c} })},
	{"impatient", "self", "NoCallWaitsForAsSender", "deadlock", wrapping(func(_ transport.Env, c link) link { return &impatient{link: c} })},
	{"impatient_guest", "vader", "NoGuestsCallWaitsForAsSender", "deadlock", wrapping(func(_ transport.Env, c link) link { return &impatient{link: c} })},
	{"meddles", "self", "FramesSurviveWhatIsDoneAsSender", "frame", wrapping(func(_ transport.Env, c link) link { return meddler{c} })},
	{"amnesiac", "self", "CachesOutliveTheTransport", "after Close", func(c *transport.Component) {
		open := c.New
		c.New = func(env transport.Env) (transport.Transport, error) {
			t, err := open(env)
			return &amnesiac{Transport: t}, err
		}
	}},
}
