package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// Every rank numbers its collective calls, and the messages of a call carry its
// number as their tag. A rank whose call fails, for whatever cause, tells all the
// others that it has quit. Whatever they await from it in that call then fails
// too, and they pass the news on. So a failure never leaves a rank waiting, and
// the next call starts clean.
type group struct {
	turn sync.Mutex // held for the length of a call
	// The tags of the latest call to begin, and of the latest to fail.
	begun, failed int
}

func (g *group) init() { g.begun = internalTag }

// over reports whether a message belongs to a call that has failed here.
func (g *group) over(tag int) bool { return tag <= g.failed }

// quit is the latest call that a peer has left.
type quit struct {
	tag   int
	cause error
}

// stops reports whether a tag belongs to that call or an earlier one.
func (q *quit) stops(tag int) bool { return tag <= q.tag && tag >= internalTag }

// ErrMismatch is for a collective call whose arguments are wrong or differ by rank.
var ErrMismatch = errors.New("the arguments of a collective call do not match")

// The causes that a frameQuit can carry, so that errors.Is works on every rank.
var quitCauses = [...]error{ErrAborted, ErrPeerGone, ErrMismatch}

// A Call is one rank's part in a collective operation. Its messages match only
// those of the same call on other ranks, in order.
type Call struct {
	engine *Engine
	ctx    context.Context
	tag    int
}

// Begin starts the next collective call, after any that is under way here. If
// there is no error, End must follow.
func (e *Engine) Begin(ctx context.Context) (Call, error) {
	if !e.group.turn.TryLock() {
		if err := e.awaitTurn(ctx); err != nil {
			return Call{}, err
		}
	}
	e.group.begun++
	c := Call{e, cancellable(ctx), e.group.begun}
	err := ctx.Err()
	if e.ctx.Err() != nil {
		err = ErrClosed
	}
	if err != nil {
		return Call{}, c.End(err)
	}
	return c, nil
}

// awaitTurn waits behind another goroutine's call. If ctx ends first, the call
// still counts: it fails when its turn comes.
func (e *Engine) awaitTurn(ctx context.Context) error {
	mine := make(chan struct{})
	go func() {
		e.group.turn.Lock()
		select {
		case mine <- struct{}{}:
		case <-ctx.Done():
			e.group.begun++
			_ = Call{engine: e, tag: e.group.begun}.End(ctx.Err())
		}
	}()
	select {
	case <-mine:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Exchange sends to one rank and receives from one, at once. Either may be Any,
// for none. It returns the size of the message received.
func (c Call) Exchange(to int, out []byte, from int, in []byte) (size int, err error) {
	e := c.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	var send *request
	if to != Any {
		if p := &e.peers[to]; p.quit.stops(c.tag) {
			return 0, p.quit.cause
		} else if !p.sendAtOnce(c.tag, out, false) {
			send = e.startSend(c.ctx, p, c.tag, out, true)
		}
	}
	if from != Any && (send == nil || send.err == nil) {
		var status Status
		status, err = e.receive(c.ctx, from, c.tag, in)
		size = status.Size
	}
	if send != nil {
		if err != nil {
			e.abandon(send, err)
		}
		if _, sendErr := e.collect(send); err == nil {
			err = sendErr
		}
	}
	return size, err
}

// End finishes the call and returns its error, which the other ranks learn of.
func (c Call) End(err error) error {
	e := c.engine
	if err != nil {
		e.mu.Lock()
		e.quitCall(c.tag, err)
		e.mu.Unlock()
	}
	e.group.turn.Unlock()
	return err
}

func (e *Engine) quitCall(tag int, err error) {
	if e.closed {
		return
	}
	e.group.failed = tag
	// The news names the rank at fault and keeps the first account of it.
	cause, culprit, text := 0, e.config.Rank, err.Error()
	for i, known := range quitCauses {
		if errors.Is(err, known) {
			cause = i
		}
	}
	var relayed *quitError
	if errors.As(err, &relayed) {
		culprit, text = relayed.culprit, relayed.text
	} else if rank, ok := e.config.Culprit(err); ok {
		culprit = rank
	}
	for rank := range e.peers {
		if p := &e.peers[rank]; rank != e.config.Rank {
			e.purge(p, tag)
			e.dial(p)
			e.control(p, header(frameQuit, uint64(tag), uint64(culprit)), e.body().word(uint64(cause)).text(text))
		}
	}
}

// purge discards a peer's unexpected messages of the calls up to one.
func (e *Engine) purge(p *peer, tag int) {
	for msg := p.internal.first(); msg != nil && msg.tag <= tag; msg = p.internal.first() {
		e.discard(msg)
	}
}

// A quitError is another rank's reason for leaving a collective call.
type quitError struct {
	kind    error
	culprit int
	text    string
}

func (q *quitError) Error() string { return fmt.Sprintf("the collective call failed: %q", q.text) }

func (q *quitError) Unwrap() error { return q.kind }

func (e *Engine) onQuit(p *peer, tag, culprit uint64, in *reader) error {
	cause := in.word()
	if in.bad || tag < internalTag || cause >= uint64(len(quitCauses)) || culprit >= uint64(len(e.peers)) {
		return violation("a malformed notice of a failed collective call")
	}
	p.quit = quit{int(tag), e.config.Blame(int(culprit), &quitError{quitCauses[cause], int(culprit), in.text()})}
	for _, msg := range p.internal.appendTo(nil) {
		if msg.tag == int(tag) {
			e.discard(msg)
		}
	}
	for _, r := range p.appendPending(e.matches.appendPosted(nil)) {
		if r.peer == p && p.quit.stops(r.tag) {
			e.abandon(r, p.quit.cause)
		}
	}
	return nil
}
