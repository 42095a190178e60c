package transporttest

import (
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
)

var processes = []behaviour{
	required("ProcessesExchangeFramesInOrder", remoteOrder, transport.Processes),
	required("SlowProcessHoldsBackItsSender", remoteBackPressure, transport.Processes),
	required("ParkedProcessIsWoken", remoteWake, transport.Processes),
	required("CloseReachesTheOtherProcess", remoteClose, transport.Processes),
	required("FlushedFramesSurviveTheSendersExit", remoteExit, transport.Processes),
	required("DeathWakesBothEventsAndIsErrGone", remoteDeath, transport.Processes),
	required("DeathInMidStreamLeavesNoHalfFrame", remoteDeathInStream, transport.Processes),
}

func remoteOrder(f *fixture) {
	t, peer := f.openWith(f.env), f.spawn()
	peer.Begin(order{Verb: doDial, Addr: t.Addr()}) // the other cases dial from here
	e := f.joined(peer)(t.Accept(f.patient()))
	r := e.mixed(2000)
	peer.Begin(order{Verb: doReceive, Run: r})
	peer.Begin(order{Verb: doSend, Run: r})
	f.must(e.send(r))
	peer.finish()
	f.must(e.receive(r))
	peer.finish()
	f.must(e.idle())
}

func remoteBackPressure(f *fixture) {
	e, peer := f.remotePair()
	for _, size := range []int{e.Limits().MaxFrame, transport.MinFrame} {
		woken, r := f.parkSender(e, size)
		peer.Begin(order{Verb: doReceive, Run: r})
		f.must(woken.await(f.ctx, f.Patience()))
		peer.finish()
		f.must(e.receive(peer.do(order{Verb: doFill, Run: run{Size: size}}).Run))
	}
}

func remoteWake(f *fixture) {
	const rounds = 300
	e, peer := f.remotePair()
	parked := func() {
		peer.do(order{Verb: doPark})
		f.must(e.send(one(0, 8)))
		peer.do(order{Verb: doWoken})
		peer.do(order{Verb: doReceive, Run: one(0, 8)})
	}
	parked()
	e.strict = true
	peer.Begin(order{Verb: doEcho, Run: run{Count: rounds}})
	f.must(serve(e, rounds))
	peer.finish()
	parked()
}

func remoteClose(f *fixture) {
	e, peer := f.remotePair()
	last := peer.do(order{Verb: doLeave}).Run
	peer.do(order{Verb: doClose})
	f.must(e.receive(last))
	f.must(e.ended())
	f.must(sendUntilGone(e))
}

func remoteExit(f *fixture) {
	e, peer := f.remotePair()
	last := peer.do(order{Verb: doLeave}).Run
	peer.Begin(order{Verb: doExit})
	if err := peer.Wait(); !errors.Is(err, exec.ErrWaitDelay) { // its plugin may still hold its output
		f.must(err)
	}
	f.must(e.receive(last))
	f.must(e.ended())
}

func remoteDeath(f *fixture) {
	e, peer := f.remotePair()
	sender, _ := f.parkSender(e, e.Limits().MaxFrame)
	receiver := f.parkReceiver(e)
	t := f.openWith(f.env) // opened later, it could be given the dead peer's port
	peer.Kill()
	require.NoError(f, receiver.await(f.ctx, f.Patience()), "Readable")
	require.NoError(f, sender.await(f.ctx, f.Patience()), "Writable")
	f.must(e.ended())
	f.must(sendUntilGone(e))
	// A process that listens for the peer, as a plugin does, may outlast it briefly.
	ctx := f.patient()
	for deadline := time.Now().Add(f.Patience() / 4); ; time.Sleep(10 * time.Millisecond) {
		err := refused("Dial of a dead process", transport.ErrGone)(t.Dial(ctx, peer.addr))
		if err == nil || time.Now().After(deadline) {
			f.must(err)
			return
		}
	}
}

func remoteDeathInStream(f *fixture) {
	e, peer := f.remotePair()
	peer.Begin(order{Verb: doSend, Run: e.mixed(1 << 40)})
	r := e.mixed(200)
	f.must(e.receive(r))
	peer.Kill()
	r.First, r.Count = r.Count, 1<<40
	if err := e.receive(r); !errors.Is(err, transport.ErrGone) {
		f.must(fmt.Errorf("whole frames and then ErrGone were due: %w", err))
	}
}
