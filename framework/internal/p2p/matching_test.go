package p2p

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
)

func TestOnlyAMatchThatAnUndoWouldChangeWaits(t *testing.T) {
	for name, test := range map[string]struct {
		undo func(scene)
		want string
	}{
		"none":   {func(s scene) { s.stream(1, []byte("one")) }, "onetwo"},
		"cancel": {func(s scene) { s.control(wire.Signal(wire.KindCancel, 1)) }, "two\x00\x00\x00"},
		"death":  {func(s scene) { s.job.Kill(1) }, "two\x00\x00\x00"},
	} {
		s, buf := newScene(t), make([]byte, 6)
		first, second := s.Irecv(t.Context(), 1, 7, buf[:3]), s.Irecv(t.Context(), 1, Any, buf[3:])
		s.offer(1, 7, 3)
		s.eager(7, "two")
		s.requirePending(first)
		s.requirePending(second)
		test.undo(s)
		require.NoError(t, s.outcome(first), name)
		switch name {
		case "none":
			require.NoError(t, s.outcome(second))
		case "cancel":
			s.requirePending(second)
		case "death":
			require.ErrorIs(t, s.outcome(second), link.ErrPeerGone)
		}
		require.Equal(t, test.want, string(buf), name)
	}
}

func TestCancelledReceivePassesItsMessageToTheNext(t *testing.T) {
	s, buf := newScene(t), make([]byte, 6)
	cancel := s.cancellable(7, make([]byte, 3))
	receives := []Request{s.Irecv(t.Context(), 1, 7, buf[:3]), s.Irecv(t.Context(), 1, 7, buf[3:])}
	s.offer(1, 7, 3)
	s.stream(1, []byte("o"))
	s.eager(7, "two")
	s.eager(8, "other")
	s.expect(8, "other")
	cancel()
	s.stream(1, []byte("ne"))
	require.NoError(t, WaitAll(receives))
	require.Equal(t, "onetwo", string(buf))
}

func TestRunOfLongMessagesOverlaps(t *testing.T) {
	s := newScene(t)
	for id := range uint64(4) {
		s.Irecv(t.Context(), Any, Any, make([]byte, 1))
		s.offer(id+1, 7, 1)
	}
	require.Len(t, s.sent(wire.KindGrant), 2)
	for id := range uint64(2) {
		s.stream(id+1, []byte("x"))
		require.Equal(t, id+3, s.expectGrant().ID)
	}
}

func TestCancelledShortReceiveOfALongMessageLosesNothing(t *testing.T) {
	for _, ctx := range []context.Context{t.Context(), context.Background()} {
		s, message := newScene(t), pattern(5000)
		cancel := s.cancellable(7, make([]byte, 3))
		s.offer(1, 7, len(message))
		require.Equal(t, 3, s.expectGrant().To)
		s.stream(1, message[:1])
		cancel()
		buf := make([]byte, len(message))
		receive := s.Irecv(ctx, 1, 7, buf)
		s.stream(1, message[1:3])
		require.Len(t, s.sent(wire.KindGrant), 1)
		s.stream(1, message)
		require.NoError(t, s.outcome(receive))
		require.Equal(t, message, buf)
	}
}

func TestCancelledCollectiveReceiveDropsItsMessageOnce(t *testing.T) {
	s := newScene(t)
	s.TagSpace = s.group.TagSpace(Collectives)
	cancel := s.cancellable(7, make([]byte, 3))
	s.offer(1, 7, 3)
	cancel()
	s.stream(1, []byte("abc"))
	requests, unmatched := s.endpoint.Pending()
	require.Empty(t, append(requests, unmatched...))
}

// A countingContext counts how often a receive is looked at.
type countingContext struct {
	context.Context //nolint:containedctx // it is one
	looks           *int
}

func (c countingContext) Err() error {
	*c.looks++
	return nil
}

func TestReceivesBehindATieAreNotRetriedForEachNewOne(t *testing.T) {
	const tags = 500
	s, looks := newScene(t), 0
	s.Irecv(t.Context(), 1, Any, make([]byte, 1))
	s.offer(1, tags, 1)
	for tag := range tags {
		s.Irecv(countingContext{context.Background(), &looks}, 1, tag, make([]byte, 1))
		s.offer(uint64(tag+2), tag, 1)
	}
	s.stream(1, []byte("x"))
	require.Len(t, s.sent(wire.KindGrant), 1+tags)
	require.Less(t, looks, 10*tags)
}
