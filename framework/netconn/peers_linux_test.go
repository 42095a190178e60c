package netconn_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/netconn"
)

// talk checks both directions between us and a child's newest connection.
func talk(t *testing.T, c *netconn.Conn, peer *child) {
	t.Helper()
	peer.Begin(order{Verb: "send", N: 500_000})
	require.NoError(t, receive(c, 500_000))
	peer.Result()
	peer.Begin(order{Verb: "receive", N: 500_000})
	require.NoError(t, send(c, 500_000))
	peer.Result()
}

func TestCredentials(t *testing.T) {
	eachCarrier(t, func(t *testing.T, carrier string) {
		path, client := newPath(t), startChild(t)
		l := listen(t, path)
		want := netconn.Credentials{PID: os.Getpid(), UID: os.Geteuid(), GID: os.Getegid()}
		require.Equal(t, want, client.Do(order{Verb: "dial", Path: path, Transports: carrier}).Peer)
		want.PID = client.Process.Pid
		require.Equal(t, want, accept(t, l).Peer())
	})
}

func TestAnotherUserGetsOnlyItsOwnSegments(t *testing.T) {
	need(t, "root, to change users", os.Geteuid() == 0)
	eachCarrier(t, func(t *testing.T, carrier string) {
		path, private := newPath(t), newPath(t)
		l := listen(t, path, netconn.WithMode(0o666))
		listen(t, private, netconn.WithMode(0o600))
		owners := map[string]int{}
		for _, uid := range []int{60001, 60003} {
			guest := startChild(t)
			guest.Do(order{Verb: "become", N: uid})
			require.ErrorContains(t, guest.Try(order{Verb: "dial", Path: private}), "permission denied")

			before := guest.usage()
			guest.Do(order{Verb: "dial", Path: path, Transports: carrier})
			c := accept(t, l)
			carriedBy(t, carrier, c)
			require.Equal(t, netconn.Credentials{PID: guest.Process.Pid, UID: uid, GID: uid + 1}, c.Peer())
			talk(t, c, guest)

			after := guest.usage()
			require.LessOrEqual(t, after.Descriptors, before.Descriptors+3, "it holds two sockets, and the process an eventfd")
			require.Equal(t, carrier == "socket", len(after.Segments) == 0)
			for _, inode := range after.Segments {
				require.Contains(t, []int{0, uid}, owners[inode], "two guests map segment %s", inode)
				owners[inode] = uid
			}
		}
	})
}

func TestTransportIsOneThatBothAllow(t *testing.T) {
	for _, c := range []struct{ server, client, want string }{
		{"", "", "vader"},
		{"sm", "", "sm"},
		{"", "^vader", "sm"},
		{"sm", "vader", "socket"},
		{"self", "", "socket"},
		{"", "self", "socket"},
	} {
		path := newPath(t)
		l := listen(t, path, using(c.server))
		conn, err := netconn.Dial(t.Context(), path, using(c.client))
		require.NoError(t, err)
		keep(t, conn)
		client, server := conn.(*netconn.Conn), accept(t, l)
		keepBusy(t, func() { converse(t, client, server) }, client, server)
		carriedBy(t, c.want, client, server)
		if _, fallback := client.Transport(); c.want == "socket" {
			require.ErrorContains(t, fallback, "no shared-memory transport in common")
		}
		converse(t, client, server)
	}
}

// meetLimited connects to a child that is under a limit, and checks the connection.
func meetLimited(t *testing.T, childDials bool, limit order) (ours *netconn.Conn, theirs report) {
	path, peer := newPath(t), startChild(t)
	if childDials {
		l := listen(t, path)
		// Go's poller takes descriptors at its first use, and cannot do without them.
		peer.Do(order{Verb: "listen", Path: newPath(t)})
		peer.Do(limit)
		theirs, ours = peer.Do(order{Verb: "dial", Path: path, Transports: "later"}), accept(t, l)
	} else {
		peer.Do(order{Verb: "listen", Path: path})
		peer.Do(limit)
		ours, theirs = dial(t, path, "later"), peer.Do(order{Verb: "accept"})
	}
	// Only the client is sure to learn how its attempt ended.
	for quiet := true; quiet; {
		talk(t, ours, peer)
		theirs = peer.Do(order{Verb: "clock"})
		quiet = strings.Contains(map[bool]string{true: theirs.Fallback, false: ours.Stats().Fallback}[childDials], "busy enough")
	}
	talk(t, ours, peer)
	theirs = peer.Do(order{Verb: "clock"})
	carriedBy(t, theirs.Transport, ours)
	talk(t, ours, peer)
	return ours, theirs
}

func TestClientThatCannotMakeSegmentsFallsBack(t *testing.T) {
	t.Parallel()
	_, theirs := meetLimited(t, true, order{Verb: "limit file size"})
	require.Equal(t, "socket", theirs.Transport)
	require.Contains(t, theirs.Fallback, "file too large")
}

// Each further descriptor takes the handshake a step further before it runs out.
func TestSideThatRunsOutOfDescriptorsFallsBack(t *testing.T) {
	t.Parallel()
	for _, childDials := range []bool{false, true} {
		t.Run(fmt.Sprint("dialer=", childDials), func(t *testing.T) {
			for spare := 2; ; spare++ { // with one, the server could not even hear the request
				ours, theirs := meetLimited(t, childDials, order{Verb: "limit descriptors", N: spare})
				if theirs.Transport != "socket" {
					require.Greater(t, spare, 2, "the limit had no effect")
					return
				}
				require.Regexp(t, "too many open files|RLIMIT_NOFILE", theirs.Fallback+ours.Stats().Fallback, "with %d descriptors", spare)
				require.Less(t, spare, 12, "shared memory is never used")
			}
		})
	}
}
