package singlecopy

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// A Set is the open mechanisms of one transport. It is safe for concurrent use.
type Set struct {
	params   *params.Set
	members  []*member // by falling priority
	forced   string    // the value of single_copy_mechanism, if that names a mechanism
	index    string    // the cache component
	greeting []byte

	mu    sync.Mutex // guards users, and each member's caches
	users int        // the open connections, and the Set itself until its Close
}

type member struct {
	Mechanism
	name   string
	maps   bool // it has asked for a cache, or declares that it will
	caches map[*Mappings]bool
	closed cache.Stats // the sums of the caches that have closed
}

// Open opens the mechanisms that the parameters select and that can run here, which may be
// none. For [transport.Env.Guests] it opens none, since such peers get no way into our memory.
func Open(env transport.Env) (*Set, error) {
	var components []Component
	var forced string
	var err error
	switch setting := mechanismName(env.Params); {
	case env.Guests, setting == "none", setting == "emulated":
		return openSet(env, nil, "")
	case setting == "auto":
		components, err = framework.Select(env.Params)
	default:
		forced = setting
		if components, err = framework.Candidates(env.Params, forced); err != nil {
			err = forcedError(forced, err)
		}
	}
	if err != nil {
		return nil, err
	}
	return openSet(env, components, forced)
}

// OpenOnly opens one mechanism as if the user had forced it, whatever the parameters select.
func OpenOnly(env transport.Env, c Component) (*Set, error) {
	return openSet(env, []Component{c}, c.Name)
}

func openSet(env transport.Env, components []Component, forced string) (*Set, error) {
	s := &Set{params: env.Params, forced: forced, users: 1}
	addrs := map[string][]byte{}
	for _, c := range components[:min(len(components), transport.MaxVariants)] {
		m, err := c.New(Env{Params: env.Params, Memory: env.Memory, Launcher: env.Launcher, Forced: forced != ""})
		switch {
		case err != nil && forced != "":
			return nil, forcedError(forced, err)
		case errors.Is(err, registry.ErrUnavailable):
			continue
		case err != nil:
			return nil, errors.Join(fmt.Errorf("singlecopy %s: %w", c.Name, err), s.Close())
		}
		s.members = append(s.members, &member{Mechanism: m, name: c.Name, maps: c.Can(Views) || c.Can(Atomics), caches: map[*Mappings]bool{}})
		addrs[c.Name] = m.Addr()
		if len(addrs[c.Name]) > MaxAddr {
			return nil, errors.Join(fmt.Errorf("singlecopy %s has an address of %d bytes, over the limit of %d", c.Name, len(addrs[c.Name]), MaxAddr), s.Close())
		}
	}
	s.greeting, _ = json.Marshal(addrs) // strings and bytes cannot fail
	if len(s.members) == 0 {
		return s, nil
	}
	// A missing cache component is reported now, not at the first long message.
	index, err := s.openIndex()
	if err == nil {
		s.index, err = index.Name(), index.Close()
	}
	if err != nil {
		return nil, errors.Join(errors.New("singlecopy: "+err.Error()), s.Close())
	}
	return s, nil
}

func (s *Set) openIndex() (*cache.Cache, error) { return cache.Open(s.params, cacheName.Get(s.params)) }

// Greeting returns what a peer passes to [Set.Connect].
func (s *Set) Greeting() []byte { return s.greeting }

// Only reports whether the user has narrowed the choice to one mechanism. That one is then used
// even where frames would be faster.
func (s *Set) Only() bool {
	return s.forced != "" || len(s.members) == 1 && framework.Narrowed(s.params)
}

// KeepMapped returns the values for KeepBytes and KeepWindows in [transport.Limits].
func (s *Set) KeepMapped() (bytes, mappings int) {
	if !s.keepsIdle() {
		return 0, 0
	}
	bytes = sizeLimit.Get(s.params)
	if bytes == 0 {
		bytes = 1 << 62
	}
	return bytes / 2, maxEntries.Get(s.params) / 2 // the other half is for messages
}

// keepsIdle is false under pool_debug too, so that a use after release faults.
func (s *Set) keepsIdle() bool { return leavePinned.Get(s.params) && !pool.Debugging(s.params) }

// Caches describes the mappings of each mechanism that maps, summed over its peers.
func (s *Set) Caches() (all []cache.Stats) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.members {
		if m.maps {
			sum := m.closed
			sum.Name, sum.Index = "singlecopy "+m.name, s.index
			for c := range m.caches {
				add(&sum, c.Stats())
			}
			all = append(all, sum)
		}
	}
	return all
}

func add(sum *cache.Stats, s cache.Stats) {
	sum.Hits, sum.Misses, sum.Evictions = sum.Hits+s.Hits, sum.Misses+s.Misses, sum.Evictions+s.Evictions
	sum.Items, sum.Bytes = sum.Items+s.Items, sum.Bytes+s.Bytes
}

// Close must be called once. The mechanisms close when the last connection has closed too.
func (s *Set) Close() (err error) {
	s.mu.Lock()
	s.users--
	last := s.users == 0
	s.mu.Unlock()
	if last {
		for _, m := range s.members {
			err = errors.Join(err, m.Close())
		}
	}
	return err
}
