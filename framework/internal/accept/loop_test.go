package accept

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// A scriptedListener gives each of its outcomes in turn, and is then closed. It notes the time between calls.
type scriptedListener struct {
	net.Listener
	outcomes []error
	last     time.Time
	pauses   []int64 // in milliseconds
}

func (l *scriptedListener) Accept() (net.Conn, error) {
	l.pauses, l.last = append(l.pauses, time.Since(l.last).Milliseconds()), time.Now()
	if len(l.outcomes) == 0 {
		return nil, net.ErrClosed
	}
	err := l.outcomes[0]
	l.outcomes = l.outcomes[1:]
	return nil, err
}

func TestLoopBacksOffUntilItAccepts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lasting, handled = syscall.EMFILE, syscall.ENFILE
		l := &scriptedListener{last: time.Now(), outcomes: []error{
			lasting, lasting, handled, lasting, lasting, lasting, lasting, lasting, lasting, nil, lasting,
		}}
		accepted := 0
		Loop(t.Context(), l, func(net.Conn) { accepted++ }, func(err error) bool { return errors.Is(err, handled) })
		require.Equal(t, 1, accepted)
		require.Equal(t, []int64{0, 1, 2, 0, 4, 8, 16, 32, 50, 50, 0, 1}, l.pauses)
	})
}
