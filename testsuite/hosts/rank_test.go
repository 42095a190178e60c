//go:build linux

package hosts

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

// A rank is this binary, started again with rankArg and name, value pairs. It
// reports on Init, then on each order that it reads, and closes at end of file.
const rankArg = "rank"

type verb string

const (
	exchange verb = "exchange" // checked messages with each of Peers
	listen   verb = "listen"   // wait for a message that never comes
	flood    verb = "flood"    // send until that fails
	drain    verb = "drain"    // receive a flood until that fails, and report its first message too
	shrink   verb = "shrink"   // a Shrink whose result must be Peers, and a Barrier there
)

type order struct {
	Verb  verb
	Peers []int
}

type report struct {
	Error      string
	Gone       []int    // the rank that Error says is gone
	Transports []string // by rank
	Tap        tap
}

// A tap is what a client needs to dial a rank's tcp port.
type tap struct{ Addr, Secret []byte }

var tapped tap

// registerTap adds the transport "tapped", which is tcp with its tap in the reports.
func registerTap() {
	transport.Register(transport.Component{
		Name: "tapped", Priority: 1, Help: "tcp that tells the test its address",
		Check: func(set *params.Set) error {
			if !useTap.Get(set) {
				return errors.New("not asked for")
			}
			return nil
		},
		Params: []params.Decl{useTap},
		New: func(env transport.Env) (transport.Transport, error) {
			t, err := openTCP(env)
			if err == nil {
				tapped = tap{t.Addr(), env.Secret}
			}
			return t, err
		},
	})
}

var useTap = params.Bool("transport_tapped_use", false, "take part")

func openTCP(env transport.Env) (transport.Transport, error) {
	tcp, err := transport.Lookup(env.Params, "tcp")
	if err != nil {
		return nil, err
	}
	return tcp.New(env)
}

