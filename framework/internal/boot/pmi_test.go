package boot

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A fakeLauncher serves PMI-1 as strictly as the real ones do: it shows a value
// only after a barrier, and cuts long ones short.
type fakeLauncher struct {
	t            *testing.T
	name         string
	size, values int

	mu             sync.Mutex
	pending, store map[string]string
	waiting        []net.Conn
	finalized      int
}

func newFakeLauncher(t *testing.T, size, values int) *fakeLauncher {
	return &fakeLauncher{t: t, name: strings.Repeat(rand.Text(), 9), size: size, values: values, pending: map[string]string{}}
}

// join starts a rank on a new socket pair. Each stands for a process, so it
// goes past the rule of one start for each.
func (f *fakeLauncher) join(ctx context.Context, rank int) (*Job, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	conn, err := inherit(fds[0])
	if err = errors.Join(err, unix.Close(fds[0])); err != nil {
		return nil, err
	}
	finalized := make(chan bool, 1)
	go func() { finalized <- f.serve(conn) }()
	f.t.Cleanup(func() {
		_ = conn.Close()
		if !<-finalized {
			assert.NoError(f.t, unix.Close(fds[1]))
		}
	})
	all := neighbours(f.size, variables(fmt.Sprint("MPI_LOCALNRANKS=", f.size)))
	j := &Job{Rank: rank, Size: f.size, Timeout: time.Minute}
	return j, j.join(ctx, settings{rank: rank, size: f.size, pmi: &pmiSettings{fd: fds[1], neighbours: all}}, openPMI)
}

func (f *fakeLauncher) serve(conn net.Conn) (finalized bool) {
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		assert.Less(f.t, len(lines.Text()), 1023)
		request := parsePMIReply(lines.Text())
		finalized = request["cmd"] == "finalize"
		f.answer(conn, request)
	}
	return finalized
}

func (f *fakeLauncher) answer(conn net.Conn, request map[string]string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	key, value := request["kvsname"]+" "+request["key"], request["value"]
	switch request["cmd"] {
	case "init":
		fmt.Fprintln(conn, "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0")
	case "get_maxes":
		fmt.Fprintf(conn, "vallen_max=%d cmd=maxes kvsname_max=256 keylen_max=64\n", f.values)
	case "get_my_kvsname":
		fmt.Fprintln(conn, "cmd=my_kvsname kvsname="+f.name)
	case "put":
		assert.NotContains(f.t, f.pending, key)
		assert.Less(f.t, len(request["key"]), minPMIField)
		f.pending[key] = value[:min(len(value), f.values-1, 900)]
		fmt.Fprintln(conn, "cmd=put_result rc=0 msg=success")
	case "barrier_in":
		f.waiting = append(f.waiting, conn)
		if len(f.waiting) == f.size {
			f.store = maps.Clone(f.pending)
			for _, c := range f.waiting {
				fmt.Fprintln(c, "cmd=barrier_out")
			}
			f.waiting = nil
		}
	case "get":
		if value, ok := f.store[key]; ok {
			fmt.Fprintln(conn, "cmd=get_result value="+value)
		} else {
			fmt.Fprintln(conn, "cmd=get_result rc=-1 msg=no such key")
		}
	case "finalize":
		f.finalized++
		fmt.Fprintln(conn, "cmd=finalize_ack")
	default:
		f.t.Errorf("unknown request %v", request)
	}
}

func (f *fakeLauncher) counts() (waiting, finalized int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.waiting), f.finalized
}

func TestPMIStart(t *testing.T) {
	const size = 4
	want := [][]byte{{}, []byte("a =\n"), bytes.Repeat([]byte{0xff}, 675), bytes.Repeat([]byte("0123"), MaxEntry/4)}
	for _, values := range []int{minPMIField, 1024, 1 << 20} {
		f := newFakeLauncher(t, size, values)
		var secrets [size]string
		require.NoError(t, errors.Join(together(size, func(rank int) error {
			j, err := f.join(t.Context(), rank)
			if err != nil {
				return err
			}
			secrets[rank] = string(j.Secret)
			entries, err := j.Exchange(t.Context(), want[rank])
			assert.Equal(t, want, entries)
			return err
		})...))
		require.Len(t, secrets[0], 32)
		require.Equal(t, [size]string{secrets[0], secrets[0], secrets[0], secrets[0]}, secrets)
		_, finalized := f.counts()
		require.Equal(t, size, finalized)
	}
}

