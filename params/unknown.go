package params

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
)

var strict = Bool("strict", false, "make an unknown parameter name an error, not a warning")

func init() { Declare(strict) }

// One file or environment serves programs that link different parts of gomca.
// These tables tell the names of an absent part from mistakes.
var (
	// parts are the first words of the names that gomca's own packages declare.
	parts = strings.Fields(`comm netconn plugin transport pool cache coll registrar singlecopy`)
	// bareNames are the names that they declare without a prefix.
	bareNames = strings.Fields(`rank size rendezvous secret init_timeout host_id spin verbose
		rcache_name size_limit leave_pinned print_stats mpi_leave_pinned opal_leave_pinned single_copy_mechanism log_attach_align`)
	// retiredNames are the names that a release has declared, and that nothing declares now.
	retiredNames = strings.Fields(`transport_vader_pull_min btl_vader_pull_min`)
	// openMPIPrefixes are Open MPI's projects and frameworks.
	//nolint:misspell // one of them resembles an English word
	openMPIPrefixes = strings.Fields(`accelerator allocator bml btl coll ess fbtl fcoll fs hook hwloc io iof
		mca memory mpi mpool mtl odls ompi oob op opal orte osc oshmem part plm pmix pml prte ras rcache
		rmaps routed sharedfp shmem smsc spml topo
		atomic backtrace bfrops common compress crcp crs dl errmgr event filem gds grpcomm if installdirs memchecker
		memcpy memheap patcher pcompress pif plog pnet preg prtereachable psec psensor pstat ptl reachable regx rml
		rtc rte schizo scoll sshmem state threads timer vprotocol`)
	// openMPIOnly are the first words of Open MPI's names that are so like ours as to pass for mistakes:
	// its other components, and parameters of the components that both have.
	openMPIOnly = strings.Fields(`btl_ofi btl_openib btl_portals4 btl_smcuda btl_uct btl_ugni btl_usnic
		coll_acoll coll_adapt coll_cuda coll_ftagree coll_han coll_hcoll coll_inter coll_libnbc coll_sync coll_ucc coll_xhc
		rcache_gpusm rcache_grdma rcache_rgpusm rcache_udreg smsc_knem
		btl_tcp_port_min_v6 btl_tcp_port_range_v6`)
)

// Unused is a setting that no declared parameter answers to.
type Unused struct {
	Name    string
	Origin  Origin
	Nearest string // the known name that was probably meant, if there is one
	Kind    UnusedKind
	_       struct{}
}

// UnusedKind says why a setting has no effect.
type UnusedKind int

const (
	// Unknown is a name that is probably a mistake. It gets a warning.
	Unknown UnusedKind = iota
	// ForOpenMPI is a name meant for Open MPI. It is an error only under strict.
	ForOpenMPI
	// NotLinked is a name for a part of gomca that this program lacks.
	NotLinked
	// Retired is the name of a parameter that gomca no longer has. It is never an error.
	Retired
)

// String says where the setting was written and why it has no effect.
func (u Unused) String() string {
	switch {
	case u.Kind == ForOpenMPI:
		return fmt.Sprintf("%s: parameter %s is meant for Open MPI", u.Origin, u.Name)
	case u.Kind == NotLinked:
		return fmt.Sprintf("%s: parameter %s is for a part of gomca that is not in this program", u.Origin, u.Name)
	case u.Kind == Retired:
		return fmt.Sprintf("%s: parameter %s no longer has any effect, and can be removed", u.Origin, u.Name)
	case u.Nearest != "" && u.Origin.Source == SourceEnvironment:
		return fmt.Sprintf("%s: unknown parameter %s; did you mean %s? Its variable is %s", u.Origin, u.Name, u.Nearest, variablePrefix+strings.ToUpper(u.Nearest))
	case u.Nearest != "":
		return fmt.Sprintf("%s: unknown parameter %s; did you mean %s?", u.Origin, u.Name, u.Nearest)
	default:
		return fmt.Sprintf("%s: unknown parameter %s; gomca info lists the known ones", u.Origin, u.Name)
	}
}

// Unused returns the settings in s that no parameter declared so far answers
// to, one for each name, from the lowest source to the highest.
func (s *Set) Unused() []Unused {
	if s == nil {
		var err error
		if s, err = gather(nil); err != nil {
			return nil
		}
	}
	var known []string
	for _, d := range Declared() {
		known = append(known, table.namesOf(d.declared())...)
	}
	var unused []Unused
	for _, e := range slices.SortedFunc(maps.Values(s.entries), func(a, b entry) int { return a.Order - b.Order }) {
		if !slices.Contains(known, e.Name) {
			unused = append(unused, classify(e, known))
		}
	}
	return unused
}

func classify(e entry, known []string) Unused {
	nearest, typos := nearest(e.Name, known)
	u := Unused{Name: e.Name, Origin: e.Origin, Nearest: nearest}
	declaredUnder := func(prefix string) bool {
		return slices.ContainsFunc(known, func(k string) bool { return hasWords(k, prefix) })
	}
	words := strings.SplitN(e.Name, "_", 3)
	ours := slices.ContainsFunc(parts, func(part string) bool { return slices.Contains(table.namesOf(&declaration{name: part}), words[0]) })
	// Open MPI and absent components have many names that resemble ours, so only a near miss is a mistake.
	nearMiss := nearest != "" && typos <= min(2, len(e.Name)/6)
	switch {
	case slices.Contains(retiredNames, e.Name):
		u.Kind, u.Nearest = Retired, ""
	case slices.Contains(bareNames, e.Name), ours && !declaredUnder(words[0]):
		u.Kind, u.Nearest = NotLinked, ""
	case slices.Contains(openMPIPrefixes, e.Name), slices.ContainsFunc(openMPIOnly, func(prefix string) bool { return e.Name == prefix || hasWords(e.Name, prefix) }):
		u.Kind, u.Nearest = ForOpenMPI, ""
	case nearMiss:
	case strings.HasPrefix(e.Origin.Name, variablePrefix+"MCA_"): // after Open MPI's OMPI_MCA_
		u.Nearest = cmp.Or(nearest, strings.TrimPrefix(e.Name, "mca_"))
	case slices.Contains(openMPIPrefixes, words[0]):
		u.Kind, u.Nearest = ForOpenMPI, ""
	case ours && len(words) == 3 && !declaredUnder(words[0]+"_"+words[1]) && !abbreviates(e.Name, nearest):
		u.Kind, u.Nearest = NotLinked, "" // another component's
	}
	return u
}

// warned holds the names that this process has warned about.
var warned sync.Map

// Validate checks s against the parameters declared by now. The registry calls
// it before each selection, when plugins have declared theirs. A bad value is
// an error. An [Unknown] name is logged through log/slog, once per process.
// When the parameter strict is on, Unknown and [ForOpenMPI] names are errors.
func (s *Set) Validate() error {
	s, err := Resolve(s)
	if err != nil {
		return err
	}
	errs := []error{s.checkValues()}
	refuse := strict.Get(s)
	for _, u := range s.Unused() {
		switch {
		case refuse && (u.Kind == Unknown || u.Kind == ForOpenMPI):
			errs = append(errs, fmt.Errorf("%s (an error because strict is on)", u))
		case u.Kind == Unknown:
			if _, again := warned.LoadOrStore(u.Name, true); !again {
				slog.Warn("gomca: " + u.String())
			}
		}
	}
	return errors.Join(errs...)
}
