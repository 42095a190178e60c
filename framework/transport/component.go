package transport

import (
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// A Constructor opens a transport. An error that matches
// [registry.ErrUnavailable] makes the component step aside; any other stops
// the caller.
type Constructor func(env Env) (Transport, error)

// A Component describes a transport to [Register].
type Component = registry.Component[Constructor]

// The abilities that a transport may declare.
const (
	// Processes: it reaches other processes, not only its own address.
	Processes registry.Ability = "processes"
	// SharedMemory: it does so through shared memory, which collective calls may then use too.
	SharedMemory registry.Ability = "shared-memory"
	// PutGet: its connections are [Direct].
	PutGet registry.Ability = "put-get"
	// Attach: its connections are [Attacher]s.
	Attach registry.Ability = "attach"
	// Latches: its connections are [Latcher]s.
	Latches registry.Ability = "latches"
	// Upgrade: opened for [Env.Guests] it is an [Upgrader], which netconn can use.
	Upgrade registry.Ability = "upgrade"
)

var framework = registry.New[Constructor](registry.Spec{
	Name:     "transport",
	Synonyms: []string{"btl"},
	Help:     "carry frames between processes",
	Version:  1,
	Always:   []string{"self"},
	Remedies: map[string]string{
		"openib": "gomca's transport for InfiniBand and RoCE is named verbs, and needs a build with cgo and -tags verbs",
		"verbs":  "build the program with cgo and -tags verbs",
	},
})

// Register adds a transport. Call it from init.
func Register(c Component) { framework.Register(c) }

// Select returns the transports that the parameters allow and that can run
// here, highest priority first.
func Select(set *params.Set) ([]Component, error) { return framework.Select(set) }

// Lookup returns one transport by name, whatever the parameter transport says.
func Lookup(set *params.Set, name string) (Component, error) { return framework.Lookup(set, name) }