func TestPMIRankGivesUp(t *testing.T) {
	f := newFakeLauncher(t, 3, 1024)
	errs := together(3, func(rank int) error {
		j, err := f.join(t.Context(), rank)
		if err != nil {
			return err
		}
		if rank == 1 {
			return j.Close()
		}
		_, err = j.Exchange(t.Context(), nil)
		return err
	})
	require.NoError(t, errs[1])
	for _, err := range []error{errs[0], errs[2]} {
		gone, ok := errors.AsType[*GoneError](err)
		require.True(t, ok, err)
		require.Equal(t, 1, gone.Rank)
	}
}

// An expiry is a context whose deadline passes when the test says so.
type expiry struct {
	context.Context
	done chan struct{}
}

func (e expiry) Done() <-chan struct{} { return e.done }

func (e expiry) Err() error {
	select {
	case <-e.done:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

func TestPMITimeoutNamesRank(t *testing.T) {
	f := newFakeLauncher(t, 3, 1024)
	ctx := expiry{context.Background(), make(chan struct{})}
	go func() {
		for waiting := 0; waiting < 2 && t.Context().Err() == nil; waiting, _ = f.counts() {
			runtime.Gosched()
		}
		close(ctx.done)
	}()
	want := "rank 2 did not arrive"
	if runtime.GOOS != "linux" {
		want = "not all 3 ranks arrived"
	}
	for _, err := range together(2, func(rank int) error {
		_, err := f.join(ctx, rank)
		return err
	}) {
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, want)
	}
}

// A recital is a launcher that says its lines whatever it is asked.
type recital struct {
	net.Conn
	lines io.Reader
}

func (r recital) Read(p []byte) (int, error) { return r.lines.Read(p) }
func (recital) Write(p []byte) (int, error)  { return len(p), nil }

const greeting = "cmd=response_to_init\ncmd=maxes keylen_max=64 vallen_max=1024\ncmd=my_kvsname kvsname=k\n"

func recite(replies string) ([]byte, error) {
	c := newPMIConn(recital{lines: strings.NewReader(replies)})
	if err := c.greet(context.Background()); err != nil {
		return nil, err
	}
	if err := c.putEntry(context.Background(), "k", nil); err != nil {
		return nil, err
	}
	return c.getEntry(context.Background(), "k")
}

const beforeValue = greeting + "cmd=put_result\ncmd=get_result "

var badReplies = map[string]string{
	"":                                 "hung up",
	"cmd=response_to_init rc=-1\n":     "refuses",
	"cmd=abort\n":                      "not response_to_init",
	strings.Repeat("x", maxPMIReply+1): "over 4096 bytes",
	strings.Replace(greeting, "1024", "8", 1):               "at least 32",
	strings.Replace(greeting, "name=k", "name=", 1):         "store's name",
	beforeValue + "value=9999.SECRET\n":                     "no valid length",
	beforeValue + "value=2.SECRET\n":                        "damaged",
	beforeValue + "value=8.SECRET\ncmd=get_result value=\n": "empty",
}

func TestPMIBadReplies(t *testing.T) {
	for replies, want := range badReplies {
		_, err := recite(replies)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "SECRET")
	}
}

func FuzzPMIReplies(f *testing.F) {
	f.Add(beforeValue + "value=4.QU\ncmd=get_result rc=0 value=JD\n")
	for replies := range badReplies {
		f.Add(replies)
	}
	f.Fuzz(func(t *testing.T, replies string) {
		entry, err := recite(replies)
		require.LessOrEqual(t, len(entry), MaxEntry)
		if err != nil {
			require.Less(t, len(err.Error()), 2048)
		}
	})
}
