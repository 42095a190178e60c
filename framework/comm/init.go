package comm

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/gomca/gomca/framework/internal/boot"
	"github.com/gomca/gomca/framework/internal/collective"
	"github.com/gomca/gomca/framework/internal/engine"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

var poolName = params.String("comm_pool", "shared", "pool component behind Alloc")

func init() { params.Declare(poolName) }

// An Option configures [Init].
type Option func(*options)

type options struct{ set *params.Set }

// WithParams supplies the parameters. The default is [params.Load].
func WithParams(set *params.Set) Option { return func(o *options) { o.set = set } }

// Init joins the job that the parameters describe, and returns when every rank
// has arrived. The context covers only that. A process that was given no job is
// a job of one rank. Init may be called again after Close, by all ranks.
func Init(ctx context.Context, opts ...Option) (*Comm, error) {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	set, err := params.Resolve(o.set)
	if err != nil {
		return nil, fmt.Errorf("comm: %w", err)
	}
	s := startup{config: engine.Config{Params: set, Blame: blame, Culprit: culprit}}
	if err := s.run(ctx); err != nil {
		s.undo()
		if gone, ok := errors.AsType[*boot.GoneError](err); ok {
			return nil, blame(gone.Rank, fmt.Errorf("%w: %w", ErrPeerGone, err))
		}
		return nil, fmt.Errorf("comm: %w", nameLimit(err))
	}
	c := &Comm{stopDumping: func() {}}
	s.config.Blame, c.stopNoting = blameAndNote(s.config.Rank, s.config.Size)
	c.engine = engine.New(s.config)
	c.group = collective.New(c.engine)
	if c.Size() > 1 && dumpOnQuit.Get(set) {
		c.stopDumping = sync.OnceFunc(c.dumpAtQuit())
	}
	return c, nil
}

// nameLimit adds the resource limit behind err, unless its text has that already.
func nameLimit(err error) error {
	switch {
	case strings.Contains(err.Error(), "RLIMIT_"):
	case errors.Is(err, syscall.EMFILE):
		return fmt.Errorf("%w (raise RLIMIT_NOFILE, ulimit -n)", err)
	case errors.Is(err, syscall.EFBIG):
		return fmt.Errorf("%w (raise RLIMIT_FSIZE, ulimit -f)", err)
	}
	return err
}

// A startup builds an engine's configuration.
type startup struct{ config engine.Config }

func (s *startup) run(ctx context.Context) error {
	c := &s.config
	// What can be checked alone is checked before waiting for the others.
	components, err := transport.Select(c.Params)
	if err != nil {
		return err
	}
	if c.Memory, err = pool.Open(c.Params, pool.WithComponent(poolName.Get(c.Params))); err != nil {
		return err
	}
	job, err := boot.Join(ctx, c.Params)
	if err != nil {
		return err
	}
	defer job.Close()
	identity := sha256.Sum256(append([]byte("window keys"), job.Secret...))
	c.Rank, c.Size, c.Job = job.Rank, job.Size, binary.LittleEndian.Uint64(identity[:])
	if err := s.openTransports(components, job); err != nil {
		job.GiveUp(nameLimit(err))
		return err
	}
	var card card
	for _, route := range c.Routes {
		card = card.add(route.Name, route.Transport.Addr())
	}
	cards, err := job.Exchange(ctx, card)
	if err != nil {
		return err
	}
	return s.readCards(cards)
}

func (s *startup) openTransports(components []transport.Component, job *boot.Job) error {
	c := &s.config
	env := transport.Env{Params: c.Params, Secret: job.Secret, Host: job.Host, MultiHost: job.MultiHost, Memory: c.Memory}
	if job.SocketPrefix != "" {
		env.SocketPrefix = job.SocketPrefix + "." + strconv.Itoa(job.Rank)
	}
	for _, component := range components {
		t, err := component.New(env)
		switch {
		case errors.Is(err, registry.ErrUnavailable):
		case err != nil:
			return err
		case component.Name == "self":
			c.Self = t
		default:
			c.Routes = append(c.Routes, engine.Route{Name: component.Name, Transport: t, Addrs: make([][]byte, job.Size)})
			if n := len(t.Addr()); n > transport.MaxAddr {
				return fmt.Errorf("transport %s has an address of %d bytes, over the limit of %d", component.Name, n, transport.MaxAddr)
			}
		}
	}
	if c.Self == nil {
		return errors.New(`transport self is not linked in: import _ "github.com/gomca/gomca/components/all"`)
	}
	return nil
}

// readCards fills in the routes, and checks that one leads to every rank.
func (s *startup) readCards(cards [][]byte) error {
	c := &s.config
	for rank, raw := range cards {
		addrs, err := card(raw).parse()
		if err != nil {
			return fmt.Errorf("rank %d: %w", rank, err)
		}
		reached := rank == c.Rank
		ours := []string{"self"}
		for _, route := range c.Routes {
			addr, ok := addrs[route.Name]
			route.Addrs[rank] = addr
			reached = reached || ok && route.Transport.Reaches(addr)
			ours = append(ours, route.Name)
		}
		if !reached {
			theirs := []string{"self"}
			for name := range addrs {
				theirs = append(theirs, name)
			}
			slices.Sort(theirs[1:])
			return fmt.Errorf("no transport reaches rank %d: it has %q and rank %d has %q; widen the parameter transport (gomca info lists them)",
				rank, theirs, c.Rank, ours)
		}
	}
	return nil
}

func (s *startup) undo() {
	for _, route := range s.config.Routes {
		_ = route.Transport.Close()
	}
	if s.config.Self != nil {
		_ = s.config.Self.Close()
	}
	if s.config.Memory != nil {
		_ = s.config.Memory.Close()
	}
}
