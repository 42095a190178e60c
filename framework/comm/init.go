package comm

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/internal/boot"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/processors"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/rlimit"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

var poolName = pool.NameParam("comm_pool", "shared", "the pool component behind Alloc")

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
	s := startup{set: set}
	if err := s.run(ctx); err != nil {
		defer s.undo()
		if gone, ok := errors.AsType[*boot.GoneError](err); ok {
			s.launcher.noteLoss(gone.Rank)
			return nil, &PeerError{Rank: gone.Rank, Err: fmt.Errorf("%w: %w", ErrPeerGone, err)}
		}
		return nil, fmt.Errorf("comm: %w", rlimit.Explain(err))
	}
	return s.start(ctx)
}

// A startup gathers what a rank needs before it can connect.
type startup struct {
	set           *params.Set
	mesh          link.Config
	launcher      *launcher
	memory        *pool.Pool
	suppliers     []coll.Supplier
	hosts         []int
	sharesMemory  []bool          // by rank: whether the transport that will reach it does
	sharingRoutes map[string]bool // the same by transport
	quota         float64         // of processors
	crowding      progress.Crowding
	identity      uint64 // of the job, for its keys
	timeout       time.Duration
}

func (s *startup) run(ctx context.Context) error {
	// What can be checked alone is checked before waiting for the others.
	components, err := transport.Select(s.set)
	if err != nil {
		return err
	}
	if err := registry.CheckSelections(s.set); err != nil {
		return err
	}
	if s.suppliers, err = coll.Open(s.set); err != nil {
		return err
	}
	if s.memory, err = pool.Open(s.set, pool.WithComponent(poolName.Get(s.set))); err != nil {
		return err
	}
	if s.quota, err = processors.Quota(); err != nil {
		return err
	}
	job, err := s.join(ctx)
	if err != nil {
		return err
	}
	defer job.Close()
	identity := sha256.Sum256(append([]byte("window keys"), job.Secret...))
	s.mesh.Rank, s.hosts = job.Rank, job.Hosts
	s.identity, s.timeout = binary.LittleEndian.Uint64(identity[:]), job.Timeout
	if err := s.openTransports(components, job); err != nil {
		job.GiveUp(rlimit.Explain(err))
		return err
	}
	ours := addressList(nil).add(suppliersField, describeSuppliers(s.suppliers)).add(processorsField, processors.Describe(job.Kernel))
	for _, route := range s.mesh.Routes {
		ours = ours.add(route.Name, route.Transport.Addr())
	}
	lists, err := job.Exchange(ctx, ours)
	if err != nil {
		return err
	}
	return s.readAddresses(job, lists)
}

// join waits for the other ranks. None can have left Init by then, so an exit ends the wait.
func (s *startup) join(ctx context.Context) (*boot.Job, error) {
	place, err := boot.Locate(s.set)
	if err != nil {
		return nil, err
	}
	ctx, exited := context.WithCancelCause(ctx)
	defer exited(nil)
	s.launcher = connectLauncher(ctx, place, exited)
	job, err := place.Join(ctx)
	if _, gone := errors.AsType[*boot.GoneError](err); gone && s.launcher != nil {
		// That rank may only have heard of an exit before we did.
		connectLauncher(ctx, place, exited).close()
	}
	if gone, ok := errors.AsType[*boot.GoneError](context.Cause(ctx)); ok && err != nil {
		return nil, gone
	}
	return job, err
}

func (s *startup) openTransports(components []transport.Component, job *boot.Job) error {
	c := &s.mesh
	env := transport.Env{Params: s.set, Secret: job.Secret, Host: job.Host, MultiHost: job.MultiHost, Memory: s.memory, Launcher: job.Launcher}
	if job.SocketPrefix != "" {
		env.SocketPrefix = job.SocketPrefix + "." + strconv.Itoa(job.Rank)
	}
	s.sharingRoutes = map[string]bool{}
	for _, component := range components {
		s.sharingRoutes[component.Name] = slices.Contains(component.Abilities, transport.SharedMemory)
		t, err := component.New(env)
		switch {
		case errors.Is(err, registry.ErrUnavailable):
		case err != nil:
			return err
		case component.Name == "self":
			c.Self = t
		default:
			c.Routes = append(c.Routes, link.Route{Name: component.Name, Transport: t, Addrs: make([][]byte, job.Size)})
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

// readAddresses fills in the routes, and checks that one leads to every rank. It also
// keeps only the suppliers that every rank has, and finds out whether the job is crowded.
func (s *startup) readAddresses(job *boot.Job, lists [][]byte) error {
	c := &s.mesh
	descriptions := make([][]byte, len(lists))
	for rank, raw := range lists {
		addrs, err := addressList(raw).parse()
		if err != nil {
			return fmt.Errorf("rank %d: %w", rank, err)
		}
		s.suppliers = commonSuppliers(s.suppliers, rank, addrs[suppliersField])
		descriptions[rank] = addrs[processorsField]
		delete(addrs, suppliersField)
		delete(addrs, processorsField)
		reached := rank == c.Rank
		ours := []string{"self"}
		s.sharesMemory = append(s.sharesMemory, false)
		for _, route := range c.Routes {
			addr, ok := addrs[route.Name]
			route.Addrs[rank] = addr
			if !reached && ok && route.Transport.Reaches(addr) {
				reached, s.sharesMemory[rank] = true, s.sharingRoutes[route.Name]
			}
			ours = append(ours, route.Name)
		}
		if !reached {
			theirs := []string{"self"}
			for name := range addrs {
				theirs = append(theirs, name)
			}
			slices.Sort(theirs[1:])
			if slices.Contains(job.Isolated, rank) {
				return fmt.Errorf("no transport reaches rank %d, which is in another network namespace: it has %q and rank %d has %q; meet at a path in a folder that both share, or give both tcp and a network",
					rank, theirs, c.Rank, ours)
			}
			return fmt.Errorf("no transport reaches rank %d: it has %q and rank %d has %q; widen the parameter transport (gomca info lists them)",
				rank, theirs, c.Rank, ours)
		}
	}
	neighbours, sharers := processors.Compare(descriptions, c.Rank)
	s.crowding = progress.Crowding{Sharers: sharers, Quota: float64(neighbours) > s.quota}
	return nil
}

// processorsField is where an address list says which processors its rank may use. No transport has such a name.
const processorsField = "/processors"

func (s *startup) undo() {
	s.launcher.close()
	for _, route := range s.mesh.Routes {
		_ = route.Transport.Close()
	}
	if s.mesh.Self != nil {
		_ = s.mesh.Self.Close()
	}
	if s.memory != nil {
		_ = s.memory.Close()
	}
}
