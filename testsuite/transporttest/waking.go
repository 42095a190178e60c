package transporttest

import (
	"errors"
	"runtime"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
)

var waking = []behaviour{
	required("FrameWakesAnArmedReceiver", frameWakes),
	required("RoomWakesAnArmedSender", roomWakes),
	required("ArmNoticesAnEarlierFrame", earlierFrame),
	required("ArmNoticesAFrameReadAhead", frameReadAhead),
	required("ArmOfBothEventsWakesForEither", bothEvents),
	required("ArmNoticesEarlierRoom", earlierRoom),
	required("LaterArmReplacesTheEarlier", laterArm),
	required("CloseWakesBothEvents", closeWakes),
	required("NoWakeUpIsLostInARace", wakeRace),
}

func (f *fixture) parkReceiver(e *end) alarm {
	a, err := e.park(transport.Readable, e.idle)
	f.must(err)
	return a
}

// parkSender fills the connection and returns the frames that it took.
func (f *fixture) parkSender(e *end, size int) (alarm, run) {
	r := run{Size: size}
	a, err := e.park(transport.Writable, func() error { return e.fill(&r) })
	f.must(err)
	return a, r
}

// noticed ends the case unless an event that has happened is reported.
func (f *fixture) noticed(e *end, event transport.Events) {
	f.Helper()
	if a := newAlarm(); !e.Arm(event, a.wake) {
		f.must(a.await(f.ctx, f.Patience()))
	}
}

func frameWakes(f *fixture) {
	a, b := f.pair()
	for i := range 40 {
		woken := f.parkReceiver(b)
		f.must(a.send(one(i, i)))
		f.must(woken.await(f.ctx, f.Patience()))
		f.must(b.receive(one(i, i)))
	}
}

func roomWakes(f *fixture) {
	a, b := f.pair()
	for _, size := range []int{a.Limits().MaxFrame, transport.MinFrame, a.Limits().MaxFrame} {
		woken, r := f.parkSender(a, size)
		f.parkReceiver(a) // arming the other event must not displace this one
		f.must(b.receive(r))
		f.must(woken.await(f.ctx, f.Patience()))
	}
}

func earlierFrame(f *fixture) {
	a, b := f.pair()
	for i := range 40 {
		f.must(a.send(one(i, 8)))
		f.must(a.flush())
		f.noticed(b, transport.Readable)
		f.must(b.receive(one(i, 8)))
	}
}

func frameReadAhead(f *fixture) {
	a, b := f.pair()
	for range 10 {
		last, err := a.leave()
		f.must(err)
		for i := range last.Count {
			f.noticed(b, transport.Readable)
			f.must(b.receive(one(i, last.Size)))
		}
	}
}

func bothEvents(f *fixture) {
	for _, event := range []string{"a frame", "room"} {
		a, b := f.pair()
		r := run{Size: a.Limits().MaxFrame}
		woken, err := a.park(transport.Readable|transport.Writable, func() error { return errors.Join(a.fill(&r), a.idle()) })
		f.must(err)
		if event == "room" {
			f.must(b.receive(r))
		} else {
			f.must(b.send(one(0, 8)))
		}
		require.NoError(f, woken.await(f.ctx, f.Patience()), "Arm of both events, and then %s", event)
	}
}

func earlierRoom(f *fixture) {
	a, b := f.pair()
	for range 4 {
		r := run{Size: a.Limits().MaxFrame}
		f.must(a.fill(&r))
		f.must(b.receive(r))
		f.noticed(a, transport.Writable)
	}
}

func laterArm(f *fixture) {
	a, b := f.pair()
	f.parkReceiver(b)
	later := f.parkReceiver(b)
	f.must(a.send(one(0, 8)))
	require.NoError(f, later.await(f.ctx, f.Patience()), "the later Arm's wake")
}

func closeWakes(f *fixture) {
	a, b := f.pair()
	sender, _ := f.parkSender(a, a.Limits().MaxFrame)
	receiver := f.parkReceiver(a)
	f.must(b.Close())
	require.NoError(f, receiver.await(f.ctx, f.Patience()), "Readable")
	require.NoError(f, sender.await(f.ctx, f.Patience()), "Writable")
	f.must(a.ended())
	f.noticed(a, transport.Readable)
	f.noticed(a, transport.Writable)
}

// wakeRace has each side arm just as the other acts, at varying distances. With
// one frame in flight, no later frame can make up for a lost wake-up.
func wakeRace(f *fixture) {
	const rounds = 2000
	a, b := f.pair()
	a.strict, b.strict = true, true
	f.together(func() error { return serve(a, rounds) }, func() error { return echo(b, rounds) })
	f.transfer(a, b, run{Count: 300, Size: min(a.Limits().MaxFrame, 64<<10)})
}

// serve sends a frame and awaits its echo, so many times.
func serve(e *end, rounds int) error {
	for i := range rounds {
		if err := e.send(one(i, 8)); err != nil {
			return err
		}
		for range i % 8 {
			runtime.Gosched()
		}
		if err := e.receive(one(i, 8)); err != nil {
			return err
		}
	}
	return nil
}

func echo(e *end, rounds int) error {
	for i := range rounds {
		if err := errors.Join(e.receive(one(i, 8)), e.send(one(i, 8))); err != nil {
			return err
		}
	}
	return nil
}
