package transporttest

import (
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/testsuite/internal/puppet"
)

// A remote is the case's handle on its puppet.
type remote struct {
	*puppet.Process[order, reply]
	f    *fixture
	addr []byte
}

func (f *fixture) start() *remote {
	return &remote{f: f, Process: puppet.Start[order, reply](f.T, puppetVariable, f.subject, f.puppetArgs)}
}

// spawn starts a puppet and has it open its transport.
func (f *fixture) spawn() *remote {
	r := f.start()
	r.addr = r.do(order{Verb: doOpen, Secret: string(f.env.Secret)}).Addr
	return r
}

// remotePair returns a connection that we dialled, and the puppet at its other end.
func (f *fixture) remotePair() (*end, *remote) {
	t, r := f.openWith(f.env), f.spawn()
	if !t.Reaches(r.addr) {
		f.Fatalf("Reaches refuses another process on this host, at %q", r.addr)
	}
	r.Begin(order{Verb: doAccept})
	return f.joined(r)(t.Dial(f.patient(), r.addr)), r
}

// joined completes a connection that the puppet has begun to dial or accept.
func (f *fixture) joined(r *remote) func(transport.Conn, error) *end {
	return func(c transport.Conn, err error) *end {
		f.must(err)
		f.closeLater("connection", c.Close)
		r.finish()
		return f.newEnd(c)
	}
}

func (r *remote) finish() reply {
	got := r.Answer()
	if got.Err != "" {
		r.f.Fatalf("in the second process: %s", got.Err)
	}
	return got
}

func (r *remote) do(o order) reply {
	r.Begin(o)
	return r.finish()
}
