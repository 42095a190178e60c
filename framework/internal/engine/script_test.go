package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	_ "github.com/gomca/gomca/components/pool/shared"
	_ "github.com/gomca/gomca/components/transport/self"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testWindow = 4096
	testEager  = testWindow / 4
	testChunk  = transport.MinFrame
	testDirect = 2000 // DirectMin
	testPull   = 6000 // PullMin
)

type testFrame struct {
	header  transport.Header
	payload []byte
}

// A fakeConn is a connection whose other end is the test.
type fakeConn struct {
	mu      sync.Mutex
	in, out []testFrame
	room    int // frames that Send will still take
	lent    bool
	err     error
	wake    func()
}

func (c *fakeConn) Limits() transport.Limits {
	return transport.Limits{MaxFrame: testChunk, DirectMin: testDirect, PullMin: testPull}
}

func (c *fakeConn) Send(h transport.Header, p []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case len(p) > testChunk:
		panic("a frame over the limit")
	case c.err != nil:
		return c.err
	case c.room == 0:
		return transport.ErrFull
	}
	c.room--
	c.out = append(c.out, testFrame{h, append([]byte(nil), p...)})
	return nil
}

func (c *fakeConn) Poll() (transport.Header, []byte, bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lent {
		panic("Poll before Release")
	}
	if len(c.in) == 0 {
		return transport.Header{}, nil, false, c.err
	}
	c.lent = true
	return c.in[0].header, c.in[0].payload, true, nil
}

func (c *fakeConn) Release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.in[0].payload)
	c.in, c.lent = c.in[1:], false
}

func (c *fakeConn) Arm(e transport.Events, wake func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wake = wake
	return c.err != nil || e&transport.Readable != 0 && len(c.in) > 0 || e&transport.Writable != 0 && c.room > 0
}

func (c *fakeConn) Flush(context.Context) error { return nil }

func (c *fakeConn) Close() error {
	c.change(func() { c.in, c.err = nil, transport.ErrClosed })
	return nil
}

func (c *fakeConn) change(f func()) {
	c.mu.Lock()
	f()
	wake := c.wake
	c.mu.Unlock()
	if wake != nil {
		wake()
	}
}

// A directConn also copies directly, from and to one buffer of the peer's.
type directConn struct {
	*fakeConn
	remote       []byte
	refusal      error // what Get and Put return
	ours, theirs []atomic.Uint64
}

func (c *directConn) Export(buf []byte, _ pool.Access) (transport.Region, error) {
	return mapped(len(buf)), nil
}

func (c *directConn) Unexport(transport.Region) {}

func (c *directConn) Get(_ transport.Region, offset int, dst []byte) error {
	return c.move(offset, len(dst), func() { copy(dst, c.remote[offset:]) })
}

func (c *directConn) Put(_ transport.Region, offset int, src []byte) error {
	return c.move(offset, len(src), func() { copy(c.remote[offset:], src) })
}

func (c *directConn) move(offset, n int, do func()) error {
	if offset+n > len(c.remote) {
		return errors.New("outside the region")
	}
	if c.refusal == nil {
		do()
	}
	return c.refusal
}

func (c *directConn) Latches() (ours, theirs []atomic.Uint64) { return c.ours, c.theirs }

func mapped(size int) transport.Region {
	return transport.Region{Size: size, Mechanism: transport.Mapped, Preferred: true}
}

// The kinds of connection that a script can have.
const (
	framesOnly = iota
	withDirect
	withLatches
)

// A script is rank 0 of two, whose peer is played by the test, frame by frame.
type script struct {
	*Engine
	t     *testing.T
	conn  *directConn
	awake bool // what its offers say of the sender
}

func newScript(t *testing.T, abilities int) *script {
	set, err := params.Load(params.Isolated(), params.With("comm_credit", fmt.Sprint(testWindow)),
		params.With("comm_share_min", "3000"), params.With("comm_linger", "50ms"), params.With("spin", "0"))
	require.NoError(t, err)
	components, err := transport.Select(set)
	require.NoError(t, err)
	self, err := components[0].New(transport.Env{Params: set})
	require.NoError(t, err)
	s := &script{t: t, conn: &directConn{fakeConn: &fakeConn{room: math.MaxInt}, remote: text(1 << 13)}}
	memory, err := pool.Open(set, pool.WithComponent("shared"))
	require.NoError(t, err)
	s.Engine = New(Config{
		Memory: memory,
		Size:   2, Params: set, Self: self,
		Blame:   func(rank int, err error) error { return fmt.Errorf("rank %d: %w", rank, err) },
		Culprit: func(error) (int, bool) { return 0, false },
	})
	var conn transport.Conn = s.conn
	switch abilities {
	case framesOnly:
		conn = s.conn.fakeConn
	case withLatches:
		s.conn.ours, s.conn.theirs = make([]atomic.Uint64, 2), make([]atomic.Uint64, 2)
	}
	s.mu.Lock()
	s.adopt(&s.peers[1], conn, greeted{conn: conn, route: "fake", rank: 1, window: testWindow})
	s.mu.Unlock()
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// settle returns when the engine has done all that it can.
func (s *script) settle() {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &s.peers[1]
	for n := 0; ; n++ {
		if n == 1<<16 {
			s.t.Fatal("the engine never comes to rest")
		}
		s.announceHeld()
		if s.poller.heat(p); !s.round() && !s.steal() {
			s.poller.startTimer()
			return
		}
	}
}

// feed delivers a frame from the peer.
func (s *script) feed(k kind, argument, b uint64, payload []byte) {
	c := s.conn
	c.change(func() {
		if c.err == nil {
			c.in = append(c.in, testFrame{header(k, argument, b), append([]byte(nil), payload...)})
		}
	})
	s.settle()
}

func (s *script) allow(frames int) {
	s.conn.change(func() { s.conn.room = frames })
	s.settle()
}

func (s *script) kill() {
	s.conn.change(func() { s.conn.err = transport.ErrGone })
	s.settle()
}

// wrote asserts the kinds of the frames that were sent since the last call.
func (s *script) wrote(want ...kind) {
	s.t.Helper()
	s.settle()
	var got []kind
	s.conn.change(func() {
		for _, f := range s.conn.out {
			k, _ := split(f.header)
			got = append(got, k)
		}
		s.conn.out = nil
	})
	require.Equal(s.t, want, got)
}

// offer feeds an offer with id 1, of the start of the peer's buffer.
func (s *script) offer(size int) {
	b := body(nil).word(uint64(size))
	if s.peers[1].direct != nil {
		number := min(1, len(s.conn.theirs))
		if b = body(nil).region(mapped(size)).flagged(uint64(number), s.awake); number > 0 {
			s.conn.theirs[0].CompareAndSwap(0, 1<<8)
		}
	}
	s.feed(frameOffer, 0, 1, b)
}

// context returns one that the test can cancel, and that ends a hang.
func (s *script) context() (context.Context, func()) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	s.t.Cleanup(cancel)
	return ctx, cancel
}

func (s *script) ends(h Request, want error) Status {
	s.t.Helper()
	status, err := h.Wait()
	require.ErrorIs(s.t, err, want)
	return status
}

func text(size int) []byte {
	buf := make([]byte, size)
	for i := range buf {
		buf[i] = byte(i%251 + 1)
	}
	return buf
}
