package comm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/internal/collective"
	"github.com/gomca/gomca/framework/internal/heap"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/rma"
	"github.com/gomca/gomca/params"
)

var (
	verbose = params.Bool("comm_verbose", false,
		"log connections, failed dials, lack of credit and deaths through log/slog", params.Shared("verbose"))
	linger = params.Duration("comm_linger", 30*time.Second, 0, 24*time.Hour,
		"how long Close may wait for sent messages to leave this process, and for peers to stop using its windows")
	quorum = params.Bool("comm_quorum", true,
		"let Shrink succeed on only one side of a cut network; without it, each side goes on as if the other had died")
)

func init() { params.Declare(verbose, linger, quorum) }

// A job is what all of a rank's communicators share.
type job struct {
	set      *params.Set
	launcher *launcher
	mesh     *link.Mesh
	routes   []link.Route
	heap     *heap.Heap
	messages *p2p.Endpoint
	windows  *rma.Table
	groups   *collective.Job
	world    *collective.Communicator
	poller   *progress.Poller
	observer *observer

	started      time.Time // when Init returned
	waitedInInit progress.Waited
	stopDumping  func()
	closing      sync.Once
}

// start puts the parts of a rank together, and returns the communicator of all ranks.
func (s *startup) start(ctx context.Context) (*Comm, error) {
	config, policy := s.mesh, progress.OpenRank(s.set, s.crowding)
	config.Poller, config.Credit = progress.NewPoller(policy), p2p.Credit(s.set)
	config.Hosts, config.Verbose, config.OnGone = s.hosts, verbose.Get(s.set), s.launcher.noteLoss
	j := &job{set: s.set, launcher: s.launcher, mesh: link.New(config), routes: config.Routes, poller: config.Poller, heap: heap.New(s.memory), stopDumping: func() {}}
	j.messages = p2p.New(s.set, j.mesh, j.heap)
	j.windows = rma.New(j.mesh, j.heap, s.identity, j.messages.NoteAccess)

	for rank := range j.mesh.Links {
		j.mesh.Links[rank].SetHandlers(j.messages.Handler(rank), j.windows.Handler(rank))
	}
	j.groups = &collective.Job{
		Endpoint: j.messages, Poller: j.poller, Policy: policy, Heap: j.heap,
		Suppliers: s.suppliers, Hosts: s.hosts, SharesMemory: s.sharesMemory, Quorum: quorum.Get(s.set),
		NotesServed: j.launcher != nil && j.launcher.watch.Summary,
	}
	var err error
	if j.world, err = j.groups.World(config.Rank); err != nil {
		return nil, errors.Join(err, j.close(""))
	}

	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	if err := j.mesh.Start(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("comm: connect to the neighbouring ranks: %w", err), j.close(""))
	}
	j.started, j.waitedInInit = time.Now(), j.waited()
	j.observer = j.launcher.follow(j)
	c := newComm(j, j.world)
	if len(s.hosts) > 1 && dumpOnQuit.Get(s.set) {
		j.stopDumping = c.dumpAtQuit()
	}
	return c, nil
}

// close leaves the job. With a cause, the other ranks take that for a death.
func (j *job) close(cause string) (err error) {
	j.closing.Do(func() {
		defer j.stopDumping()
		defer j.launcher.close()
		if j.observer != nil {
			defer j.observer.beginOther("Close", 0).end()
		}
		if printStats.Get(j.set) {
			j.printStats()
		}
		ctx, cancel := context.WithTimeout(context.Background(), linger.Get(j.set))
		defer cancel()
		err = errors.Join(j.messages.Close(), j.windows.Close(ctx), j.mesh.Close(ctx, cause), j.heap.Close())
		j.groups.Close()
	})
	return err
}

func (j *job) waited() (times progress.Waited) {
	j.poller.Do(func() { times = j.poller.Waited() })
	for level := range times {
		times[level] -= j.waitedInInit[level]
	}
	return times
}