func TestMain(m *testing.M) {
	var err error
	switch {
	case len(os.Args) > 1 && os.Args[1] == rankArg:
		err = serve(context.Background(), os.Args[2:])
	case len(os.Args) > 2 && os.Args[1] == launchedArg:
		err = comm.Run(context.Background(), role(os.Args[2]).play)
	default:
		// The parallel tests mostly wait for links and time-outs, so they need not take turns for the processors.
		_ = flag.Set("test.parallel", "32") // the command line overrides it
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serve(ctx context.Context, pairs []string) error {
	registerTap()
	opts := []params.Option{params.Isolated()}
	for pair := range slices.Chunk(pairs, 2) {
		opts = append(opts, params.With(pair[0], pair[1]))
	}
	set, err := params.Load(opts...)
	if err != nil {
		return err
	}
	c, err := comm.Init(ctx, comm.WithParams(set))
	tell(c, err)
	if err != nil {
		return err
	}
	for orders := json.NewDecoder(os.Stdin); ; {
		var o order
		if err := orders.Decode(&o); errors.Is(err, io.EOF) {
			return c.Close()
		} else if err != nil {
			return err
		}
		tell(c, obey(ctx, c, o))
	}
}

func tell(c *comm.Comm, err error) {
	r := report{Tap: tapped}
	if err != nil {
		r.Error = err.Error()
	}
	if peer := new(comm.PeerError); errors.As(err, &peer) && errors.Is(err, comm.ErrPeerGone) {
		r.Gone = []int{peer.Rank}
	}
	if c != nil {
		for _, peer := range c.Stats().Peers {
			r.Transports = append(r.Transports, peer.Transport)
		}
	}
	_ = json.NewEncoder(os.Stdout).Encode(r) // the test notices a missing report
}

func obey(ctx context.Context, c *comm.Comm, o order) (err error) {
	const floodTag, silentTag = 100, 101
	switch buf := make([]byte, 1<<10); o.Verb {
	case exchange:
		return exchangeWith(ctx, c, o.Peers)
	case shrink:
		return shrinkTo(ctx, c, o.Peers)
	case listen:
		_, err = c.Recv(ctx, o.Peers[0], silentTag, nil)
	case flood:
		for ; err == nil; time.Sleep(time.Millisecond) { // paced, to leave the cores to other tests
			err = c.Send(ctx, o.Peers[0], floodTag, buf)
		}
	case drain:
		_, err = c.Recv(ctx, o.Peers[0], floodTag, buf)
		for tell(c, err); err == nil; {
			_, err = c.Recv(ctx, o.Peers[0], floodTag, buf)
		}
	}
	return err
}

func shrinkTo(ctx context.Context, c *comm.Comm, members []int) error {
	c, err := c.Shrink(ctx)
	if err != nil {
		return err
	}
	var got []int
	for rank := range c.Size() {
		got = append(got, c.WorldRank(rank))
	}
	if !slices.Equal(got, members) {
		return fmt.Errorf("shrank to %v", got)
	}
	return c.Barrier(ctx)
}

func exchangeWith(ctx context.Context, c *comm.Comm, peers []int) error {
	sizes := []int{0, 8, 5000, 300<<10 + 1}
	message := func(from, to, size int) []byte {
		return noise(size, byte(from<<4|to))
	}
	var sends []comm.Request
	for _, peer := range peers {
		for tag, size := range sizes {
			sends = append(sends, c.Isend(ctx, peer, tag, message(c.Rank(), peer, size)))
		}
	}
	for _, peer := range peers {
		for tag, size := range sizes {
			got, _, err := c.RecvBytes(ctx, peer, tag)
			if err != nil {
				return err
			}
			if !bytes.Equal(got, message(peer, c.Rank(), size)) {
				return fmt.Errorf("the %d bytes from rank %d differ", size, peer)
			}
		}
	}
	return comm.WaitAll(sends...)
}

func noise(size int, seed byte) []byte {
	buf := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(buf) // never fails
	return buf
}

// A process is a rank as the test sees it.
type process struct {
	t       *testing.T
	rank    int
	cmd     *exec.Cmd
	orders  io.WriteCloser
	pipe    *os.File
	reports *json.Decoder
}

const (
	ranks          = 4
	rendezvousPort = 7000
	secret         = "the secret of this job"
)

// start runs one rank of four, whose rank 0 serves the rendezvous at an address.
func (h *host) start(rank int, rendezvous netip.Addr, pairs ...string) *process {
	t := h.t
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	argv := slices.Concat(strings.Fields(os.Getenv("GOMCATEST_EXEC")), []string{
		self, rankArg, "rank", strconv.Itoa(rank), "size", strconv.Itoa(ranks), "host_id", "host" + strconv.Itoa(h.index),
		"rendezvous", netip.AddrPortFrom(rendezvous, rendezvousPort).String(), "secret", secret,
	}, pairs)
	p := &process{t: t, rank: rank, cmd: exec.Command(argv[0], argv[1:]...)}
	p.orders, err = p.cmd.StdinPipe()
	require.NoError(t, err)
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer w.Close()
	p.pipe, p.reports = r, json.NewDecoder(r)
	p.cmd.Stdout, p.cmd.Stderr = w, t.Output()
	p.cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, h.do(p.cmd.Start))
	t.Cleanup(func() {
		_, _, _ = p.cmd.Process.Kill(), p.cmd.Wait(), r.Close() // it may have ended already
	})
	return p
}

func (p *process) order(v verb, peers ...int) {
	p.t.Helper()
	require.NoError(p.t, json.NewEncoder(p.orders).Encode(order{v, peers}))
}

func (p *process) report() (r report) {
	p.t.Helper()
	require.NoError(p.t, p.pipe.SetReadDeadline(time.Now().Add(patience)))
	require.NoError(p.t, p.reports.Decode(&r), "no report from rank %d", p.rank)
	return r
}

func (p *process) succeeds() report {
	p.t.Helper()
	r := p.report()
	require.Empty(p.t, r.Error, "rank %d", p.rank)
	return r
}

// A job has ranks 0 and 1 on the first host, and 2 and 3 on the second.
type job [ranks]*process

// startJob returns when every rank has joined. The rendezvous is in the given network.
func startJob(hosts [2]*host, network netip.Prefix, pairs ...string) (j job) {
	hosts[0].t.Helper()
	for rank := range j {
		j[rank] = hosts[rank/2].start(rank, hosts[0].in(network), pairs...)
	}
	for _, p := range j {
		p.succeeds()
	}
	return j
}

// exchange has every pair exchange messages, by vader within a host and by tcp between them.
func (j job) exchange() {
	j[0].t.Helper()
	for _, p := range j {
		p.order(exchange, 0, 1, 2, 3)
	}
	for rank, want := range [ranks][]string{
		{"self", "vader", "tcp", "tcp"},
		{"vader", "self", "tcp", "tcp"},
		{"tcp", "tcp", "self", "vader"},
		{"tcp", "tcp", "vader", "self"},
	} {
		require.Equal(j[0].t, want, j[rank].succeeds().Transports, "rank %d", rank)
	}
}

// finish has every rank close and exit cleanly.
func (j job) finish() {
	j[0].t.Helper()
	for _, p := range j {
		require.NoError(p.t, p.orders.Close())
	}
	for _, p := range j {
		watchdog := time.AfterFunc(patience, func() { _ = p.cmd.Process.Kill() })
		require.NoError(p.t, p.cmd.Wait(), "rank %d", p.rank)
		watchdog.Stop()
	}
}
