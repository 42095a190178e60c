package confined

import (
	"bytes"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A Stranger connects to a job's sockets and never hangs up. Its methods run in
// a child process.
type Stranger struct {
	mu    sync.Mutex
	tally Tally
}

// A Knock is Count connections, on each of which Words are sent.
type Knock struct {
	Address Address
	Count   int
	Words   []byte
}

// A Tally is what became of the connections.
type Tally struct {
	Open  int // of all knocks
	Bytes int // received since the latest knock began
}

func (s *Stranger) note(change func(*Tally)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.tally)
}

func (s *Stranger) Write(p []byte) (int, error) {
	s.note(func(t *Tally) { t.Bytes += len(p) })
	return len(p), nil
}

func (s *Stranger) Knock(k Knock, _ *None) error {
	s.note(func(t *Tally) { t.Bytes = 0 })
	for range k.Count {
		conn, err := net.Dial(k.Address.Network, k.Address.Name)
		if err != nil {
			return err
		}
		s.note(func(t *Tally) { t.Open++ })
		go func() {
			defer conn.Close()
			_, _ = conn.Write(k.Words)
			_, _ = io.CopyBuffer(struct{ io.Writer }{s}, struct{ io.Reader }{conn}, make([]byte, 128))
			s.note(func(t *Tally) { t.Open-- })
		}()
	}
	return nil
}

func (s *Stranger) Tally(_ None, result *Tally) error {
	s.note(func(t *Tally) { *result = *t })
	return nil
}

var (
	// wrongProof answers a transport's challenge without the secret, and goes on into the
	// set-up, which would answer if it were reached.
	wrongProof = append([]byte("GMCT\x02\x00\x02\x00\x40\x00\x00\x00"), make([]byte, 4*kib)...)

	garbage = [][]byte{
		bytes.Repeat([]byte{0xff}, 64*kib),
		bytes.Repeat([]byte("GET / HTTP/1.1\r\n"), 8),
		append([]byte("GMBT\x02\x00\x02\x00\xff\xff\xff\xff"), make([]byte, 64)...), // a hello of 4 GiB
	}
)

// The lengths of a transport's challenge, which anyone gets, and of its refusal.
const (
	challengeSize = 44
	refusalSize   = 12
)

// The most connections that may wait to prove the secret.
const (
	rendezvousPlaces = 128
	transportPlaces  = 512
)

// knock returns once the job has hung up on all but so many of the stranger's
// connections.
func knock(stranger *process, k Knock, left int) (tally Tally) {
	stranger.t.Helper()
	stranger.do("Stranger.Knock", k)
	eventually(stranger.t, "the stranger is dropped from "+k.Address.Name, func() bool {
		tally = ask[Tally](stranger, "Stranger.Tally", nil)
		return tally.Open <= left
	})
	return tally
}

// requireCost waits until p holds at most so many descriptors and goroutines more
// than it did.
func requireCost(p *process, before Census, most int) {
	p.t.Helper()
	const slack = 8 // goroutines that serve the test's calls, or were yet to start
	eventually(p.t, "the strangers' cost is within bounds", func() bool {
		now := p.census()
		return now.Descriptors <= before.Descriptors+most && now.Goroutines <= before.Goroutines+most+slack
	})
}

// crowd makes more silent connections to p than it has places for. It watches p
// meanwhile, since a time-out would get rid of them in the end too.
func crowd(stranger, p *process, before Census, places int) {
	p.t.Helper()
	stranger.do("Stranger.Knock", Knock{before.Listeners[0], places + 100, nil})
	eventually(p.t, "the excess is dropped", func() bool {
		const inHand = 4
		require.LessOrEqual(p.t, p.census().Descriptors, before.Descriptors+places+inHand)
		return ask[Tally](stranger, "Stranger.Tally", nil).Open <= places
	})
	requireCost(p, before, places)
}

// awaitRendezvous starts rank 0, and returns when it listens.
func awaitRendezvous(p *process, pairs []string) (before Census, finish func() error) {
	finish = p.beginInit(0, pairs)
	eventually(p.t, "rank 0 listens", func() bool { return len(p.census().Listeners) == 1 })
	return p.census(), finish
}

func TestStrangersAtTheRendezvous(t *testing.T) {
	t.Parallel()
	j, stranger, pairs := newJob(t, cell{}), start(t, cell{}), meeting()
	before, finish := awaitRendezvous(j[0], pairs)
	listener := before.Listeners[0]
	require.ErrorContains(t, stranger.beginInit(1, slices.Concat(pairs, []string{"secret", "a guess"}))(), "another secret")
	for _, words := range garbage {
		knock(stranger, Knock{listener, 20, words}, 0)
	}
	requireCost(j[0], before, 0)
	crowd(stranger, j[0], before, rendezvousPlaces)

	require.NoError(t, j[1].beginInit(1, pairs)())
	require.NoError(t, finish())
	knock(stranger, Knock{Address: listener}, 0)
	j.exercise()
}

func TestAnotherUserIsRefusedEvenWithTheSecret(t *testing.T) {
	t.Parallel()
	j, stranger, pairs := newJob(t, cell{}), start(t, cell{uid: user}), meeting()
	before, finish := awaitRendezvous(j[0], pairs)
	require.ErrorContains(t, stranger.beginInit(1, pairs)(), "uid")
	require.Zero(t, knock(stranger, Knock{before.Listeners[0], 20, nil}, 0).Bytes)
	require.NoError(t, j[1].beginInit(1, pairs)())
	require.NoError(t, finish())

	before = j[0].census()
	for _, listener := range before.Listeners {
		if listener.Network == "unix" {
			require.Zero(t, knock(stranger, Knock{listener, 20, nil}, 0).Bytes)
		} else { // TCP tells no uid, so the secret alone decides
			knock(stranger, Knock{listener, 20, wrongProof}, 0)
		}
	}
	requireCost(j[0], before, 0)
	j.exercise()
}

func TestStrangersAtATransport(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"vader", "sm", "tcp"} {
		t.Run(name, func(t *testing.T) {
			j, stranger := newJob(t, cell{}), start(t, cell{})
			j.init("transport", name)
			before := j[0].census()
			require.Len(t, before.Listeners, 1)
			listener := before.Listeners[0]
			require.LessOrEqual(t, knock(stranger, Knock{listener, 20, wrongProof}, 0).Bytes, 20*(challengeSize+refusalSize))
			for _, words := range garbage {
				require.LessOrEqual(t, knock(stranger, Knock{listener, 20, words}, 0).Bytes, 20*challengeSize)
			}
			requireCost(j[0], before, 0)
			crowd(stranger, j[0], before, transportPlaces)

			send(j[1], j[0], fresh(large, true))
			stranger.kill()
			requireCost(j[0], before, 4) // the connection, and segments
			send(j[0], j[1], fresh(large, true))
		})
	}
}

func TestSilentStrangersLeaveTheJobDescriptors(t *testing.T) {
	t.Parallel()
	j, stranger, pairs := newJob(t, cell{}), start(t, cell{}), meeting()
	j[0].do("Jail.Limit", Limit{unix.RLIMIT_NOFILE, fewDescriptors})
	before, finish := awaitRendezvous(j[0], pairs)
	knock(stranger, Knock{before.Listeners[0], fewDescriptors + 20, nil}, fewDescriptors)
	require.NoError(t, j[1].beginInit(1, pairs)())
	require.NoError(t, finish())

	for _, listener := range j[0].census().Listeners {
		knock(stranger, Knock{listener, fewDescriptors, nil}, fewDescriptors-1)
	}
	j.exercise()
}
