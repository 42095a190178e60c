package collective

import (
	"maps"
	"slices"
)

// Served names the components that supply the calls of the groups that have made any, open or closed.
// For a group that has changed over to a module, those are the ones since then. It needs NotesServed.
func (j *Job) Served() []string {
	var names map[string]bool
	j.Poller.Do(func() {
		names = maps.Clone(j.served)
		for _, g := range j.groups {
			g.addServed(names)
		}
	})
	return slices.Sorted(maps.Keys(names))
}

// addServed is called inside the monitor.
func (g *Group) addServed(names map[string]bool) {
	if g.job.NotesServed && state(g.state.Load()).number() > 0 {
		for _, name := range g.Components() {
			names[name] = true
		}
	}
}
