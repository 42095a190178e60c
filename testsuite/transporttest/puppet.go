package transporttest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/testsuite/internal/puppet"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

const puppetVariable = "GOMCATEST_TRANSPORT_PUPPET"

type verb string

const (
	doOpen    verb = "open" // the transport, with Secret
	doDial    verb = "dial" // Addr
	doAccept  verb = "accept"
	doSend    verb = "send"  // Run
	doLeave   verb = "leave" // a few frames, flushed
	doReceive verb = "receive"
	doFill    verb = "fill" // extend Run until ErrFull
	doEcho    verb = "echo" // Run.Count frames
	doPark    verb = "park" // arm for Readable
	doWoken   verb = "woken"
	doClose   verb = "close"  // the connection
	doExit    verb = "exit"   // without closing anything, and without a reply
	doDepart  verb = "depart" // flush, and exit if that works
	doCase    verb = "case"   // run Case here
	doExport  verb = "export"
	doPaint   verb = "paint"  // the exported memory, with Seed
	doExpect  verb = "expect" // that its Span is painted with Seed
	doCount   verb = "count"  // add to the latches Run.Count times
)

type order struct {
	Verb   verb
	Case   string
	Secret string
	Addr   []byte
	Run    run
	Seed   int
	Span   [2]int
	Heap   bool // export an ordinary slice, not the pool's memory
	Twice  bool // export it again, and undo that
	Access pool.Access
}

type reply struct {
	Err      string
	Indirect bool // Err matched ErrIndirect
	Addr     []byte
	Run      run
	Region   transport.Region
}

// Exported memory has a margin on each side, painted with marginSeed, and is
// aligned to nothing.
const (
	margin     = 4099
	marginSeed = 99
	regionSize = 300_001
)

// becomePuppet is [puppet.Serve] for a transport.
func becomePuppet() bool {
	return puppet.Serve(puppetVariable, func(s subject) (func(order) reply, error) {
		j, err := newJob(s, "")
		p := &peer{job: j}
		return func(o order) (r reply) {
			if err := p.obey(o, &r); err != nil {
				r.Err, r.Indirect = err.Error(), errors.Is(err, transport.ErrIndirect)
				if p.end != nil && !r.Indirect { // the case may be waiting for the connection, not for this reply
					fmt.Fprintln(os.Stderr, err)
					_ = p.end.Close()
				}
			}
			return r
		}, err
	})
}

// A peer is the state of the second process.
type peer struct {
	job
	transport transport.Transport
	end       *end
	alarm     alarm
	memory    []byte // exported, with its margins
}

func (p *peer) obey(o order, r *reply) (err error) {
	switch o.Verb {
	case doOpen:
		p.env.Secret = []byte(o.Secret)
		if err = p.openMemory(); err != nil {
			return err
		}
		if p.transport, err = p.component.New(p.env); err == nil {
			r.Addr = p.transport.Addr()
		}
	case doDial:
		err = p.adopt(p.transport.Dial(context.Background(), o.Addr))
	case doAccept:
		err = p.adopt(p.transport.Accept(context.Background()))
	case doSend:
		err = p.end.send(o.Run)
	case doLeave:
		r.Run, err = p.end.leave()
	case doReceive:
		err = p.end.receive(o.Run)
	case doFill:
		r.Run = o.Run
		err = p.end.fill(&r.Run)
	case doEcho:
		p.end.strict = true
		err = echo(p.end, o.Run.Count)
	case doPark:
		p.alarm, err = p.end.park(transport.Readable, p.end.idle)
	case doWoken:
		err = p.alarm.await(p.ctx, p.Patience)
	case doClose:
		err = p.end.Close()
	case doExit:
		os.Exit(0)
	case doDepart:
		if err = p.end.flush(); err == nil {
			os.Exit(0)
		}
	case doCase:
		err = p.runAlone(o.Case)
	case doExport:
		r.Region, err = p.export(o)
	case doPaint:
		suite.Paint(p.exported(), o.Seed)
	case doExpect:
		err = errors.Join(suite.Painted(p.exported()[o.Span[0]:o.Span[1]], o.Seed),
			suite.Painted(p.memory[:margin], marginSeed), suite.Painted(p.memory[margin+regionSize:], marginSeed))
	case doCount:
		ours, theirs := as[transport.Latcher](p.end.Conn).Latches()
		countUp(ours, 1, o.Run.Count)
		countUp(theirs, 2, o.Run.Count)
	default:
		err = fmt.Errorf("unknown order %q", o.Verb)
	}
	return err
}

func (p *peer) adopt(c transport.Conn, err error) error {
	p.end = p.newEnd(c)
	return err
}

func (p *peer) exported() []byte { return p.memory[margin : margin+regionSize] }

func (p *peer) export(o order) (_ transport.Region, err error) {
	const size = regionSize + 2*margin
	if o.Heap {
		p.memory = make([]byte, size)
	} else if p.memory, _, err = p.env.Memory.Alloc(size, 0, pool.ReadWrite, 0); err != nil {
		return transport.Region{}, err
	}
	suite.Paint(p.memory[:margin], marginSeed)
	suite.Paint(p.memory[margin+regionSize:], marginSeed)
	direct := as[transport.Direct](p.end.Conn)
	region, err := direct.Export(suite.Paint(p.exported(), o.Seed), o.Access)
	if err == nil && o.Twice {
		var second transport.Region
		if second, err = direct.Export(p.exported(), o.Access); err == nil {
			direct.Unexport(second)
		}
	}
	return region, err
}

func (p *peer) runAlone(name string) error {
	b := resources[slices.IndexFunc(resources, func(b behaviour) bool { return b.name == name })]
	result := suite.RunCase(p.ctx, suite.Case{Run: func(t suite.T) { b.check(newFixture(t, p.subject, nil)) }}, p.Patience)
	if result.Failed {
		return errors.New(strings.Join(result.Messages, "\n"))
	}
	return nil
}
