package comm_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/params"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// open calls Init with only the given name, value pairs.
func open(ctx context.Context, pairs ...string) (*comm.Comm, error) {
	opts := []params.Option{params.Isolated()}
	for i := 0; i < len(pairs); i += 2 {
		opts = append(opts, params.With(pairs[i], pairs[i+1]))
	}
	set, err := params.Load(opts...)
	if err != nil {
		return nil, err
	}
	return comm.Init(ctx, comm.WithParams(set))
}

func alone(t *testing.T) *comm.Comm {
	c, err := open(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func errorOf(_ comm.Status, err error) error { return err }

func mentions(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		require.ErrorContains(t, err, word)
	}
}

func TestBadRanksAndTagsNameTheRange(t *testing.T) {
	c, ctx := alone(t), t.Context()
	for _, bad := range []struct {
		rank, tag int
		words     []string
	}{
		{1, 0, []string{"no rank 1", "0 to 0"}},
		{-3, 0, []string{"no rank -3", "0 to 0"}},
		{0, -2, []string{"tag -2", "0 to 2147483647"}},
		{0, 1 << 31, []string{"tag 2147483648", "0 to 2147483647"}},
		{0, 1<<48 + 1, []string{"out of range"}},
	} {
		mentions(t, c.Send(ctx, bad.rank, bad.tag, nil), bad.words...)
		mentions(t, errorOf(c.Isend(ctx, bad.rank, bad.tag, nil).Wait()), bad.words...)
		mentions(t, errorOf(c.Recv(ctx, bad.rank, bad.tag, nil)), bad.words...)
		mentions(t, errorOf(c.Irecv(ctx, bad.rank, bad.tag, nil).Wait()), bad.words...)
		mentions(t, errorOf(c.Probe(ctx, bad.rank, bad.tag)), bad.words...)
	}
	mentions(t, c.Send(ctx, comm.AnySource, 0, nil), "no rank -1")
	mentions(t, c.Send(ctx, 0, comm.AnyTag, nil), "tag -1")
	require.NoError(t, c.Send(ctx, 0, 1<<31-1, nil))
	require.NoError(t, errorOf(c.Recv(ctx, 0, 1<<31-1, nil)))
}

func TestBadParametersNameTheRemedy(t *testing.T) {
	for _, bad := range [][]string{ // name, value, what the error adds
		{"comm_credit", "lots", "comm_credit", "4KiB"},
		{"comm_eager_limit", "1g", "comm_eager_limit", "16MiB"},
		{"single_copy_mechanism", "magic", "attach"},
		{"transport", "self,vadre", "vadre", "vader"},
		{"comm_pool", "sharde", "sharde", "shared"},
		{"size", "2", "rendezvous"},
	} {
		_, err := open(t.Context(), bad[:2]...)
		mentions(t, err, bad[2:]...)
	}
}

func TestSecondWaitDisturbsNobody(t *testing.T) {
	c, ctx := alone(t), t.Context()
	receive := c.Irecv(ctx, 0, 0, nil)
	for i, first := range []comm.Request{c.Isend(ctx, 0, 0, nil), c.Isend(ctx, 9, 0, nil), receive} {
		outcome := errorOf(first.Wait())
		next := c.Irecv(ctx, 0, 1, nil) // may reuse what the first had
		again := errorOf(first.Wait())
		// A send may repeat its outcome.
		if isSend := i < 2; !isSend || !errors.Is(again, outcome) {
			mentions(t, again, "already")
		}
		require.NoError(t, c.Send(ctx, 0, 1, nil))
		require.NoError(t, errorOf(next.Wait()))
	}
}

func TestCloseFailsPendingAndLaterCalls(t *testing.T) {
	c, ctx := alone(t), context.Background()
	pending := []comm.Request{c.Isend(ctx, 0, 0, make([]byte, 32<<20)), c.Irecv(ctx, 0, 1, nil), c.Irecv(ctx, comm.AnySource, 1, nil)}
	require.NoError(t, c.Send(ctx, 0, 2, nil))
	blocked := make(chan error)
	go func() { blocked <- errorOf(c.Recv(ctx, 0, 1, nil)) }()
	go func() { blocked <- errorOf(c.Probe(ctx, comm.AnySource, 1)) }()
	go func() { blocked <- c.Send(ctx, 0, 3, make([]byte, 32<<20)) }()
	require.NoError(t, errorOf(c.Probe(ctx, 0, 3)))
	require.NoError(t, c.Close())
	for _, request := range pending {
		require.ErrorIs(t, errorOf(request.Wait()), comm.ErrClosed)
		require.ErrorIs(t, <-blocked, comm.ErrClosed)
	}

	status, err := c.Recv(ctx, 0, 2, nil)
	require.Equal(t, comm.AnySource, status.Source, "no message was matched, and no rank is at fault")
	_, allocErr := c.Alloc(1)
	for _, err := range []error{err, allocErr, c.Send(ctx, 0, 0, nil), errorOf(c.Probe(ctx, 0, 2)), c.Barrier(ctx)} {
		require.ErrorIs(t, err, comm.ErrClosed)
	}
	require.Equal(t, "self", c.Stats().Peers[0].Transport)
}

func TestPeerError(t *testing.T) {
	var err error = &comm.PeerError{Rank: 3, Err: comm.ErrPeerGone}
	require.True(t, errors.Is(err, comm.ErrPeerGone))
	mentions(t, err, "rank 3", "gone")
}
