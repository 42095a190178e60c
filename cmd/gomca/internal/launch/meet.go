package launch

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/monitor"
	"github.com/gomca/gomca/framework/value"
	"github.com/gomca/gomca/params"
)

// Hosts places a launcher among the others of a job that spans hosts.
type Hosts struct {
	Count, Rank int
	// Rendezvous is host 0's host:port. The launchers meet there, and then the ranks.
	Rendezvous string
	Secret     string
	// Params has the user's parameters. Those of the network apply to the launchers too.
	Params *params.Set
}

// An offer is what each launcher tells the others before any rank starts.
type offer struct {
	N                   int
	KeepGoing           bool
	Dump, Report, Trace bool
	Nonce               string // host 0's makes the ranks' secret new
	Fault               *fault // why it cannot start its ranks
}

// meet joins the launchers' own job, in which a host's number is its rank. A launcher that already
// knows that it cannot start its ranks comes too, with the reason, so that the others need not wait
// for a time-out.
func meet(ctx context.Context, cfg Config, unready error) (*cluster, error) {
	h := cfg.Hosts
	set, err := params.Load(h.ownParams()...)
	if err != nil {
		return nil, err
	}
	c, err := comm.Init(monitor.WithTerms(ctx, h.terms()), comm.WithParams(set))
	if err != nil {
		return nil, errors.Join(unready, withoutRank(err))
	}
	limit, _ := time.ParseDuration(params.Lookup("init_timeout").Value(set).Text) // Load has checked it
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	cl := &cluster{comm: c, host: h.Rank}
	cl.offers, err = value.Allgather(ctx, c, offer{
		N: cfg.N, KeepGoing: cfg.KeepGoing, Dump: cfg.DumpAfter > 0, Report: cfg.Report, Trace: cfg.Trace != "",
		Nonce: rand.Text(), Fault: faultOf(onHost(h.Rank, unready)),
	})
	if err == nil {
		err = cl.compareClocks(ctx)
	}
	if err != nil {
		c.Abort(err)
		return nil, errors.Join(unready, fmt.Errorf("meet the other launchers, whose ranks are their hosts' numbers: %w", err))
	}
	if err := cl.numberRanks(); err != nil {
		_ = c.Close()
		return nil, err
	}
	cl.open()
	return cl, nil
}

// ownParams are the parameters of the launchers' job.
func (h *Hosts) ownParams() []params.Option {
	opts := []params.Option{
		params.Isolated(), params.With("transport", "self,tcp"), params.With("host_id", h.id()),
		params.With("rank", strconv.Itoa(h.Rank)), params.With("size", strconv.Itoa(h.Count)),
		params.With("rendezvous", h.Rendezvous), params.With("secret", h.Secret),
	}
	for _, decl := range params.Declared() {
		if name := decl.Name(); h.isSet(name) && (name == "init_timeout" || strings.HasPrefix(name, "transport_tcp_")) {
			opts = append(opts, params.With(name, decl.Value(h.Params).Text))
		}
	}
	if h.onLoopback() {
		opts = append(opts, params.With("transport_tcp_if_include", loopbackPrefixes))
	}
	return opts
}

func (h *Hosts) id() string { return "host-" + strconv.Itoa(h.Rank) }

func (h *Hosts) isSet(name string) bool {
	decl := params.Lookup(name)
	return decl != nil && decl.Value(h.Params).Origin.Source != params.SourceDefault
}

const loopbackPrefixes = "127.0.0.0/8,::1/128"

// onLoopback reports whether the job should keep to loopback, as launchers that meet there can,
// unless the user has chosen interfaces.
func (h *Hosts) onLoopback() bool {
	name, _, _ := net.SplitHostPort(h.Rendezvous)
	address, _ := netip.ParseAddr(name)
	return (address.IsLoopback() || strings.EqualFold(name, "localhost")) &&
		!h.isSet("transport_tcp_if_include") && !h.isSet("transport_tcp_if_exclude")
}

