package rma

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/heap"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/meshtest"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// newScene returns rank 0 of two, and the script that is its peer. The connection has only frames.
func newScene(t *testing.T) (*Table, meshtest.Script) {
	return newSceneOver(t, func(pipes transport.Transport) transport.Transport { return pipes })
}

// newSceneOver is newScene with a wrapper around rank 0's transport. The link is connected on return.
func newSceneOver(t *testing.T, wrap func(transport.Transport) transport.Transport) (*Table, meshtest.Script) {
	j := meshtest.NewJob(2)
	mesh := j.Mesh(0)
	mesh.Routes[0].Transport = wrap(mesh.Routes[0].Transport)
	table := New(mesh, heap.New(nil), 1, func(int, *transport.Region) {})
	mesh.Links[1].SetHandlers(meshtest.Ignore, table.Handler(1))
	mesh.Poller.Do(mesh.Links[1].Expect)
	t.Cleanup(func() {
		j.Kill(1)
		require.NoError(t, table.Close(context.Background()))
		require.NoError(t, mesh.Close(context.Background(), ""))
	})
	peer := j.Answer(t, 1)
	roundTrip(t, peer)
	return table, peer
}

// roundTrip returns once rank 0 has handled every frame that the script has sent.
func roundTrip(t *testing.T, peer meshtest.Script) {
	require.Equal(t, wire.Closed, ask(t, peer, wire.Access{ID: 1 << 40, Op: wire.OpLease}).Outcome)
}

func ask(t *testing.T, peer meshtest.Script, access wire.Access) wire.Result {
	peer.Post(access.Encode())
	result, err := wire.ParseResult(peer.Expect(wire.KindResult))
	require.NoError(t, err)
	return result
}

func TestOwnerChecksEachAccessItself(t *testing.T) {
	table, peer := newScene(t)
	buf := make([]byte, 16)
	w, err := table.Expose(buf, pool.Write)
	require.NoError(t, err)
	put := func(offset int, text string) wire.Outcome {
		require.NoError(t, peer.Send(wire.Piece{Kind: wire.KindPut, Of: 1, Offset: offset}.Header(), []byte(text)))
		return ask(t, peer, wire.Access{ID: 1, Op: wire.OpPutEnd, Window: 1, Offset: offset, Length: len(text)}).Outcome
	}
	require.Equal(t, wire.Done, put(14, "ab"))
	require.Equal(t, wire.Denied, put(15, "cd"))
	require.Equal(t, wire.Denied, ask(t, peer, wire.Access{ID: 2, Op: wire.OpGet, Window: 1, Length: 1}).Outcome)
	require.Equal(t, wire.Denied, ask(t, peer, wire.Access{ID: 3, Op: wire.OpAdd, Window: 1}).Outcome)
	require.Equal(t, wire.Indirect, ask(t, peer, wire.Access{ID: 4, Op: wire.OpLease, Window: 1}).Outcome)
	w.Close()
	require.Equal(t, wire.Closed, put(0, "ef"))
	require.Equal(t, append(make([]byte, 14), "ab"...), buf)
}

func TestGetRefusesMoreThanItAskedFor(t *testing.T) {
	table, peer := newScene(t)
	done, buf := make(chan error), make([]byte, 8)
	go func() {
		r := &Remote{table: table, key: key{access: pool.Read, rank: 1, window: 1, size: 8}, peer: &table.peers[1]}
		done <- r.Transfer(t.Context(), 0, buf[:4], false)
	}()
	access, err := wire.ParseAccess(peer.Expect(wire.KindAccess))
	require.NoError(t, err)
	require.NoError(t, peer.Send(wire.Piece{Kind: wire.KindGot, Of: access.ID}.Header(), []byte("12345")))
	err = <-done
	require.ErrorIs(t, err, link.ErrPeerGone)
	require.ErrorIs(t, err, wire.ErrViolation)
	require.Equal(t, make([]byte, 8), buf)
}

func TestAttachBlamesAnOwnerThatDiedAfterItsAnswer(t *testing.T) {
	table, peer := newScene(t)
	p := &table.peers[1]
	c := &call{peer: p, request: wire.Access{ID: 7, Op: wire.OpView}, requestSent: true}

	table.poller.Do(func() {
		// A send meets the death before the answer has been read.
		p.calls = map[uint64]*call{7: c}
		peer.Post(wire.Result{ID: 7, Region: transport.Region{Size: 1}}.Encode())
		require.NoError(t, peer.Close())
		require.False(t, p.link.Send(transport.Header{}, nil))
		require.NoError(t, table.poller.Await(t.Context(), &c.done))
	})
	require.ErrorIs(t, c.err, link.ErrPeerGone)
	require.NotErrorIs(t, c.err, ErrNoAttach)
}

// FuzzFrames has the peer send anything. It must touch nothing but the writable window.
func FuzzFrames(f *testing.F) {
	for kind := wire.KindAccess; kind <= wire.KindRevoke; kind++ {
		f.Add([]byte{byte(kind - wire.KindAccess), 1, 1, 32, 4, 8, 0, 1})
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		table, peer := newScene(t)
		mem := make([]byte, 48)
		for i, access := range []pool.Access{pool.ReadWrite, pool.Read} {
			_, err := table.Expose(mem[16*(i+1):][:16], access)
			require.NoError(t, err)
		}
		for ; len(script) >= 4; script = script[4:] {
			payload := make([]byte, script[3]%64)
			for i := 0; i < len(payload); i += 8 {
				payload[i] = script[(i/8+4)%len(script)] % 32
			}
			if peer.Send(transport.Header{A: uint64(script[1]%32)<<8 | uint64(wire.KindAccess) + uint64(script[0]%8), B: uint64(script[2] % 4)}, payload) != nil {
				break
			}
			table.poller.Do(table.peers[1].link.Drain)
		}
		require.Equal(t, make([]byte, 32), append(mem[:16:16], mem[32:]...))
	})
}
