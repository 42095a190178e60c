package link

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/gomca/gomca/framework/internal/rlimit"
	"github.com/gomca/gomca/framework/internal/wire"
)

// When a network is cut, each side takes the other for dead, and only one of them may go on.
// To choose that side, the members of a group must know which of the ranks that are gone have
// really ended. This file decides that.
//
// A goodbye shows it. A hang-up does not, since a living rank that has given us up hangs up
// too. But such a rank still listens, so a dial that is refused shows it.
//
// A rank that was lost in any other way may be running on the far side of a cut, and so may
// the other ranks of its host. They may go on without us, finish, and say goodbye over a network
// that has healed. So from then on that host is suspected: no end of a rank there counts. The
// suspicion is passed on over every connection, ahead of any goodbye. Whoever hears of it dials
// that host's ranks, and gives up those that it cannot reach.

// A verdict reports whether a peer that is gone has ended. See [Fate.Ended].
type verdict func(context.Context) bool

// hasEnded is the verdict on a peer that said goodbye.
func hasEnded(context.Context) bool { return true }

// Ended reports whether the peer is known to have ended. It is called outside the monitor. It may
// have to wait for a dial, and reports false if the context ends first.
func (f *Fate) Ended(ctx context.Context) bool { return f.verdict != nil && f.verdict(ctx) }

// newVerdict prepares the verdict on a peer that has gone without a goodbye. It returns nil, which
// means not known to have ended, if the peer's host has fallen silent or is suspected already.
//
// Otherwise a dial decides: a refusal shows that the peer has ended, and any other outcome makes its
// host suspected. Another host is dialled at once, since the network may fail later. Our own can wait
// until somebody asks. After Close there is no dial, and the verdict is negative.
func (l *Link) newVerdict(symptom error) verdict {
	m := l.mesh
	if isSilence(symptom) {
		m.suspect(l.rank)
		return nil
	}
	if l.isSuspected() {
		return nil
	}
	ready, ended := make(chan struct{}), false
	start := sync.OnceFunc(func() {
		if m.ctx.Err() != nil {
			close(ready)
			return
		}
		m.workers.Go(func() {
			defer close(ready)
			ended = l.refuses()
			if !ended {
				m.Poller.Do(func() { m.suspect(l.rank) })
			}
		})
	})
	if !m.onOurHost(l.rank) && !m.closing {
		start()
	}
	return func(ctx context.Context) bool {
		m.Poller.Do(start)
		select {
		case <-ready:
			return ended
		case <-ctx.Done():
			return false
		}
	}
}

// isSilence reports whether an error says that the peer's host does not answer.
func isSilence(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == syscall.ETIMEDOUT || errno == syscall.EHOSTUNREACH || errno == syscall.ENETUNREACH || errno == syscall.EHOSTDOWN
}

// descriptorPause is the time between dials that find no descriptor.
const descriptorPause = 50 * time.Millisecond

// refuses reports whether nobody listens at the peer's addresses. It runs outside the monitor. A dial
// that finds no descriptor shows nothing, so it is repeated.
func (l *Link) refuses() bool {
	ctx := l.mesh.ctx
	for {
		_, err := l.dialRoutes(ctx, func(route Route) (helloConn, error) {
			conn, err := route.Transport.Dial(ctx, route.Addrs[l.rank])
			if err == nil {
				_ = conn.Close()
			}
			return helloConn{}, err
		})
		if !rlimit.OutOfDescriptors(err) {
			return errors.Is(err, ErrPeerGone)
		}
		select {
		case <-time.After(descriptorPause):
		case <-ctx.Done():
			return false
		}
	}
}

func (m *Mesh) onOurHost(rank int) bool { return m.Hosts[rank] == m.Hosts[m.Rank] }

func (l *Link) isSuspected() bool {
	_, suspected := l.mesh.suspected[l.mesh.Hosts[l.rank]]
	return suspected
}

// suspect records that a rank's host may be beyond a cut, unless it is our own. The first time, it tells
// every connected peer, and dials those ranks of that host to which we have no connection, so that
// finishDial gives up the ones that cannot be reached.
func (m *Mesh) suspect(rank int) {
	if m.onOurHost(rank) || m.Links[rank].isSuspected() || m.closing {
		return
	}
	host := m.Hosts[rank]
	m.suspected[host] = rank
	for r := range m.Links {
		l := &m.Links[r]
		if l.adopted && r != m.Rank {
			l.Post(wire.Signal(wire.KindCut, uint64(rank)))
		}
		if m.Hosts[r] == host {
			l.connect()
		}
	}
}

// onCut handles the peer's word that it suspects a rank's host. If that is ours, then the
// cut lay between the peer and us.
func (l *Link) onCut(rank int) {
	if l.mesh.onOurHost(rank) {
		rank = l.rank
	}
	l.mesh.suspect(rank)
}

// tellSuspicions brings a new connection up to date.
func (l *Link) tellSuspicions() {
	for _, rank := range l.mesh.suspected {
		l.Post(wire.Signal(wire.KindCut, uint64(rank)))
	}
}

// beyondCut returns the fate of a peer that could not be dialled, if that shows it to be lost.
func (l *Link) beyondCut(failure error) (fate Fate, lost bool) {
	if !l.isSuspected() || errors.Is(failure, ErrPeerGone) || rlimit.OutOfDescriptors(failure) {
		return Fate{}, false
	}
	return Fate{Cause: fmt.Errorf("%w: its host has been cut off: %w", ErrPeerGone, failure), Died: true}, true
}
