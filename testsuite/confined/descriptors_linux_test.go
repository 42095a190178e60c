package confined

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	nofile = "RLIMIT_NOFILE"
	// plenty is more free descriptors than any sweep should need.
	plenty = 24
)

// onTransports runs a subtest with the default transports and with each alone,
// and says which one a job with no limits would use. They mostly wait, so all run
// at once, which t.Parallel would not allow.
func onTransports(t *testing.T, test func(t *testing.T, selection []string, best string)) {
	t.Parallel()
	var subtests sync.WaitGroup
	subtests.Go(func() { t.Run("default", func(t *testing.T) { test(t, nil, "vader") }) })
	for _, name := range []string{"vader", "sm", "tcp"} {
		subtests.Go(func() { t.Run(name, func(t *testing.T) { test(t, []string{"transport", name}, name) }) })
	}
	subtests.Wait()
}

// sweep raises the count of free descriptors from 0 until all works.
func sweep(t *testing.T, try func(free int) (allWorks bool)) {
	t.Helper()
	for free := range plenty {
		t.Logf("%d free descriptors", free)
		if try(free) {
			require.NotZero(t, free, "the limit had no effect")
			return
		}
	}
	t.Fatalf("%d free descriptors are not enough", plenty)
}

// tryConnect passes a first message from one rank, with the other not dialling.
// If that fails it tries the other way round. No call may hang or miss the cause.
func tryConnect(first, second *process) (connected bool) {
	first.t.Helper()
	l := fresh(100, false)
	for _, way := range []job{{first, second}, {second, first}} {
		err := way[0].try("Rank.Send", l)
		if err == nil {
			way[1].do("Rank.Recv", l)
			return true
		}
		require.ErrorContains(first.t, err, nofile)
	}
	return false
}

func TestDescriptorsRunOutInInit(t *testing.T) {
	onTransports(t, func(t *testing.T, selection []string, best string) {
		for limited := range 2 {
			j := newJob(t, cell{})
			p, other := j[limited], j[1-limited]
			sweep(t, func(free int) bool {
				p.do("Jail.LeaveDescriptors", free)
				// A rank needs a socket to tell anybody, and rank 0 a listener as well.
				if free < 2-limited {
					require.ErrorContains(t, p.beginInit(limited, meeting(selection...))(), nofile)
					return false
				}
				if errs := j.tryInit(selection...); errors.Join(errs[:]...) != nil {
					requireNamed(t, errs, nofile)
					return false
				}
				// Whatever Init did without must not be missed later.
				p.do("Jail.ReturnDescriptors", nil)
				p.census() // fails if it listens beyond this host
				p.do("Jail.LeaveDescriptors", 0)
				require.False(t, tryConnect(other, p))
				require.ErrorContains(t, other.try("Rank.Recv", fresh(100, false)), nofile)
				p.do("Jail.ReturnDescriptors", nil)
				send(other, p, fresh(large, true))
				require.Equal(t, best, p.route().Transport)
				return true
			})
		}
	})
}

func TestDescriptorsRunOutInConnecting(t *testing.T) {
	onTransports(t, func(t *testing.T, selection []string, best string) {
		for limited, side := range []string{"dialling", "accepting"} {
			t.Run(side, func(t *testing.T) {
				j := newJob(t, cell{})
				init := j.apart()
				sweep(t, func(free int) bool {
					init(selection...)
					j[limited].do("Jail.LeaveDescriptors", free)
					connected := tryConnect(j[0], j[1])
					if !connected {
						j[limited].do("Jail.ReturnDescriptors", nil) // the next call dials again
					}
					send(j[0], j[1], fresh(large, false))
					send(j[1], j[0], fresh(large, false))
					used := j[0].route().Transport
					j[limited].do("Jail.ReturnDescriptors", nil)
					j.do("Rank.Close", nil)
					return connected && used == best
				})
			})
		}
	})
}

