package boot

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/ranks"
	"github.com/gomca/gomca/framework/internal/unixsock"
)

const (
	// pmiRounds is the number of allgathers in a start.
	pmiRounds = 2
	// finalizeTimeout is how long the launcher may take to let a rank go.
	finalizeTimeout = 10 * time.Second

	secretKey = "gomca-secret"
)

// pmiSettings are what the launcher's variables say about PMI.
type pmiSettings struct {
	fd         int
	neighbours []int // the ranks on this host; nil if unknown
}

// pmiTaken is set by the first start: a launcher talks to each process once.
var pmiTaken atomic.Bool

// A pmiGroup meets through the launcher's store.
type pmiGroup struct {
	pmiSettings
	conn       *pmiConn
	rank, size int
	round      int  // allgathers begun
	failed     bool // one of them did not finish
}

func joinPMI(ctx context.Context, s settings) (g group, secret []byte, err error) {
	taken := pmiTaken.Swap(true)
	if taken {
		return nil, nil, errors.New("this process has already used PMI, and a launcher allows that once; keep the first Comm, or, to call Init again, " + setRendezvous)
	}
	return openPMI(ctx, s)
}

func openPMI(ctx context.Context, s settings) (g group, secret []byte, err error) {
	conn, err := inherit(s.pmi.fd)
	if err != nil {
		return nil, nil, fmt.Errorf("PMI_FD %d: %w; a program between the launcher and this one must pass that descriptor on, or else %s", s.pmi.fd, err, setRendezvous)
	}
	p := &pmiGroup{pmiSettings: *s.pmi, conn: newPMIConn(conn), rank: s.rank, size: s.size}
	if err = p.conn.greet(ctx); err == nil {
		secret, err = p.shareSecret(ctx)
	}
	if err != nil {
		_ = conn.Close()
		return nil, nil, err
	}
	return p, secret, nil
}

// inherit returns a connection on a copy of fd. The original stays open until
// PMI is finalized: Hydra kills the job when it closes sooner, and the program
// would have no time to say what went wrong.
func inherit(fd int) (net.Conn, error) {
	if _, err := unix.Getpeername(fd); err != nil {
		return nil, fmt.Errorf("not a connected socket: %w", err)
	}
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	unix.CloseOnExec(fd)
	f := os.NewFile(uintptr(dup), "pmi")
	defer f.Close()
	return net.FileConn(f)
}

// shareSecret waits for every rank, and returns a secret that rank 0 made.
func (p *pmiGroup) shareSecret(ctx context.Context) ([]byte, error) {
	// A beacon shows the ranks on this host that this one has come.
	beacon, err := unixsock.Listen(p.beaconName(p.rank))
	if err != nil {
		p.neighbours = nil // as where there are no abstract sockets
	} else {
		defer beacon.Close()
	}
	if p.rank == 0 {
		secret := newNonce()
		if err := p.conn.putEntry(ctx, secretKey, secret[:]); err != nil {
			return nil, err
		}
	}
	if err := p.conn.barrier(ctx); errors.Is(err, context.DeadlineExceeded) {
		return nil, p.explainAbsence(ctx)
	} else if err != nil {
		return nil, err
	}
	secret, err := p.conn.getEntry(ctx, secretKey)
	if err == nil && len(secret) != nonceSize {
		err = fmt.Errorf("%w: the job's secret has %d bytes, not %d", errPMI, len(secret), nonceSize)
	}
	return secret, err
}

func (p *pmiGroup) beaconName(rank int) string {
	job := sha256.Sum256([]byte(p.conn.store))
	return fmt.Sprintf("@gomca-pmi-%x-%d", job[:8], rank)
}

// explainAbsence explains why the first barrier did not end. PMI does not say who is
// missing, and shows nothing that was put until all have come, so only ranks on
// this host can be named, by their beacons.
func (p *pmiGroup) explainAbsence(ctx context.Context) error {
	const remedy = "; check that every rank calls Init, or raise init_timeout"
	unknown := timeoutError(fmt.Sprintf("not all %d ranks arrived in time, and PMI does not tell which (with rendezvous and secret set, rank 0 does)%s", p.size, remedy))
	if p.neighbours == nil {
		return unknown
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), explainTimeout)
	defer cancel()
	absent := slices.DeleteFunc(slices.Clone(p.neighbours), func(rank int) bool {
		c, err := unixsock.Dial(ctx, p.beaconName(rank))
		if err == nil {
			_ = c.Close()
		}
		return !isAbsence(err)
	})
	<-ctx.Done() // the others' time is up about now, and they must still find our beacon
	if len(absent) == 0 {
		return unknown
	}
	return timeoutError(ranks.Text(absent) + " did not arrive in time, or gave up earlier" + remedy)
}

func (p *pmiGroup) key(rank int) string { return fmt.Sprintf("gomca-%d-%d", p.round, rank) }

func (p *pmiGroup) allgather(ctx context.Context, entry []byte) (entries [][]byte, err error) {
	defer func() { p.failed = err != nil }()
	p.round++
	if err := p.conn.putEntry(ctx, p.key(p.rank), entry); err != nil {
		return nil, err
	}
	if err := p.conn.barrier(ctx); errors.Is(err, context.DeadlineExceeded) {
		return nil, timeoutError("a rank arrived but did not finish starting in time, and PMI does not tell which; look for a dead or stopped process, or raise init_timeout")
	} else if err != nil {
		return nil, err
	}
	entries = make([][]byte, p.size)
	for rank := range entries {
		entries[rank], err = p.conn.getEntry(ctx, p.key(rank))
		if errors.Is(err, errGone) {
			return nil, &GoneError{Rank: rank}
		} else if err != nil {
			return nil, fmt.Errorf("read rank %d's address: %w", rank, err)
		}
	}
	return entries, nil
}

// close finalizes PMI, after which the launcher no longer takes this rank's
// exit for a crash.
func (p *pmiGroup) close() error {
	defer p.conn.conn.Close()
	if !p.failed && p.round < pmiRounds {
		p.withdraw()
	}
	if p.conn.broken {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), finalizeTimeout)
	defer cancel()
	if err := p.conn.finalize(ctx); err != nil {
		return err
	}
	return unix.Close(p.fd)
}

// withdraw enters the barrier that the others are heading for, which would
// otherwise hold them until their time is up, and tells them that we are gone.
func (p *pmiGroup) withdraw() {
	ctx, cancel := context.WithTimeout(context.Background(), explainTimeout)
	defer cancel()
	p.round++
	if err := p.conn.putText(ctx, p.key(p.rank), goneText); err == nil {
		_ = p.conn.barrier(ctx)
	}
}
