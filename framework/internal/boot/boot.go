// Package boot places a process in its job and lets the ranks swap addresses
// before any transport exists.
//
// A start is two allgathers over one group. [Place.Join] runs the first, which tells
// every rank where the others are. The caller then opens its transports and
// runs the second, [Job.Exchange], with their addresses. After that nothing of
// the group is left, and the same settings can start another job.
//
// The group is a rendezvous that rank 0 serves, on a Unix socket or over TCP, or
// else the store of a launcher that speaks PMI-1, which serves one start only.
package boot

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gomca/gomca/framework/internal/secret"
	"github.com/gomca/gomca/framework/monitor"
	"github.com/gomca/gomca/params"
)

const (
	// MaxRanks is the size of the largest job.
	MaxRanks = 4096
	// MaxEntry is the most bytes that a rank may give to Exchange.
	MaxEntry = 4096
)

// A group is a way for all ranks to meet. It is used by one goroutine.
type group interface {
	// allgather returns every rank's entry, in order of rank. After an error only
	// close may be called.
	allgather(ctx context.Context, entry []byte) ([][]byte, error)
	// close releases everything. Ranks that still wait for this one fail.
	close() error
}

// An opener gives this rank its end of a group, and the secret that the ranks share.
type opener func(ctx context.Context, s settings) (g group, jobSecret []byte, err error)

// A Job is this process's place among the ranks. Its methods must not be
// called concurrently.
type Job struct {
	Rank, Size int
	// Secret is 32 bytes that only the ranks know. It differs for every start,
	// even with the same settings.
	Secret []byte
	// Kernel is equal for ranks that run under one kernel, whatever their Host.
	Kernel string
	// Host is equal for ranks that run under one kernel and can reach each other's Unix sockets.
	Host string
	// MultiHost reports whether any two ranks differ in Host.
	MultiHost bool
	// Hosts has, for each rank, the lowest rank with the same Host.
	Hosts []int
	// Isolated lists the ranks that differ from us in Host only because of their network namespace.
	Isolated []int
	// SocketPrefix is empty when the ranks on this host can reach each other's
	// abstract sockets, or did not meet at a path. Otherwise it is the absolute
	// path of the rendezvous socket as this rank sees it, to which transports add
	// a suffix.
	SocketPrefix string

	// Launcher is the process that started the ranks on this host, or 0 if that is unknown.
	Launcher int
	// Timeout is how long each step of the start may take.
	Timeout time.Duration

	group group // nil once closed
	terms monitor.Terms
}

// A Place is where a process belongs, before it has met the others.
type Place struct {
	settings
	Rank int
	// FromEnvironment says that the variables GOMCA_RANK and GOMCA_SIZE gave the place.
	FromEnvironment bool
}

// Locate finds the job that set describes. If set has neither rank nor size, a launcher's
// variables give them. With no launcher either, the job has one rank.
func Locate(set *params.Set) (*Place, error) {
	s, err := readSettings(set, os.Getenv)
	if err != nil {
		return nil, fmt.Errorf("job start: %w", err)
	}
	return &Place{s, s.rank, s.fromEnvironment}, nil
}

// Join waits until every rank has arrived, for at most init_timeout. The caller must call Exchange
// or Close. The errors of both steps use the context's [monitor.Terms].
func (p *Place) Join(ctx context.Context) (*Job, error) {
	s := p.settings
	s.terms = monitor.TermsOf(ctx)
	if s.claim != "" {
		_ = os.Setenv(claimVariable, s.claim) // the name and value are valid
	}
	j := &Job{Rank: s.rank, Size: s.size, Kernel: s.kernel, Host: s.host, Hosts: []int{0}, Timeout: s.timeout, terms: s.terms}
	if s.size == 1 {
		nonce := newNonce()
		j.Secret, j.group = nonce[:], alone{}
		return j, nil
	}
	j.Launcher = s.launcher
	open := dialRendezvous
	if s.pmi != nil {
		open = joinPMI
	} else if s.rank == 0 {
		open = serveRendezvous
	}
	if err := j.join(ctx, s, open); err != nil {
		_ = j.Close()
		return nil, j.wrap(err)
	}
	return j, nil
}

func (j *Job) join(ctx context.Context, s settings, open opener) error {
	ctx, cancel := context.WithTimeout(ctx, j.Timeout)
	defer cancel()

	g, shared, err := open(ctx, s)
	if err != nil {
		return err
	}
	j.group = g

	me := place{host: sha256.Sum256([]byte(s.host)), network: sha256.Sum256([]byte(s.network)), nonce: newNonce()}
	entries, err := g.allgather(ctx, me.encode())
	if err != nil {
		return err
	}
	places := make([]place, len(entries))
	for rank, entry := range entries {
		if places[rank], err = decodePlace(entry); err != nil {
			return fmt.Errorf("%s: %w", s.terms.Name(rank), err)
		}
	}
	j.Secret = secret.Sign(shared, "job", places[0].nonce[:])
	j.findHosts(places, s.address)
	return nil
}

// Exchange gives entry, of at most MaxEntry bytes, to every rank and returns
// theirs, indexed by rank. It waits for at most init_timeout. Whatever the
// outcome, it closes j.
func (j *Job) Exchange(ctx context.Context, entry []byte) (places [][]byte, err error) {
	if j.group == nil {
		return nil, j.wrap(errors.New("the start is over: Exchange works once, and not after Close"))
	}
	defer func() {
		// A launcher that was not told of the end may take our exit for a crash.
		if closeErr := j.Close(); err == nil && closeErr != nil {
			places, err = nil, j.wrap(closeErr)
		}
	}()
	if len(entry) > MaxEntry {
		return nil, j.wrap(fmt.Errorf("the transports' addresses take %d bytes and the limit is %d; select fewer with the parameter transport", len(entry), MaxEntry))
	}
	ctx, cancel := context.WithTimeout(ctx, j.Timeout)
	defer cancel()
	if places, err = j.group.allgather(ctx, entry); err != nil {
		return nil, j.wrap(err)
	}
	return places, nil
}

// GiveUp is Close for a rank that cannot go on to Exchange. Where the ranks met at
// a rendezvous, the others' Exchange fails with the cause.
func (j *Job) GiveUp(cause error) {
	if g, ok := j.group.(interface{ giveUp(cause string) }); ok {
		g.giveUp(cause.Error())
	}
	_ = j.Close()
}

// Close releases what Join holds. Before Exchange, it makes the other ranks'
// Exchange fail. It may be called any number of times, and leaves j's fields valid.
func (j *Job) Close() error {
	g := j.group
	if g == nil {
		return nil
	}
	j.group = nil
	return g.close()
}

func (j *Job) wrap(err error) error {
	if gone, ok := errors.AsType[*GoneError](err); ok {
		gone.noun = j.terms.Noun
	}
	return fmt.Errorf("job start, as %s of %d: %w", j.terms.Name(j.Rank), j.Size, err)
}

// alone is the group of a job of one rank.
type alone struct{}

func (alone) allgather(_ context.Context, entry []byte) ([][]byte, error) {
	return [][]byte{append([]byte{}, entry...)}, nil
}

func (alone) close() error { return nil }

type nonce [nonceSize]byte

func newNonce() nonce { return nonce(secret.Nonce()) }