// rankEnviron returns the variables that ranks need only in a job that spans hosts.
func (h *Hosts) rankEnviron() (env []string) {
	if !h.isSet("host_id") {
		env = append(env, "GOMCA_HOST_ID="+h.id())
	}
	if h.onLoopback() {
		env = append(env, "GOMCA_TRANSPORT_TCP_IF_INCLUDE="+loopbackPrefixes)
	}
	return env
}

// rankSecret returns the secret of the ranks' job. It never crosses the network, and it differs
// from the launchers', so that a launcher that comes too late cannot be taken for a rank.
func (cl *cluster) rankSecret(shared string) string {
	mac := hmac.New(sha256.New, []byte(shared))
	mac.Write([]byte("ranks " + cl.offers[0].Nonce))
	return hex.EncodeToString(mac.Sum(nil))
}

// terms are those of the command line. A launcher with a doubled number that comes after the others
// have met finds nobody, or the ranks with their own secret.
func (h *Hosts) terms() monitor.Terms {
	return monitor.Terms{
		Noun: "host", Rank: "--host-rank", Size: "--hosts", Rendezvous: "--rendezvous",
		IfLate: fmt.Sprintf("; if the job is running, another launcher has joined it as host %d", h.Rank),
	}
}

// withoutRank returns the cause of an error about another launcher, since comm calls that one a rank.
func withoutRank(err error) error {
	if peer, ok := errors.AsType[*comm.PeerError](err); ok {
		return peer.Err
	}
	return err
}

// numberRanks checks the offers, with the same result on every host, and gives each host its ranks.
func (cl *cluster) numberRanks() error {
	leader := cl.offers[0]
	for host, o := range cl.offers {
		switch {
		case o.Fault != nil:
			return o.Fault
		case o.KeepGoing != leader.KeepGoing:
			return fmt.Errorf("host %d and host 0 disagree on --keep-going; give it to every launcher or to none", host)
		case o.Dump && !leader.Dump, o.Report && !leader.Report, o.Trace && !leader.Trace:
			return fmt.Errorf("host %d has --dump-after, --report or --trace and host 0 has not; give it to host 0, which writes the result", host)
		}
		cl.spans = append(cl.spans, span{cl.size, cl.size + o.N})
		cl.size += o.N
	}
	if cl.size > MaxRanks {
		return fmt.Errorf("the hosts have %d ranks in all, and the limit is %d; lower -n", cl.size, MaxRanks)
	}
	return nil
}

// clockSamples is how many times each host reads host 0's clock.
const clockSamples = 16

// compareClocks finds how far host 0's clock is ahead of ours. Each reading is taken to be from the
// middle of its round trip, so the shortest trip gives the best, with an error of at most half of it.
func (cl *cluster) compareClocks(ctx context.Context) error {
	reading := make([]int64, 1)
	if cl.host == 0 {
		for i := range clockSamples * (len(cl.offers) - 1) {
			host := 1 + i/clockSamples
			if _, err := cl.comm.Recv(ctx, host, tagClock, nil); err != nil {
				return err
			}
			reading[0] = time.Now().UnixNano()
			if err := comm.Send(ctx, cl.comm, host, tagClock, reading); err != nil {
				return err
			}
		}
		return nil
	}
	type sample struct{ trip, offset time.Duration }
	samples := make([]sample, clockSamples)
	for i := range samples {
		start := time.Now()
		if _, err := cl.comm.Sendrecv(ctx, 0, tagClock, nil, 0, tagClock, comm.AsBytes(reading)); err != nil {
			return err
		}
		trip := time.Since(start)
		samples[i] = sample{trip, time.Unix(0, reading[0]).Sub(start.Add(trip / 2))}
	}
	cl.offset = slices.MinFunc(samples, func(a, b sample) int { return cmp.Compare(a.trip, b.trip) }).offset
	return nil
}
