package engine

import (
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/framework/internal/wait"
	"github.com/gomca/gomca/framework/transport"
)

// A poller is the role that one waiting goroutine at a time takes on. It polls
// the hot peers every round and the others in turn, so that idle peers cost a
// busy one nothing. Connections are armed only before it parks: while both sides
// run, neither makes a system call.
//
// A goroutine that leaves the role does not arm them either. A timer has the
// stand-in check whether anyone has polled lately; if not, it polls, arms, and
// sleeps with no timer running.
type poller struct {
	current  *request // that of the goroutine in the role
	sleepers list[request]
	spin     wait.Spinner
	roused   bool // a sleeper was woken, and may need our processor

	known  []*peer // every peer that has ever been dialled or connected
	hot    []*peer
	cursor int // in hot
	turn   int // in known
	rounds uint
	runs   uint // receives that could watch their peer alone

	woken  atomic.Bool // some peer's flag is set
	parked atomic.Bool // current is waiting on bell
	bell   chan struct{}

	timer       *time.Timer
	timerOn     bool
	interval    time.Duration
	seen        uint // activity at the last tick
	standInBell chan struct{}
}

const (
	coldEvery     = 16      // rounds between polls of a peer that is not hot
	sweepEvery    = 1 << 10 // rounds after which an idle peer stops being hot
	announceEvery = 1 << 16

	firstInterval = time.Millisecond
	lastInterval  = 8 * time.Millisecond
)

