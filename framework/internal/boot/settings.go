package boot

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/gomca/gomca/framework/internal/unixsock"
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
	host       string
	marks      []string     // the variables by which the launcher gave us our place
	pmi        *pmiSettings // not nil: the ranks meet through it, and address is empty
}

func readSettings(set *params.Set, env environment) (settings, error) {
	s := settings{
		rank:    rankParam.Get(set),
		size:    sizeParam.Get(set),
		address: strings.TrimPrefix(rendezvousParam.Get(set), "unix://"),
		secret:  []byte(secretParam.Get(set)),
		timeout: timeoutParam.Get(set),
		host:    hostParam.Get(set),
		marks:   []string{"GOMCA_RANK", "GOMCA_RENDEZVOUS"},
	}
	if s.host == "" {
		var err error
		if s.host, err = hostID(); err != nil {
			return s, err
		}
	}

	if l, ok := findLauncher(env); ok && !rankParam.IsSet(set) && !sizeParam.IsSet(set) && !set.Isolated() {
		s.marks = []string{l.rank, l.size, "PMIX_NAMESPACE"}
		if err := l.place(&s, env); err != nil || s.size == 1 {
			return s, err
		}
		return s, s.checkAddress()
	}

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
		return s, fmt.Errorf("rank %d is out of range for size %d; set GOMCA_RANK from 0 to %d, or raise GOMCA_SIZE", s.rank, s.size, s.size-1)
	case len(missing) == 3, sizeParam.IsSet(set) && s.size == 1:
		return s, nil
	case len(missing) > 0:
		return s, fmt.Errorf("the job's settings lack %s; set rank, size and rendezvous together, or none of them, or start the program with `gomca run`", strings.Join(missing, " and "))
	}
	return s, s.checkAddress()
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

// hostID prefers the boot id, which containers share with their host, to the
// host's name, which they do not.
func hostID() (string, error) {
	id, err := bootID()
	switch {
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		return "", err // by its name, this rank would seem to be on another host
	case id != "":
		return id, nil
	}
	name, _ := os.Hostname()
	return "host:" + name, nil
}
