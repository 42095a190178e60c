package progress

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

// The background poller leaves a wake-up to a waiter that is awake. That one may be on its way out
// of Await, and poll no more.
func TestAWakeUpIsNotLostToAWaiterThatLeaves(t *testing.T) {
	withIdlePoller(t, "0", func(t *testing.T, p *Poller, box *mailbox) {
		for range 100 {
			var awaited, unawaited Event
			result := goAwait(t.Context(), p, &awaited)
			synctest.Wait()
			p.Do(func() {
				p.Complete(&awaited)
				box.post(&unawaited)
			})
			require.NoError(t, <-result)
			settle()
			require.True(t, isDone(p, &unawaited))
		}
	})
}
