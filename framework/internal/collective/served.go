package collective

import (
	"maps"
	"slices"
)

// Served names the components that supply the calls of the communicators that have made any, open or closed.
// For a communicator that has changed over to a module, those are the ones since then. It needs NotesServed.
func (j *Job) Served() []string {
	var names map[string]bool
	j.Poller.Do(func() {
		names = maps.Clone(j.served)
		for _, c := range j.communicators {
			c.addServed(names)
		}
	})
	return slices.Sorted(maps.Keys(names))
}

// addServed is called inside the monitor.
func (c *Communicator) addServed(names map[string]bool) {
	if c.job.NotesServed && state(c.state.Load()).number() > 0 {
		for _, name := range c.Components() {
			names[name] = true
		}
	}
}
