package suite

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// A Fault is a broken component, the case that must catch it, and words that the case must say.
type Fault struct{ Component, Case, Says string }

// Catch shows that each fault fails its case, and that every case has a fault. The faults run side
// by side, since many fail by waiting, except for cases that measure the whole process.
func Catch(t *testing.T, faults []Fault, cases func(component string) []Case, alone ...string) {
	t.Helper()
	for _, c := range cases(faults[0].Component) {
		if !slices.ContainsFunc(faults, func(f Fault) bool { return f.Case == c.Name }) {
			t.Errorf("no broken component shows that %s can fail", c.Name)
		}
	}
	catch := func(f Fault) {
		t.Run(f.Component, func(t *testing.T) {
			all := cases(f.Component)
			i := slices.IndexFunc(all, func(c Case) bool { return c.Name == f.Case })
			if i < 0 {
				t.Fatalf("there is no case %s", f.Case)
			}
			// On a busy machine an innocent step may run out of the shorter patience.
			var messages string
			for _, patience := range []time.Duration{Slowdown() * time.Second / 2, Slowdown() * firstPatience} {
				result := RunCase(t.Context(), all[i], patience)
				messages = strings.Join(result.Messages, "\n")
				if result.Failed && strings.Contains(messages, f.Says) {
					t.Log(messages)
					return
				}
			}
			t.Fatalf("%s should fail and say %q:\n%s", f.Case, f.Says, messages)
		})
	}
	var together sync.WaitGroup
	turns := make(chan struct{}, 8)
	for _, f := range faults {
		if !slices.Contains(alone, f.Case) {
			turns <- struct{}{}
			together.Go(func() {
				catch(f)
				<-turns
			})
		}
	}
	together.Wait()
	for _, f := range faults {
		if slices.Contains(alone, f.Case) {
			catch(f)
		}
	}
}
