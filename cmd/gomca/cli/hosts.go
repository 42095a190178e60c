package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/gomca/gomca/cmd/gomca/internal/launch"
	"github.com/gomca/gomca/framework/monitor"
	"github.com/gomca/gomca/params"
)

// hostFlags are run's flags for a job on several hosts.
type hostFlags struct {
	flags *pflag.FlagSet
	hosts launch.Hosts
}

// hostRankVariables are where Kubernetes and Slurm put a host's number.
var hostRankVariables = []string{"JOB_COMPLETION_INDEX", "SLURM_NODEID"}

func addHostFlags(flags *pflag.FlagSet) *hostFlags {
	f := &hostFlags{flags: flags}
	flags.IntVar(&f.hosts.Count, "hosts", 0, "the job spans `H` hosts, with one gomca run on each")
	flags.IntVar(&f.hosts.Rank, "host-rank", 0, "this host's `number`, from 0; the default is $"+strings.Join(hostRankVariables, " or $"))
	flags.StringVar(&f.hosts.Rendezvous, "rendezvous", "", "host 0's `host:port`, where the hosts meet")
	return f
}

// resolve checks the flags and fills in their defaults. It returns nil for a job on one host.
func (f *hostFlags) resolve(set *params.Set) (*launch.Hosts, error) {
	h := f.hosts
	switch {
	case f.flags.Changed("hosts"):
	case f.flags.Changed("host-rank"), f.flags.Changed("rendezvous"):
		return nil, errors.New("--host-rank and --rendezvous need --hosts, the number of hosts")
	default:
		return nil, refuseSeparateJobs(set)
	}
	if h.Count < 1 || h.Count > launch.MaxRanks {
		return nil, fmt.Errorf("--hosts is %d; give a number from 1 to %d", h.Count, launch.MaxRanks)
	}
	var err error
	h.Rank, err = f.hostRank()
	if err != nil || h.Count == 1 {
		return nil, err
	}

	h.Params = set
	h.Rendezvous = cmp.Or(h.Rendezvous, textParam(set, "rendezvous"))
	name, port, _ := net.SplitHostPort(h.Rendezvous)
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || name == "" || strings.ContainsAny(name, "/@") {
		return nil, fmt.Errorf("--hosts needs --rendezvous with host 0's name and a port, as in node1:7000 or [fd00::1]:7000, and has %q", h.Rendezvous)
	}
	h.Secret = textParam(set, "secret")
	if h.Secret == "" {
		return nil, errors.New("--hosts needs the parameter secret; give every launcher the same long, random GOMCA_SECRET")
	}
	return &h, nil
}

func (f *hostFlags) hostRank() (int, error) {
	source, text := "--host-rank", strconv.Itoa(f.hosts.Rank)
	if !f.flags.Changed("host-rank") && f.hosts.Count > 1 {
		text = ""
		for _, source = range hostRankVariables {
			text = os.Getenv(source)
			if text != "" {
				break
			}
		}
	}
	if text == "" {
		return 0, fmt.Errorf("--hosts needs --host-rank, this host's number from 0, since neither %s is set", strings.Join(hostRankVariables, " nor "))
	}
	rank, err := strconv.Atoi(text)
	if err != nil || rank < 0 || rank >= f.hosts.Count {
		return 0, fmt.Errorf("%s gives host %.40s, and with --hosts %d it must be from 0 to %d", source, text, f.hosts.Count, f.hosts.Count-1)
	}
	return rank, nil
}

// textParam returns a string parameter's value, even if it is secret.
func textParam(set *params.Set, name string) string {
	return params.Lookup(name).(*params.Param[string]).Get(set)
}

// refuseSeparateJobs catches parameters that describe a larger job, which run would replace with
// its own. A rank that runs a job of its own has inherited them, and means no such thing.
func refuseSeparateJobs(set *params.Set) error {
	size := params.Lookup("size").(*params.Param[int]).Get(set)
	if size == 1 || textParam(set, "rendezvous") == "" || monitor.InsideRank() {
		return nil
	}
	return errors.New("the parameters size and rendezvous are set (GOMCA_SIZE, GOMCA_RENDEZVOUS), but run would start a separate job on this host; " +
		"for one job on several hosts, give each launcher --hosts, --host-rank and --rendezvous, and otherwise unset them")
}
