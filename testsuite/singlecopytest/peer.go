package singlecopytest

import (
	"errors"
	"fmt"
	"net"
	"runtime/debug"
	"sync/atomic"
	"unsafe"

	_ "github.com/gomca/gomca/components/cache/vb"    // the index of the mappings
	_ "github.com/gomca/gomca/components/pool/shared" // the pool behind Env.Memory
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/singlecopy"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/testsuite/internal/puppet"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// An end is one open mechanism, in either process.
type end struct {
	component singlecopy.Component
	memory    *pool.Pool
	set       *singlecopy.Set
}

func (s subject) openEnd(launcher int) (e end, err error) {
	set, err := suite.LoadParams(nil, s.Params)
	if err != nil {
		return e, err
	}
	if e.component, err = singlecopy.Lookup(set, s.Name); err != nil {
		return e, err
	}
	if e.memory, err = pool.Open(set, pool.WithComponent("shared")); err != nil {
		return e, err
	}
	if e.set, err = singlecopy.OpenOnly(transport.Env{Params: set, Memory: e.memory, Launcher: launcher}, e.component); err != nil {
		return e, errors.Join(err, e.memory.Close())
	}
	return e, nil
}

func (e end) close() error { return errors.Join(e.set.Close(), e.memory.Close()) }

// A link is a connection with its doorbell, which owns the socket.
type link struct {
	*singlecopy.Conn
	bell *shm.Doorbell
}

func (e end) connect(sock *net.UnixConn, greeting []byte) (l link, err error) {
	// Nobody sleeps on this bell, so its words need not be shared.
	if l.bell, err = shm.NewDoorbell(sock, make([]byte, shm.BellSize), make([]byte, shm.BellSize)); err != nil {
		return l, errors.Join(err, sock.Close())
	}
	if l.Conn, err = e.set.Connect(sock, l.bell, greeting); err != nil {
		return l, errors.Join(err, l.bell.Close())
	}
	return l, nil
}

func (l link) close() error { return errors.Join(l.Close(), l.bell.Close()) }

const puppetVariable = "GOMCATEST_SINGLECOPY_PUPPET"

type verb string

const (
	doConnect verb = "connect" // to Socket, with Greeting, in place of any earlier connection
	doExport  verb = "export"  // Size bytes painted with Seed, in place of any earlier ones
	doPaint   verb = "paint"
	doExpect  verb = "expect" // that Span is painted with Seed, and the margins are untouched
	doAdd     verb = "add"    // 1 to the word at Span's start, Size times
)

type order struct {
	Verb       verb
	Socket     string
	Greeting   []byte
	Launcher   int
	Size, Seed int
	Span       [2]int
	Heap       bool // export an ordinary slice, not the pool's memory
	Access     pool.Access
}

type reply struct {
	Err      string
	Greeting []byte
	Region   transport.Region
	Word     int64
}

// Exported memory has a painted margin on each side, and starts at an odd address.
const (
	margin     = 4099
	marginSeed = 99
	// wordOffset is where an exported buffer has an aligned word.
	wordOffset = 8 - margin%8
)

// An owner is the state of the second process.
type owner struct {
	subject
	end    end
	link   link
	memory []byte // with its margins
	pooled bool
	region transport.Region
}

func becomePuppet() bool {
	return puppet.Serve(puppetVariable, func(s subject) (func(order) reply, error) {
		w := &owner{subject: s}
		return func(o order) (r reply) {
			if err := suite.Guarded(func() error { return w.obey(o, &r) }); err != nil {
				r.Err = err.Error()
			}
			return r
		}, nil
	})
}

func (w *owner) exported() []byte { return w.memory[margin : len(w.memory)-margin] }

func (w *owner) obey(o order, r *reply) (err error) {
	switch o.Verb {
	case doConnect:
		if err = w.connect(o); err == nil {
			r.Greeting = w.end.set.Greeting()
		}
	case doExport:
		err = w.export(o)
		r.Region = w.region
	case doPaint:
		suite.Paint(w.exported(), o.Seed)
	case doExpect:
		err = errors.Join(suite.Painted(w.exported()[o.Span[0]:o.Span[1]], o.Seed),
			suite.Painted(w.memory[:margin], marginSeed), suite.Painted(w.memory[len(w.memory)-margin:], marginSeed))
	case doAdd:
		word := (*atomic.Int64)(unsafe.Pointer(&w.exported()[o.Span[0]]))
		for range o.Size {
			word.Add(1)
		}
		r.Word = word.Load()
	default:
		err = fmt.Errorf("unknown order %q", o.Verb)
	}
	return err
}

func (w *owner) connect(o order) (err error) {
	if w.link.Conn == nil {
		w.end, err = w.openEnd(o.Launcher)
	} else {
		w.unexport()
		err = w.link.close()
	}
	if err != nil {
		return err
	}
	sock, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: o.Socket})
	if err == nil {
		w.link, err = w.end.connect(sock, o.Greeting)
	}
	return err
}

func (w *owner) unexport() {
	if w.region.Size != 0 {
		w.link.Unexport(w.region)
		w.region = transport.Region{}
	}
}

// export gives the earlier memory's pages back to the system first, so that its address returns
// with new ones.
func (w *owner) export(o order) (err error) {
	w.unexport()
	if w.pooled {
		err = w.end.memory.Free(w.memory)
	} else if w.memory != nil {
		w.memory = nil
		debug.FreeOSMemory()
	}
	w.pooled = !o.Heap
	if o.Heap {
		w.memory = make([]byte, o.Size+2*margin)
	} else if err == nil {
		w.memory, _, err = w.end.memory.Alloc(o.Size+2*margin, 0, pool.ReadWrite, 0)
	}
	if err != nil {
		return err
	}
	suite.Paint(w.memory[:margin], marginSeed)
	suite.Paint(w.memory[len(w.memory)-margin:], marginSeed)
	if w.region, err = w.link.Export(suite.Paint(w.exported(), o.Seed), o.Access); err != nil {
		return fmt.Errorf("Export: %w", err)
	}
	return nil
}
