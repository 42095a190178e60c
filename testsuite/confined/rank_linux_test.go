package confined

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/rpc"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry/info"
)

// servingVar marks a process that serves calls instead of running tests.
const servingVar = "GOMCATEST_CONFINED"

// patience ends a call that would otherwise hang.
const patience = 30 * time.Second

func TestMain(m *testing.M) {
	if os.Getenv(servingVar) == "" {
		os.Exit(m.Run())
	}
	server := rpc.NewServer()
	if err := errors.Join(server.Register(new(Rank)), server.Register(new(Jail)), server.Register(new(Stranger))); err != nil {
		panic(err)
	}
	server.ServeConn(pipes{os.NewFile(3, "calls"), os.NewFile(4, "answers")})
}

type pipes struct {
	io.ReadCloser
	io.Writer
}

// None is the argument or result of a method that has none.
type None = bool

// A Rank is the program under test. Its methods run in a child process.
type Rank struct {
	mu      sync.Mutex
	comm    *comm.Comm
	window  []byte
	pending func() error
}

func load(pairs []string) (*params.Set, error) {
	opts := []params.Option{params.Isolated()}
	for pair := range slices.Chunk(pairs, 2) {
		opts = append(opts, params.With(pair[0], pair[1]))
	}
	return params.Load(opts...)
}

// with runs f, one at a time, with a context that ends a hang.
func (r *Rank) with(f func(context.Context) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return f(ctx)
}

// Init takes parameters as name, value pairs.
func (r *Rank) Init(pairs []string, _ *None) error {
	return r.with(func(ctx context.Context) error {
		set, err := load(pairs)
		if err == nil {
			r.comm, err = comm.Init(ctx, comm.WithParams(set))
		}
		return err
	})
}

func (r *Rank) Close(None, *None) error {
	return r.with(func(context.Context) error { return r.comm.Close() })
}

// Info returns what gomca info prints.
func (r *Rank) Info(pairs []string, report *string) error {
	set, err := load(pairs)
	if err != nil {
		return err
	}
	var text strings.Builder
	err = info.Write(&text, set, info.Query{})
	*report = strings.Join(strings.Fields(text.String()), " ")
	return err
}

// A Load is Size bytes of the pattern Seed, and where they go.
type Load struct {
	Size, Seed int
	Alloc      bool   // held in Alloc memory
	Key        []byte // the window, for one-sided calls
}

// pattern repeats with a prime period, so a misplaced piece shows.
func (l Load) pattern() []byte {
	var period [1021]byte
	_, _ = rand.NewChaCha8([32]byte{byte(l.Seed), byte(l.Seed >> 8)}).Read(period[:])
	return bytes.Repeat(period[:], l.Size/len(period)+1)[:l.Size]
}

func (l Load) verify(buf []byte) error {
	if !bytes.Equal(buf[:l.Size], l.pattern()) {
		return fmt.Errorf("the %d bytes are not those of pattern %d", l.Size, l.Seed)
	}
	return nil
}

// A Route is how the latest bytes moved between the two ranks of a job.
type Route struct {
	Transport, CopyPath string
	FastBox             bool
}

func (r *Rank) peer() int { return (r.comm.Rank() + r.comm.Size()/2) % r.comm.Size() }

func (r *Rank) Route(_ None, route *Route) error {
	return r.with(func(context.Context) error {
		p := r.comm.Stats().Peers[r.peer()]
		*route = Route{p.Transport, p.CopyPath, p.Counters["fast_box_bytes"] > 0}
		return nil
	})
}

// buffer returns zeros, which last as long as the process.
func (r *Rank) buffer(l Load) ([]byte, error) {
	if l.Alloc {
		return r.comm.Alloc(l.Size)
	}
	return make([]byte, l.Size), nil
}

// withBuffer is with for a call that needs a buffer.
func (r *Rank) withBuffer(l Load, f func(context.Context, []byte) error) error {
	return r.with(func(ctx context.Context) error {
		buf, err := r.buffer(l)
		if err != nil {
			return err
		}
		return f(ctx, buf)
	})
}

func (r *Rank) Send(l Load, _ *None) error {
	return r.withBuffer(l, func(ctx context.Context, buf []byte) error {
		copy(buf, l.pattern())
		return r.comm.Send(ctx, r.peer(), 0, buf)
	})
}

func (r *Rank) Recv(l Load, _ *None) error {
	return r.withBuffer(l, func(ctx context.Context, buf []byte) error {
		if _, err := r.comm.Recv(ctx, r.peer(), 0, buf); err != nil {
			return err
		}
		return l.verify(buf)
	})
}

func (r *Rank) Barrier(None, *None) error {
	return r.with(func(ctx context.Context) error { return r.comm.Barrier(ctx) })
}

func (r *Rank) Probe(None, *None) error {
	return r.with(func(ctx context.Context) error {
		_, err := r.comm.Probe(ctx, r.peer(), 0)
		return err
	})
}

// Isend starts a send for Wait.
func (r *Rank) Isend(l Load, _ *None) error {
	return r.with(func(context.Context) error {
		request := r.comm.Isend(context.Background(), r.peer(), 0, l.pattern())
		r.pending = func() error {
			_, err := request.Wait()
			return err
		}
		return nil
	})
}

// Irecv starts a receive for Wait. It polls for a moment, in which a receiver
// tries to take the message from a sender that does not stream it.
func (r *Rank) Irecv(l Load, _ *None) error {
	return r.withBuffer(l, func(ctx context.Context, buf []byte) error {
		request := r.comm.Irecv(context.Background(), r.peer(), 0, buf)
		r.pending = func() error {
			if _, err := request.Wait(); err != nil {
				return err
			}
			return l.verify(buf)
		}
		ctx, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		defer cancel()
		if _, err := r.comm.Probe(ctx, r.peer(), 1); !errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("a probe for a tag that is never sent: %w", err)
		}
		return nil
	})
}

func (r *Rank) Wait(None, *None) error {
	return r.with(func(context.Context) error { return r.pending() })
}

// Expose opens a window of zeros.
func (r *Rank) Expose(l Load, key *[]byte) error {
	return r.withBuffer(l, func(_ context.Context, buf []byte) error {
		w, err := r.comm.Expose(buf, pool.ReadWrite)
		if err == nil {
			r.window, *key = buf, w.Key()
		}
		return err
	})
}

// Holds checks the start of the latest window.
func (r *Rank) Holds(l Load, _ *None) error {
	return r.with(func(context.Context) error {
		// The test orders this with a Put by frames from outside the process. The lock
		// that Stats takes shows the race detector that order.
		r.comm.Stats()
		defer r.comm.Stats()
		return l.verify(r.window)
	})
}

func (r *Rank) Put(l Load, _ *None) error {
	return r.with(func(ctx context.Context) error { return r.comm.Put(ctx, l.Key, 0, l.pattern()) })
}

func (r *Rank) Get(l Load, _ *None) error {
	return r.with(func(ctx context.Context) error {
		buf := make([]byte, l.Size)
		if err := r.comm.Get(ctx, l.Key, 0, buf); err != nil {
			return err
		}
		return l.verify(buf)
	})
}

func (r *Rank) Attach(l Load, _ *None) error {
	return r.with(func(ctx context.Context) error {
		view, err := r.comm.Attach(ctx, l.Key)
		if err != nil {
			return err
		}
		return errors.Join(l.verify(view.Bytes()), view.Close())
	})
}
