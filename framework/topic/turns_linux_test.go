package topic_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/topic"
)

// beginLongSend starts a Send that needs all of a topic's 1 MiB. It returns once a short Loan, for which
// there is room, has had to wait behind it.
func beginLongSend(ctx context.Context, p *source) <-chan error {
	result := make(chan error, 1)
	long := fill(make([]byte, mib), p.sent+1)
	go func() { result <- p.Send(ctx, long) }()
	await(p.t, func() error {
		l, err := p.Loan(within(p.t, 5*time.Millisecond), 64)
		l.Discard()
		if !errors.Is(err, topic.ErrFull) {
			return errors.New("a short loan overtakes the long Send")
		}
		return nil
	})
	return result
}

func TestShortSendsWaitBehindALongOne(t *testing.T) {
	p := newSource(t, topic.WithMemory(mib))
	s := p.subscriber(order{})
	p.send(1, 64)

	ctx, cancel := context.WithCancel(t.Context())
	long := beginLongSend(ctx, p)
	cancel()
	p.send(1, 64)
	require.ErrorIs(t, <-long, context.Canceled)

	long = beginLongSend(t.Context(), p)
	p.sent++
	s.Begin(order{Verb: "receive", N: 4})
	p.send(1, 64)
	require.NoError(t, <-long)
	require.Equal(t, run(1, 4), s.Result().Received)
}

func TestCloseEndsEveryWaitingSend(t *testing.T) {
	p := newSource(t, topic.WithMemory(mib))
	p.subscriber(order{})
	p.send(1, 64)
	long := beginLongSend(t.Context(), p)
	short := make(chan error)
	for range 4 {
		go func() { short <- p.Send(t.Context(), nil) }()
	}
	require.NoError(t, p.Close())
	require.ErrorIs(t, <-long, topic.ErrClosed)
	for range 4 {
		require.ErrorIs(t, <-short, topic.ErrClosed)
	}
}

// Half of the goroutines at each end keep giving up, so that turns are passed on in every state.
func TestManyGoroutinesAtBothEnds(t *testing.T) {
	const goroutines, each = 6, 400
	p := newSource(t, topic.WithMemory(mib))
	all := within(t, patience)
	s, err := topic.Subscribe(all, p.address)
	require.NoError(t, err)
	defer s.Close()
	persist := func(impatient bool, call func(context.Context) error) error {
		for limit := time.Microsecond; impatient && limit < time.Millisecond; limit *= 2 {
			ctx, cancel := context.WithTimeout(all, limit)
			err := call(ctx)
			cancel()
			if !errors.Is(err, context.DeadlineExceeded) {
				return err
			}
		}
		return call(all)
	}

	var senders, receivers sync.WaitGroup
	var sendErrs, receiveErrs [goroutines]error
	var received [goroutines][]uint64
	buf := make([]byte, mib)
	for g := range goroutines {
		senders.Go(func() {
			for i := 0; i < each && sendErrs[g] == nil; i++ {
				size := []int{64, 64, 64, 64, 5000, 100_000, 64, 64, mib}[(g+i)%9]
				sendErrs[g] = persist(g%2 == 0, func(ctx context.Context) error { return p.Send(ctx, buf[:size]) })
			}
		})
		receivers.Go(func() {
			for receiveErrs[g] == nil {
				receiveErrs[g] = persist(g%2 == 0, func(ctx context.Context) error {
					m, err := s.Receive(ctx)
					if err == nil {
						received[g] = append(received[g], m.Seq)
						m.Release()
					}
					return err
				})
			}
		})
	}
	senders.Wait()
	require.NoError(t, p.Close())
	receivers.Wait()
	require.NoError(t, errors.Join(sendErrs[:]...))
	for _, err := range receiveErrs {
		require.ErrorIs(t, err, io.EOF)
	}
	numbers := slices.Sorted(slices.Values(slices.Concat(received[:]...)))
	require.Len(t, numbers, goroutines*each)
	require.Len(t, slices.Compact(numbers), goroutines*each)
}
