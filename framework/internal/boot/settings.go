package boot

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/monitor"
	"github.com/gomca/gomca/params"
)

var (
	rankParam = params.Int("rank", 0, 0, MaxRanks-1,
		"this process's number in its job, from 0; gomca run sets it")
	sizeParam = params.Int("size", 1, 1, MaxRanks,
		"number of ranks in the job; gomca run sets it")
	rendezvousParam = params.String("rendezvous", "",
		"where the ranks meet: a socket path, @abstract-name or host:port, which rank 0 serves; gomca run sets it")
	secretParam = params.String("secret", "",
		"what a process must know to join the job, required with host:port or an abstract name; if empty, rank 0 makes one in a file beside the rendezvous socket",
		params.Secret())
	timeoutParam = params.Duration("init_timeout", time.Minute, time.Millisecond, 7*24*time.Hour,
		"how long Init waits for the other ranks")
	hostParam = params.String("host_id", "",
		"this host's identity, by default the kernel's boot id; ranks that differ in it share no memory")
)

func init() {
	params.Declare(rankParam, sizeParam, rendezvousParam, secretParam, timeoutParam, hostParam)
}

// settings are the parameters of a start, checked against each other.
type settings struct {
	rank, size int
	address    string
	secret     []byte // empty: it is in the file beside the socket
	timeout    time.Duration
	identity
	launcher        int    // its pid, or 0
	claim           string // the value for claimVariable, if variables gave the place
	fromEnvironment bool
	terms           monitor.Terms
	pmi             *pmiSettings // not nil: the ranks meet through it, and address is empty
}

// readSettings finds the process's place. Parameters give it if they are set, and otherwise the variables of the
// innermost launcher do. Processes inherit both kinds of variable, which makes two exceptions:
//
//   - If a rank has run a launcher, that one's ranks ignore the GOMCA_ variables of the outer job.
//   - If an ancestor has claimed the place that the variables describe, this process is a job by itself.
func readSettings(set *params.Set, env environment) (settings, error) {
	s := settings{
		rank:    rankParam.Get(set),
		size:    sizeParam.Get(set),
		address: parseRendezvous(rendezvousParam.Get(set)),
		secret:  []byte(secretParam.Get(set)),
		timeout: timeoutParam.Get(set),
	}
	var err error
	if s.identity, err = readIdentity(hostParam.Get(set)); err != nil {
		return s, err
	}
	if _, err := lineage(); err != nil {
		return s, err
	}

	if set.Isolated() {
		s.launcher = launcherPID(env)
		return s, s.checkParams(set)
	}
	own := []string{"GOMCA_RANK", "GOMCA_SIZE", "GOMCA_RENDEZVOUS"}
	inherited := func(p params.Decl) bool { return p.Value(set).Origin.Source == params.SourceEnvironment }
	s.fromEnvironment = inherited(rankParam) && inherited(sizeParam)
	l, found, conflict := innermostLauncher(env)
	given := rankParam.IsSet(set) || sizeParam.IsSet(set)
	inner := depth(env, l.marks()...) < depth(env, own...) || claimed(env, own) && !claimed(env, l.marks())
	if found && inner && s.fromEnvironment && env(monitor.Variable)+env(claimVariable) != "" {
		// A rank of an outer job has run the launcher. Where that job meets is not ours.
		given, s.fromEnvironment = false, false
		if inherited(rendezvousParam) && depth(env, "GOMCA_RENDEZVOUS") >= depth(env, own...) {
			s.address = ""
		}
	}
	marks := own
	switch {
	case found && !given:
		marks = l.marks()
	case !s.fromEnvironment:
		marks = nil
	}
	if marks != nil {
		if claimed(env, marks) {
			return settings{size: 1, timeout: s.timeout, identity: s.identity}, nil
		}
		s.claim = fmt.Sprint(os.Getpid(), " ", digestOf(env, own), " ", digestOf(env, l.marks()))
	}
	s.launcher = launcherPID(env, marks...)
	if !found || given {
		return s, s.checkParams(set)
	}
	if conflict != nil {
		return s, conflict
	}
	if err := l.place(&s, env); err != nil || s.size == 1 {
		return s, err
	}
	return s, s.checkAddress()
}

// claimVariable is set by a process that takes the place which variables describe. It holds its pid
// and digests of those, so that its children know that the place is not theirs.
const claimVariable = monitor.ClaimVariable

// claimed reports whether another process has taken a place while some variables had our values.
func claimed(env environment, marks []string) bool {
	fields := strings.Fields(env(claimVariable))
	return slices.Contains(fields, digestOf(env, marks)) && fields[0] != strconv.Itoa(os.Getpid())
}

func digestOf(env environment, variables []string) string {
	digest := sha256.New()
	for _, name := range variables {
		fmt.Fprintln(digest, name, env(name))
	}
	return hex.EncodeToString(digest.Sum(nil)[:8])
}

// checkParams is for a place that the parameters give.
func (s *settings) checkParams(set *params.Set) error {
	var missing []string
	if !rankParam.IsSet(set) {
		missing = append(missing, "GOMCA_RANK")
	}
	if !sizeParam.IsSet(set) {
		missing = append(missing, "GOMCA_SIZE")
	}
	if s.address == "" {
		missing = append(missing, "GOMCA_RENDEZVOUS")
	}
	switch {
	case sizeParam.IsSet(set) && s.rank >= s.size:
		return fmt.Errorf("rank %d is out of range for size %d; set GOMCA_RANK from 0 to %d, or raise GOMCA_SIZE", s.rank, s.size, s.size-1)
	case len(missing) == 3, sizeParam.IsSet(set) && s.size == 1:
		return nil
	case len(missing) > 0:
		return fmt.Errorf("the job's settings lack %s; set rank, size and rendezvous together, or none of them, or start the program with `gomca run`", strings.Join(missing, " and "))
	}
	return s.checkAddress()
}

func (s *settings) checkAddress() error {
	switch {
	case unixsock.IsAbstract(s.address) && len(s.secret) == 0:
		return fmt.Errorf("rendezvous %q is an abstract name, which anyone can reach; give every rank the same GOMCA_SECRET, or use a socket path", s.address)
	case !isHostPort(s.address):
		return nil
	case len(s.secret) == 0:
		return fmt.Errorf("rendezvous %q is a network address, which anyone can reach; give every rank the same long, random GOMCA_SECRET", s.address)
	}
	return checkHostPort(s.address)
}

// An identity says where a process runs. Each part is equal for the processes that share it.
type identity struct{ kernel, host, network string }

// readIdentity takes the parameter host_id. For the kernel it prefers the boot id, which containers
// share with their host, to the host's name, which they do not.
//
// It runs before the rendezvous is open, since callers there may take every descriptor. A rank that
// could not read its boot id would seem to be on another host, and the job would listen beyond loopback.
func readIdentity(host string) (identity, error) {
	id, err := bootID()
	kernel := id
	if id == "" {
		name, _ := os.Hostname()
		kernel = "host:" + name
	}
	return identity{kernel, cmp.Or(host, kernel), networkID(id)}, err
}