func (w *poller) init(spin wait.Spinner) {
	w.spin, w.interval = spin, firstInterval
	w.bell, w.standInBell = make(chan struct{}, 1), make(chan struct{}, 1)
	w.timer = time.NewTimer(time.Hour)
	w.timer.Stop()
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// ring is what a connection's wake-up calls, without the lock. A poller that is
// not parked sees woken by itself, or starts the timer as it leaves.
func (w *poller) ring() {
	w.woken.Store(true)
	if w.parked.Load() {
		signal(w.bell)
	} else {
		signal(w.standInBell)
	}
}

// rouse wakes the goroutine that sleeps on a request.
func (w *poller) rouse(r *request) {
	if r == w.current {
		signal(w.bell)
		return
	}
	r.sleepLink.unlink()
	signal(r.wake)
	w.roused = true
}

func (w *poller) heat(p *peer) {
	if p.lively = true; !p.hot && p.in != nil {
		p.hot = true
		w.hot = append(w.hot, p)
	}
}

func (w *poller) startTimer() {
	if !w.timerOn {
		w.timerOn = true
		w.timer.Reset(w.interval)
	}
}

// attend sees that somebody will look at a peer that has work waiting.
func (e *Engine) attend(p *peer) {
	w := &e.poller
	w.heat(p)
	if w.current == nil {
		w.startTimer()
	} else if w.current.sleeping {
		signal(w.bell)
	}
}

// await returns when a request is finished, which it sees to if its context ends.
func (e *Engine) await(r *request) {
	w := &e.poller
	e.burst.end()
	for r.stage != finished {
		if w.current == nil {
			w.current = r
			e.pollUntil(r)
			w.current = nil
			continue
		}
		if r.wake == nil {
			r.wake = make(chan struct{}, 1)
		}
		w.sleepers.push(&r.sleepLink)
		if r.peer != nil {
			w.heat(r.peer)
		}
		e.sleep(r, r.wake)
		r.sleepLink.unlink()
		e.giveUpIfExpired(r)
	}
	if w.current == nil {
		if next := w.sleepers.first(); next != nil {
			w.rouse(next)
		} else {
			w.startTimer()
		}
	}
}

// sleep lets go of the lock until the bell rings or the request's context ends.
func (e *Engine) sleep(r *request, bell chan struct{}) {
	ctx := r.ctx
	r.sleeping = true
	e.mu.Unlock()
	if ctx == nil {
		<-bell
	} else {
		select {
		case <-bell:
		case <-ctx.Done():
		}
	}
	wait.Woken()
	e.mu.Lock()
	r.sleeping = false
}

func (e *Engine) giveUpIfExpired(r *request) {
	err := r.expired()
	if err == nil {
		return
	}
	// A receive that gives up loses its message, so it first takes what has come.
	for n := 0; r.stage == filling && r.id == 0 && n < 1024 && e.poll(r.peer); n++ {
	}
	e.abandon(r, err)
}

func (e *Engine) pollUntil(r *request) {
	w := &e.poller
	for {
		if r.peer != nil {
			w.heat(r.peer)
		}
		worked := e.round()
		if worked {
			w.spin.Found()
		}
		if r.stage == finished {
			w.spin.Abandon()
			return
		}
		if r.ctx != nil && (worked || w.rounds%16 == 0) {
			e.giveUpIfExpired(r)
		}
		switch {
		case r.stage == finished:
		case e.mu.Wanted() || w.roused && !worked:
			e.yield()
		case !worked:
			e.idle(r)
		}
		if r.stage == finished {
			w.spin.Abandon()
			return
		}
	}
}

func (e *Engine) idle(r *request) {
	w := &e.poller
	switch w.spin.Next(e.patience()) {
	case wait.Poll:
	case wait.Yield:
		e.yield()
	case wait.Sleep:
		if e.steal() || !e.arm() {
			return
		}
		if w.parked.Store(true); !w.woken.Load() {
			e.sleep(r, w.bell)
		}
		w.parked.Store(false)
		e.giveUpIfExpired(r)
	}
}

// yield lets other goroutines have the lock and the processor.
func (e *Engine) yield() {
	e.poller.roused = false
	e.mu.Unlock()
	runtime.Gosched()
	e.mu.Lock()
}

// round serves the hot peers in turn until one has work, and reports whether
// anything did.
func (e *Engine) round() (worked bool) {
	w := &e.poller
	if w.rounds++; w.rounds%coldEvery == 0 || w.woken.Load() {
		worked = e.chores()
	}
	if r := e.jobs.first(); r != nil {
		e.work(r)
		if worked = true; r.stage == finished {
			return true
		}
	}
	for range w.hot {
		if w.cursor++; w.cursor >= len(w.hot) {
			w.cursor = 0
		}
		if e.serve(w.hot[w.cursor]) {
			return true
		}
	}
	return worked
}

// serve moves a peer's frames both ways.
func (e *Engine) serve(p *peer) (worked bool) {
	if p.backlog.stale {
		e.release(p)
	}
	if p.outbound() {
		worked = e.pump(p)
	}
	if worked = e.poll(p) || worked; worked {
		p.lively = true
	}
	return worked
}

// poll handles a peer's next frame, or its end.
func (e *Engine) poll(p *peer) bool {
	if p.filler != nil && len(p.stream.dst) > 0 {
		n, idle := p.filler.Fill(header(frameMore, 0, 0), p.stream.dst)
		if n > 0 {
			p.stream.dst = p.stream.dst[n:]
			e.advanceStream(p, n)
			return true
		}
		if idle && p.broken == nil {
			return false
		}
	}
	h, payload, ok, err := p.in.Poll()
	switch {
	case ok:
		e.dispatch(p, h, payload)
	case err != nil:
		e.lose(p, err)
	case p.broken != nil:
		e.lose(p, p.broken)
	default:
		return false
	}
	return true
}

// chores is the part of polling that need not happen every round.
func (e *Engine) chores() (worked bool) {
	w := &e.poller
	if w.woken.Load() {
		w.woken.Store(false)
		for _, p := range w.known {
			if p.woken.Load() {
				p.woken.Store(false)
				p.armed = 0
				w.heat(p)
			}
		}
	}
	if w.rounds%sweepEvery == 0 {
		w.cool(func(p *peer) bool {
			idle := !p.lively && !p.outbound() && !p.backlog.stale
			p.lively = false
			return idle
		})
	}
	if w.rounds%announceEvery == 0 {
		e.announceHeld()
	}
	if len(w.hot) < len(w.known) {
		w.turn = (w.turn + 1) % len(w.known)
		if p := w.known[w.turn]; !p.hot && p.in != nil && e.poll(p) {
			w.heat(p)
			return true
		}
	}
	return false
}

func (w *poller) cool(should func(*peer) bool) {
	w.hot = slices.DeleteFunc(w.hot, func(p *peer) bool {
		p.hot = !should(p)
		return !p.hot
	})
}

// arm asks every connection to wake us, and reports whether it is safe to sleep.
func (e *Engine) arm() (quiet bool) {
	e.announceHeld()
	quiet = e.jobs.empty()
	for _, p := range e.poller.known {
		if p.in == nil {
			continue
		}
		ready := p.backlog.stale || p.broken != nil
		if p.armed&transport.Readable == 0 && !ready {
			ready = p.in.Arm(transport.Readable, p.wake)
			p.armed |= transport.Readable
		}
		if p.armed&transport.Writable == 0 && !ready && p.outbound() {
			// Writable is about the frame last refused, so make sure that there is one.
			ready = e.pump(p) || p.out.Arm(transport.Writable, p.wake)
			p.armed |= transport.Writable
		}
		if ready {
			p.armed, quiet = 0, false
			e.poller.heat(p)
		}
	}
	if quiet {
		e.poller.cool(func(*peer) bool { return true })
	}
	return quiet
}

// standIn polls when nobody else does.
func (e *Engine) standIn() {
	w := &e.poller
	for {
		tick := false
		select {
		case <-w.timer.C:
			tick = true
		case <-w.standInBell:
			wait.Woken()
		case <-e.ctx.Done():
			return
		}
		e.mu.Lock()
		e.burst.end()
		if tick {
			w.timerOn = false
		}
		switch {
		case w.current != nil:
			// It starts the timer again when it leaves.
		case tick && w.activity() != w.seen:
			e.lookAround()
			w.startTimer()
		default:
			e.takeOver()
		}
		if tick {
			w.seen, w.interval = w.activity(), min(2*w.interval, lastInterval)
		}
		e.mu.Unlock()
	}
}

func (w *poller) activity() uint { return w.rounds + w.runs }

// lookAround serves every peer briefly, since a program that only watches one
// may not have. It arms nothing.
func (e *Engine) lookAround() {
	for _, p := range e.poller.known {
		for n := 0; n < watchBatch && p.in != nil && e.serve(p) && !e.mu.Wanted(); n++ {
		}
	}
	e.announceHeld()
}

// takeOver polls until there is nothing to do, or somebody wants the lock.
func (e *Engine) takeOver() {
	w := &e.poller
	w.timerOn = true // so that attend leaves it alone
	quiet := false
	for !quiet && !e.mu.Wanted() {
		if e.round() {
			w.spin.Found()
		} else if w.spin.Next(e.patience()) == wait.Sleep {
			quiet = !e.steal() && e.arm() && !w.woken.Load()
		}
	}
	w.spin.Abandon()
	w.timer.Stop()
	w.timerOn, w.seen, w.interval = false, w.activity(), firstInterval
	if !quiet {
		w.startTimer()
	}
}
