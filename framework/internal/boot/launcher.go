package boot

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gomca/gomca/framework/internal/unixsock"
)

// An environment returns the value of a variable, or "".
type environment func(name string) string

// A launcher is a program that starts ranks, known by the variables it sets.
type launcher struct {
	name       string
	rank, size string // variables; size is empty if it sets none
	job        string // one that tells its jobs apart, if there is one
	// present, if not nil, must hold besides the rank's variable being set.
	present func(environment) bool
	// meet fills in how the ranks meet when the user has set no rendezvous. It
	// is nil if they cannot.
	meet   func(*settings, environment) error
	remedy string // what else would work, if meet is nil
}

// launchers has those first that usually run inside others.
var launchers = []launcher{
	{name: "Open MPI's mpirun", rank: "OMPI_COMM_WORLD_RANK", size: "OMPI_COMM_WORLD_SIZE", job: "PMIX_NAMESPACE", meet: meetInJobFolder},
	{name: "a PMI launcher", rank: "PMI_RANK", size: "PMI_SIZE", job: "PMI_FD", meet: meetByPMI},
	{
		name: "mpiexec with PMI_PORT, a form of PMI that gomca does not speak", rank: "PMI_ID",
		present: func(env environment) bool { return env("PMI_PORT") != "" }, remedy: "drop -pmi-port",
	},
	{name: "MVAPICH's mpirun_rsh", rank: "MV2_COMM_WORLD_RANK", size: "MV2_COMM_WORLD_SIZE"},
	{name: "Flux without PMI-1", rank: "FLUX_TASK_RANK", size: "FLUX_JOB_SIZE"},
	{name: "jsrun", rank: "JSM_NAMESPACE_RANK", size: "JSM_NAMESPACE_SIZE"},
	{name: "srun without PMI-1", rank: "SLURM_PROCID", size: "SLURM_STEP_NUM_TASKS", job: "SLURM_STEP_ID", present: inSlurmStep, remedy: "use srun --mpi=pmi2"},
	{name: "a launcher that offers only PMIx", rank: "PMIX_RANK"},
	{name: "Cray's PALS", rank: "PALS_RANKID"},
	{name: "Cray's aprun", rank: "ALPS_APP_PE"},
}

const setRendezvous = "give every rank GOMCA_RENDEZVOUS=host:port, naming rank 0's host, and the same GOMCA_SECRET"

// inSlurmStep tells a task of srun from a batch script or an allocation's
// shell, which have SLURM_PROCID too, but no step or one of a reserved number.
func inSlurmStep(env environment) bool {
	const firstReservedStep = 0xfffffff0
	step, err := strconv.ParseInt(env("SLURM_STEP_ID"), 10, 64)
	reserved := err == nil && (step < 0 || step >= firstReservedStep)
	return env("SLURM_STEP_NUM_TASKS") != "" && !reserved
}

func (l launcher) marks() []string { return []string{l.rank, l.size, l.job} }

// innermostLauncher chooses among the launchers whose variables we have, since none removes those of
// the launcher that started it. The innermost is the one whose variables the fewest ancestors have.
// Where that cannot be told, a job of one rank is not chosen over a larger one: conflict says so.
func innermostLauncher(env environment) (inner launcher, found bool, conflict error) {
	present := slices.DeleteFunc(slices.Clone(launchers), func(l launcher) bool {
		return env(l.rank) == "" || l.present != nil && !l.present(env)
	})
	if len(present) == 0 {
		return inner, false, nil
	}
	inner = slices.MinFunc(present, func(a, b launcher) int { return depth(env, a.marks()...) - depth(env, b.marks()...) })
	for _, other := range present {
		if size := env(other.size); env(inner.size) == "1" && size != "1" && size != "" && depth(env, other.marks()...) == depth(env, inner.marks()...) {
			conflict = fmt.Errorf("%s says that the job has 1 rank (%s), and %s that it has %.20s (%s); unset the outer launcher's variables before you run the inner one",
				inner.name, inner.size, other.name, size, other.size)
		}
	}
	return inner, true, conflict
}

// place takes the rank and size from the launcher, and the way to meet unless
// s has a rendezvous.
func (l launcher) place(s *settings, env environment) (err error) {
	if l.size == "" {
		return l.refusal(fmt.Sprintf("set GOMCA_RANK (from %s) and GOMCA_SIZE, and %s", l.rank, setRendezvous))
	}
	if s.size, err = env.number(l.size, 1, MaxRanks); err != nil {
		return fmt.Errorf("started by %s: %w", l.name, err)
	}
	if s.rank, err = env.number(l.rank, 0, s.size-1); err != nil {
		return fmt.Errorf("started by %s: %w", l.name, err)
	}
	switch {
	case s.size == 1 || s.address != "":
		return nil
	case l.meet == nil:
		return l.refusal(setRendezvous)
	}
	if err := l.meet(s, env); err != nil {
		return fmt.Errorf("started by %s: %w; %s", l.name, err, setRendezvous)
	}
	return nil
}

func (l launcher) refusal(remedy string) error {
	if l.remedy != "" {
		remedy = l.remedy + ", or " + remedy
	}
	return fmt.Errorf("started by %s, so the ranks cannot find each other; %s (GOMCA_SIZE=1 runs each process by itself)", l.name, remedy)
}

func (env environment) number(name string, lo, hi int) (int, error) {
	n, err := strconv.Atoi(env(name))
	if err != nil || n < lo || n > hi {
		return 0, fmt.Errorf("%s is %.40q and must be a number from %d to %d", name, env(name), lo, hi)
	}
	return n, nil
}

// meetInJobFolder puts the rendezvous in the folder that mpirun keeps on each
// host. One folder may serve several jobs, which differ in their namespace.
func meetInJobFolder(s *settings, env environment) error {
	local, err := env.number("OMPI_COMM_WORLD_LOCAL_SIZE", 1, s.size)
	folder := env("PMIX_SERVER_TMPDIR")
	switch {
	case err != nil:
		return err
	case local < s.size:
		return fmt.Errorf("the job spans hosts (%d of its %d ranks are on this one), and mpirun passes variables on with -x NAME", local, s.size)
	case folder == "":
		return errors.New("PMIX_SERVER_TMPDIR names no folder for the job")
	}
	job := sha256.Sum256([]byte(env("PMIX_NAMESPACE")))
	s.address = unixsock.Absolute(filepath.Join(folder, fmt.Sprintf("gomca-%x", job[:6])))
	return nil
}

func meetByPMI(s *settings, env environment) error {
	if env("PMI_FD") == "" {
		return errors.New("it gives no PMI_FD, the only form of PMI that gomca speaks")
	}
	fd, err := env.number("PMI_FD", 0, 1<<30)
	if err != nil {
		return err
	}
	s.pmi = &pmiSettings{fd: fd, neighbours: neighbours(s.size, env)}
	return nil
}

// neighbours returns the ranks that the launcher says are on this host, if it does.
func neighbours(size int, env environment) (ranks []int) {
	if local := env("MPI_LOCALNRANKS"); local != "" {
		// Hydra gives only their number. Slurm's list would be of Hydra's proxies.
		for rank := 0; local == strconv.Itoa(size) && rank < size; rank++ {
			ranks = append(ranks, rank)
		}
		return ranks
	}
	for field := range strings.SplitSeq(env("SLURM_GTIDS"), ",") {
		rank, err := strconv.Atoi(field)
		if err != nil || rank < 0 || rank >= size {
			return nil
		}
		ranks = append(ranks, rank)
	}
	return ranks
}
