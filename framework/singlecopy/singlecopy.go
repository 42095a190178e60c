// Package singlecopy is the framework of the mechanisms by which a process reaches the memory
// of another on its host, so that a long message is copied once instead of twice. Open MPI
// calls it smsc.
//
// A transport opens the selected mechanisms as a [Set], and swaps greetings with each peer.
// The resulting [Conn] uses the mechanisms that both ends have:
//
//	owner                                    peer
//	Export(buf): the first mechanism
//	that accepts buf describes it      ->    Get or Put, by that mechanism
//	Unexport
//
// A component implements [Mechanism] and [Peer], and registers in init:
//
//	func init() {
//		singlecopy.Register(singlecopy.Component{Name: "knem", Priority: 10, New: open})
//	}
//
// One that works by mapping the peer's memory keeps its mappings in [Mappings], which obey the
// parameters size_limit, leave_pinned and rcache_name. Package singlecopytest checks a component
// against the contract.
package singlecopy

import (
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// A Constructor opens a mechanism. An error that matches [registry.ErrUnavailable] makes the
// component step aside.
type Constructor func(env Env) (Mechanism, error)

// A Component describes a mechanism to [Register].
type Component = registry.Component[Constructor]

// Env is what a mechanism knows of its surroundings. Fields may be added.
type Env struct {
	// Params holds the values of the component's parameters.
	Params *params.Set
	// Memory is the pool behind comm's Alloc. It may be nil.
	Memory *pool.Pool
	// Launcher is the pid of the process that started the job's ranks on this host, or 0.
	Launcher int
	// Forced says that the user has demanded this mechanism, so a constructor should test
	// whatever it would otherwise leave until the first copy.
	Forced bool

	_ struct{}
}

// A Mechanism is one way to reach other processes' memory. Its methods may be called
// concurrently, and a process may have several open.
type Mechanism interface {
	// Addr returns what a peer needs to reach this process, at most [MaxAddr] bytes.
	Addr() []byte
	// Connect prepares for copies to and from one peer. If it fails, the pair uses its other
	// mechanisms.
	Connect(link Link) (Peer, error)
	// Close is called once, after every Peer's.
	Close() error
}

// MaxAddr is the length of the longest address.
const MaxAddr = 128

// A Link is what a mechanism knows of one peer. Fields may be added.
type Link struct {
	// Addr is the address of the peer's mechanism. It may be corrupt.
	Addr []byte
	// PID is the peer's process as the kernel reports it, or 0 if we cannot see it.
	PID int
	// Bell passes segments to the peer, and tells whether it has gone.
	Bell *shm.Doorbell
	// NewMappings returns a cache for this peer. The framework closes it before the Peer.
	NewMappings func(Mapper) *Mappings

	_ struct{}
}

// A Peer copies to and from one other process. Its methods are called one at a time.
//
// Export returns an error that matches [transport.ErrIndirect] for memory of a kind that it
// cannot serve, and the next mechanism is asked. After any other error the bytes go in frames.
// It sets the region's Size, Mechanism, Preferred, KeepEager and Ref.
//
// Get and Put are given a range that is not empty and lies within the region's Size. All of
// the region may be corrupt, which must not crash the process. If the owner has died, they
// either work as if it had not or return [transport.ErrGone].
//
// A Peer may also be a [transport.Attacher] and a [transport.Atomics].
type Peer interface {
	transport.Direct
	// Close releases whatever Connect took. Memory from Attach stays until it is detached.
	Close() error
}

// Denied returns the error for a copy that the system forbids, and of which nothing was done.
// The bytes then go in frames, unless the user has forced the mechanism.
func Denied(cause error) error { return &denial{cause} }

type denial struct{ cause error }

func (d *denial) Error() string   { return d.cause.Error() }
func (d *denial) Unwrap() []error { return []error{transport.ErrIndirect, d.cause} }

// insist turns a denial of the forced mechanism into an error that fails the call.
func insist(forced string, err error) error {
	if d, ok := errors.AsType[*denial](err); ok && forced != "" {
		return forcedError(forced, d.cause)
	}
	return err
}

// forcedError does not wrap cause, since that could make the transport step aside.
func forcedError(name string, cause error) error {
	return fmt.Errorf("single_copy_mechanism is %s, but %s; remove that cause, or set it to auto", name, cause.Error())
}

// The abilities that a mechanism may declare.
const (
	// AnyMemory: it reaches ordinary slices, not only the memory of Env.Memory.
	AnyMemory registry.Ability = "any-memory"
	// Views: its peers are [transport.Attacher]s.
	Views registry.Ability = "views"
	// Atomics: its peers are [transport.Atomics].
	Atomics registry.Ability = "atomics"
)

var framework = registry.New[Constructor](registry.Spec{
	Name:     "singlecopy",
	Synonyms: []string{"smsc"},
	Help:     "reach the memory of another process on this host, so that a long message is copied once",
	Version:  1,
	Optional: true,
	Foreign:  []string{"accelerator", "cma", "knem", "xpmem"},
	NamedBy:  map[*params.Param[string]][]string{mechanism: {"auto", "none", "emulated"}},
	Params:   []params.Decl{mechanism, cacheName, sizeLimit, maxEntries, leavePinned, logAlign},
})

// Register adds a component. Call it from init.
func Register(c Component) { framework.Register(c) }

// Lookup returns one component by name, whatever the parameters select.
func Lookup(set *params.Set, name string) (Component, error) { return framework.Lookup(set, name) }