// Two dials at once compete for the same descriptors, so one may fail while the
// other succeeds. The call that failed must then work when it is repeated.
func TestDescriptorsRunOutWhileBothRanksDial(t *testing.T) {
	t.Parallel()
	j := newJob(t, cell{})
	init := j.apart()
	for limited := range 2 {
		for free := range 7 {
			init()
			j[limited].do("Jail.LeaveDescriptors", free)
			l := fresh(100, false)
			calls := [2]string{"Rank.Send", "Rank.Recv"}
			for rank, wait := range [2]func() error{j[0].begin(calls[0], l, nil), j[1].begin(calls[1], l, nil)} {
				eventually(t, calls[rank]+" works", func() bool {
					err := wait()
					if err != nil {
						require.ErrorContains(t, err, nofile, "%s, with %d free in rank %d", calls[rank], free, limited)
						j[limited].do("Jail.ReturnDescriptors", nil)
						wait = j[rank].begin(calls[rank], l, nil)
					}
					return err == nil
				})
			}
			j[limited].do("Jail.ReturnDescriptors", nil)
			j.do("Rank.Close", nil)
		}
	}
}

// The last descriptor may go to a connection and not to a file. Whoever dials
// next must still get an answer.
func TestDescriptorsRunOutInAccepting(t *testing.T) {
	t.Parallel()
	j, stranger := newJob(t, cell{}), start(t, cell{})
	j.apart()("transport", "vader")
	listener := j[0].census().Listeners[0]
	j[0].do("Jail.LeaveDescriptors", 1)
	stranger.do("Stranger.Knock", Knock{listener, 1, nil})
	eventually(t, "the stranger is answered", func() bool { return ask[Tally](stranger, "Stranger.Tally", nil).Bytes > 0 })
	for range 3 {
		j[0].do("Jail.LeaveDescriptors", 0)
		require.ErrorContains(t, j[1].try("Rank.Send", fresh(100, false)), nofile)
	}
}

func TestDescriptorsRunOutInPassingAPoolSegment(t *testing.T) {
	t.Parallel()
	j := newJob(t, cell{})
	init := j.apart()
	sweep(t, func(free int) bool {
		init()
		require.True(t, tryConnect(j[0], j[1]))
		j[1].expose(fresh(large, true)) // its own pool has a segment
		j[1].do("Jail.LeaveDescriptors", free)
		path := send(j[0], j[1], fresh(large, true))
		l, _ := access(j[1], j[0], j[0].expose(fresh(large, true)))
		if err := j[1].try("Rank.Attach", l); path == "attach" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, nofile)
		}
		// The shortage must leave no mark.
		j[1].do("Jail.ReturnDescriptors", nil)
		j[1].do("Rank.Attach", l)
		require.Equal(t, "attach", send(j[0], j[1], fresh(large, true)))
		j.do("Rank.Close", nil)
		return path == "attach"
	})
}

func TestFastBoxesNeedNoDescriptorAndAllocNamesTheLimit(t *testing.T) {
	t.Parallel()
	j := newJob(t, cell{})
	j.apart()()
	require.True(t, tryConnect(j[0], j[1]))
	require.False(t, j[0].route().FastBox)
	j.do("Jail.LeaveDescriptors", 0)
	for rank, from := range j {
		send(from, j[1-rank], fresh(large, false))
		require.True(t, from.route().FastBox)
		require.ErrorContains(t, from.try("Rank.Expose", fresh(large, true)), nofile)
	}
}

// Descriptors that are in flight count against RLIMIT_NOFILE too, for all of a
// user's processes together. So this test has a user to itself, or runs alone.
func TestTooManyDescriptorsInFlight(t *testing.T) {
	for limited := range 2 {
		t.Run(fmt.Sprint("rank ", limited), func(t *testing.T) {
			j := newJob(t, unprivileged(user-1))
			p, other := j[limited], j[1-limited]
			p.do("Jail.FillFlight", nil)
			j.init()
			require.True(t, tryConnect(j[0], j[1]))
			require.Equal(t, "tcp", p.route().Transport)
			j.do("Rank.Close", nil)

			j.init("transport", "vader")
			require.False(t, tryConnect(j[0], j[1]))
			p.do("Jail.ReturnDescriptors", nil)
			require.True(t, tryConnect(j[0], j[1]))

			p.do("Jail.FillFlight", nil)
			require.NotEqual(t, "attach", send(p, other, fresh(large, true)))
			l, _ := access(other, p, p.expose(fresh(large, true)))
			require.ErrorContains(t, other.try("Rank.Attach", l), nofile)
			p.do("Jail.ReturnDescriptors", nil)
			j.exercise()
		})
	}
}
