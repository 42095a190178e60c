package progress

import (
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gomca/gomca/params"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// onFakeClock runs a test in which time passes only while every goroutine sleeps, in a process
// that has no history of waits. Sharing is never due there, since it sleeps in the real kernel.
func onFakeClock(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	reset := func(epoch time.Time, othersRanAt int64) {
		Epoch = epoch
		spareSleepers = sync.Pool{New: spareSleepers.New} // a channel cannot leave its bubble
		process.contended.Store(false)
		process.pausedUntil.Store(0)
		process.pause.Store(0)
		process.streak.Store(0)
		process.fastest.Store(0)
		process.othersRanAt.Store(othersRanAt)
	}
	defer reset(Epoch, 0)
	synctest.Test(t, func(t *testing.T) {
		reset(time.Now().Add(-time.Hour), math.MaxInt64)
		test(t)
	})
}

func withSpin(t *testing.T, spin string) *params.Set {
	set, err := params.Load(params.Isolated(), params.With("spin", spin))
	require.NoError(t, err)
	return set
}

// stages follows a wait whose polls take a microsecond in each stride of spins, and a microsecond
// for each yield. It returns the time that passed in those two stages before the wait slept.
func stages(t *testing.T, p Policy) (spent [Sleep]time.Duration) {
	var wait Wait
	for latest := Spin; ; {
		stage := wait.Next(p)
		require.GreaterOrEqual(t, stage, latest, "a wait never goes back")
		if stage == Sleep {
			return spent
		}
		latest = stage
		if wait.began != 0 && (stage == Yield || wait.spins == stride) {
			time.Sleep(time.Microsecond)
			spent[stage] += time.Microsecond
		}
	}
}

func TestTheStagesOfAWait(t *testing.T) {
	const us = time.Microsecond
	rank := func(spin string, crowding Crowding) Policy { return OpenRank(withSpin(t, spin), crowding) }
	service := func(spin string, quota float64) Policy { return OpenService(withSpin(t, spin), quota) }
	for name, c := range map[string]struct {
		policy      Policy
		contended   bool
		spin, yield time.Duration
	}{
		"a rank":                       {policy: OpenRank(new(params.Set), Crowding{}), spin: 5 * us, yield: 995 * us},
		"a rank with spin set":         {policy: rank("200us", Crowding{}), spin: 5 * us, yield: 195 * us},
		"a rank with very little spin": {policy: rank("2us", Crowding{}), spin: 2 * us},
		"a rank with no spin":          {policy: rank("0", Crowding{})},
		"a rank beside goroutines":     {policy: rank("1ms", Crowding{}), contended: true, yield: 1000 * us},
		"a rank short of processors":   {policy: rank("1ms", Crowding{Sharers: 1}), yield: 1000 * us},
		"a rank short of quota":        {policy: rank("1ms", Crowding{Quota: true}), yield: 50 * us},
		"a service":                    {policy: service("1ms", 1), spin: 5 * us, yield: 45 * us},
		"a service with little spin":   {policy: service("20us", 2), spin: 5 * us, yield: 15 * us},
		"a service short of quota":     {policy: service("1ms", 0.5), spin: 5 * us},
	} {
		t.Run(name, func(t *testing.T) {
			defer c.policy.Close()
			onFakeClock(t, func(t *testing.T) {
				process.contended.Store(c.contended)
				require.Equal(t, [Sleep]time.Duration{c.spin, c.yield}, stages(t, c.policy))
			})
		})
	}
}

func TestAShortWaitNeverReadsTheClock(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		var wait Wait
		for range stride {
			require.Equal(t, Spin, wait.Next(Policy{spin: spinTime, limit: time.Millisecond}))
		}
		require.Zero(t, wait.began)
	})
}

func TestACrowdedJobSpinsWhileItsYieldsComeStraightBack(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		crowded := Policy{spin: spinTime, limit: time.Millisecond, crowded: true}
		for range 2 {
			for range 32 {
				require.Equal(t, Yield, new(Wait).Next(crowded))
				process.yieldProcessor(Now(), true)
			}
			require.Equal(t, Spin, new(Wait).Next(crowded))
			process.yieldProcessor(Now()-spinTime, true) // another rank has run
		}
	})
}

func TestAWaitThatKeepsSharingItsProcessorSleepsOnce(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		policy := Policy{spin: spinTime, limit: time.Millisecond}
		for range 200 {
			process.countYield(spinTime/2, false)
		}
		require.Equal(t, Spin, new(Wait).Next(policy), "this host's system calls are merely slow")
		for range 128 {
			process.countYield(2*spinTime, false)
			require.Equal(t, Yield, new(Wait).Next(Policy{spin: spinTime, limit: time.Millisecond, crowded: true}))
		}
		require.Equal(t, Sleep, new(Wait).Next(policy))
		require.Equal(t, Yield, new(Wait).Next(policy))
	})
}

func TestAYieldToABusyProcessPausesYielding(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		yield := func(took time.Duration) {
			start := Now()
			time.Sleep(took)
			process.yieldProcessor(start, false)
			process.streak.Store(0)
		}
		pause := func() time.Duration {
			start := Now()
			for new(Wait).Next(Policy{limit: time.Second}) == Sleep {
				time.Sleep(time.Millisecond)
			}
			return Now() - start
		}
		yield(time.Millisecond - 1)
		require.Zero(t, pause())

		const took = 3 * time.Millisecond
		for _, factor := range []int{1, 2, 4, 8, 16, 32, 32} {
			yield(took)
			require.Equal(t, time.Duration(factor)*took, pause())
		}

		time.Sleep(took)
		yield(took)
		require.Equal(t, [Sleep]time.Duration{spinTime, 0}, stages(t, Policy{spin: spinTime, limit: time.Second}), "a pause leaves the spin")
		require.Equal(t, took, pause(), "after a quiet time the pause is short again")
	})
}

func TestOnlyRanksThatShareProcessorsNapDuringAPause(t *testing.T) {
	sharing, limited := OpenRank(new(params.Set), Crowding{Sharers: 90}), OpenRank(new(params.Set), Crowding{Quota: true})
	defer sharing.Close()
	defer limited.Close()
	process.pausedUntil.Store(math.MaxInt64)
	defer process.pausedUntil.Store(0)
	process.streak.Store(1)
	defer process.streak.Store(0)
	require.Equal(t, Sleep, new(Wait).Next(limited))

	var wait Wait
	require.Equal(t, Yield, wait.Next(sharing))
	wait.yields++                       // so that it gives up the core even if a goroutine is runnable
	require.Eventually(t, func() bool { // a signal may cut a nap short
		start := Now()
		wait.Yield()
		return Now()-start >= 90*napPerRank
	}, time.Minute, time.Millisecond)
	require.EqualValues(t, 1, process.streak.Load(), "it has yielded instead")
	require.Equal(t, Sleep, wait.Next(sharing), "another nap would pass the limit")
}

func TestTheLastPolicyClosesTheDescriptor(t *testing.T) {
	first, second := OpenRank(new(params.Set), Crowding{}), OpenService(new(params.Set), 1)
	counter := process.counter
	first.Close()
	require.Same(t, counter, process.counter)
	second.Close()
	require.Nil(t, process.counter)
}
