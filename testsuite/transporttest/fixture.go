package transporttest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/pool/shared" // the pool behind Env.Memory
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/registry"
	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// A job is what a process needs to open transports that admit each other.
type job struct {
	subject
	component transport.Component
	env       transport.Env
	ctx       context.Context // ends with the case
}

func newJob(s subject, secret string) (job, error) {
	set, err := s.load()
	if err != nil {
		return job{}, err
	}
	component, err := transport.Lookup(set, s.Name)
	s.Params = conformance.Settings(set) // by now a plugin has declared its parameters
	return job{s, component, transport.Env{Params: set, Secret: []byte(secret), Host: "transporttest"}, context.Background()}, err
}

func (j *job) can(a registry.Ability) bool { return j.component.Can(a) }

// openMemory supplies Env.Memory, if the transport has a use for it.
func (j *job) openMemory() (err error) {
	if j.can(transport.PutGet) || j.can(transport.Attach) {
		j.env.Memory, err = pool.Open(j.env.Params, pool.WithComponent("shared"))
	}
	return err
}

// connect returns the two ends of a new connection.
func (j *job) connect(from, to transport.Transport) (dialled, accepted *end, err error) {
	ctx, cancel := context.WithTimeout(j.ctx, j.Patience)
	defer cancel() // which must not harm the connection
	var far transport.Conn
	done := make(chan error, 1)
	go func() {
		var err error
		far, err = to.Accept(ctx)
		done <- err
	}()
	near, err := from.Dial(ctx, to.Addr())
	if err != nil {
		cancel()
		if <-done == nil {
			_ = far.Close()
		}
		return nil, nil, fmt.Errorf("dial: %w", err)
	}
	if err := <-done; err != nil {
		return nil, nil, errors.Join(fmt.Errorf("accept: %w", err), near.Close())
	}
	return j.newEnd(near), j.newEnd(far), nil
}

// A fixture is one case's job. Its methods end the case if the transport fails,
// and whatever they open is closed after it.
type fixture struct {
	suite.T
	job
	puppetArgs  []string
	exportTwice bool
}

func newFixture(t suite.T, s subject, puppetArgs []string) *fixture {
	s.Patience = t.Patience()
	j, err := newJob(s, rand.Text())
	suite.Must(t, "look the transport up", err)
	suite.Must(t, "open a pool", j.openMemory())
	j.ctx = t.Context()
	f := &fixture{T: t, job: j, puppetArgs: puppetArgs}
	if j.env.Memory != nil {
		f.closeLater("pool", j.env.Memory.Close)
	}
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatalf("%v", err)
	}
}

func (f *fixture) closeLater(what string, closeIt func() error) {
	f.Cleanup(func() {
		if err := closeIt(); err != nil {
			f.Errorf("Close of a %s: %v", what, err)
		}
	})
}

// patient returns a context for something that must happen.
func (f *fixture) patient() context.Context {
	ctx, cancel := context.WithTimeout(f.Context(), f.Patience())
	f.Cleanup(cancel)
	return ctx
}

func (f *fixture) openWith(env transport.Env) transport.Transport {
	t, err := f.component.New(env)
	require.NoError(f, err, "the constructor")
	f.closeLater("transport", t.Close)
	return t
}

// transports returns two that reach each other, or one twice if it reaches only itself.
func (f *fixture) transports() (a, b transport.Transport) {
	a = f.openWith(f.env)
	if !f.can(transport.Processes) {
		return a, a
	}
	return a, f.openWith(f.env)
}

func (f *fixture) link(from, to transport.Transport) (dialled, accepted *end) {
	dialled, accepted, err := f.connect(from, to)
	f.must(err)
	f.closeLater("connection", dialled.Close)
	f.closeLater("connection", accepted.Close)
	return dialled, accepted
}

func (f *fixture) pair() (dialled, accepted *end) { return f.link(f.transports()) }

// together runs the steps concurrently. The first to fail ends the case, which stops the others.
func (f *fixture) together(steps ...func() error) {
	f.Helper()
	results := make(chan error, len(steps))
	for _, step := range steps {
		go func() { results <- suite.Guarded(step) }()
	}
	for range steps {
		if err := <-results; err != nil {
			f.Errorf("%v", err)
		}
	}
	f.must(f.ctx.Err())
}

// transfer sends a run of frames and checks that it arrives.
func (f *fixture) transfer(from, to *end, r run) {
	f.Helper()
	f.together(func() error { return from.send(r) }, func() error { return to.receive(r) })
}
