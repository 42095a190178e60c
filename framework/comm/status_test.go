package comm

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/monitor"
	"github.com/gomca/gomca/params"
)

// The observed calls here stand for goroutines that have had no processor since their requests changed.
func TestOnlyACallThatWaitsForItsOwnRequestNeedsItsPeer(t *testing.T) {
	set, err := params.Load(params.Isolated())
	require.NoError(t, err)
	c, err := Init(t.Context(), WithParams(set))
	require.NoError(t, err)
	defer c.Close()
	c.observer = &observer{watch: monitor.Watch{Status: true}}
	c.Irecv(t.Context(), 0, 1, nil)
	for _, want := range []struct {
		name  string
		kind  callKind
		tag   int
		needs [][]int
	}{{"Recv", receiveCall, 1, [][]int{{0}}}, {"Recv", receiveCall, 2, nil}, {"Send", sendCall, 1, nil}, {"Irecv", requestCall, 1, nil}} {
		call := c.beginMessage(want.name, want.kind, 0, want.tag, 0)
		require.Equal(t, want.needs, c.observer.status(c.job).Calls[0].Needs, "%s with tag %d", want.name, want.tag)
		call.end()
	}

	pending, _ := c.job.messages.Pending()
	calls := []*call{c.beginMessage("Recv", receiveCall, 0, 1, 0)}
	defer calls[0].end()
	require.NotEmpty(t, describeCalls(calls, pending, 0)[0].Needs)
	require.Empty(t, describeCalls(calls, append(pending, p2p.Pending{Moving: true}), 0)[0].Needs, "another transfer is moving")
}
