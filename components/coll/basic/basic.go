// Package basic registers the coll component basic, which has the simplest correct
// algorithm for every collective call.
//
// The algorithms are [coll.Basic]. They are in the framework because it falls back on them
// for any call that no selected component supplies. Registering them gives them a priority,
// so that coll=basic chooses them and gomca info lists them.
package basic

import (
	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/params"
)

func init() {
	coll.Register(coll.Component{
		Name:     "basic",
		Priority: 10,
		Version:  1,
		Help:     "the simplest correct algorithm for each call",
		New:      func(*params.Set) (coll.Algorithms, error) { return coll.Basic(), nil },
	})
}
