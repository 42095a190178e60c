package registry

import (
	"cmp"
	"slices"
	"sync"

	"github.com/gomca/gomca/params"
)

// frameworks holds the result of every New, whatever its constructor type.
var frameworks struct {
	mu  sync.Mutex
	all []describer
}

type describer interface {
	describe(*params.Set) FrameworkInfo
	discover(*params.Set)
	checkSelections(*params.Set) error
}

func allFrameworks() []describer {
	frameworks.mu.Lock()
	defer frameworks.mu.Unlock()
	return slices.Clone(frameworks.all)
}

// FrameworkInfo is the state of a framework under one set of parameters.
type FrameworkInfo struct {
	Name     string
	Synonyms []string
	Help     string
	Version  int
	// Params are the framework's own, starting with the one that selects.
	Params []params.Decl
	// Components are in the order that Select would give.
	Components []ComponentInfo
	// Err is what is wrong with the framework's list, if anything. No
	// component is selected then.
	Err error
	_   struct{}
}

// ComponentInfo is the state of a component under one set of parameters.
type ComponentInfo struct {
	Name      string
	Synonyms  []string
	Help      string
	Priority  int
	Abilities []Ability
	// Params start with the component's priority.
	Params []params.Decl
	// Unavailable is why the component cannot run here, or nil if it can.
	Unavailable error
	// Selected reports whether Select would return the component.
	Selected bool
	// Notes say what a component that can run here is unable to do.
	Notes []string
	_     struct{}
}

// Describe returns every framework in the program, sorted by name. It runs the
// components' Check and Notes, but no constructor. Unlike a selection it does
// not validate set, so that it can be used to look into a faulty one.
func Describe(set *params.Set) ([]FrameworkInfo, error) {
	set, err := params.Resolve(set)
	if err != nil {
		return nil, err
	}
	all := allFrameworks()
	infos := make([]FrameworkInfo, len(all))
	for i, f := range all {
		infos[i] = f.describe(set)
	}
	slices.SortFunc(infos, func(a, b FrameworkInfo) int { return cmp.Compare(a.Name, b.Name) })
	return infos, nil
}

func (f *Framework[T]) describe(set *params.Set) FrameworkInfo {
	members := f.ranked(set)
	list, err := f.readList(set, members)
	info := FrameworkInfo{
		Name:     f.spec.Name,
		Synonyms: f.selection.Describe().Synonyms,
		Help:     f.spec.Help,
		Version:  f.spec.Version,
		Params:   append([]params.Decl{f.selection}, f.spec.Params...),
		Err:      err,
	}
	for _, m := range members {
		c := ComponentInfo{
			Name:        m.Name,
			Synonyms:    slices.Clone(m.Synonyms),
			Help:        m.Help,
			Priority:    m.Priority,
			Abilities:   slices.Clone(m.Abilities),
			Params:      append([]params.Decl{m.priority}, m.Params...),
			Unavailable: f.check(set, m),
		}
		c.Selected = err == nil && c.Unavailable == nil && list.admits(m.Name)
		if c.Unavailable == nil && m.Notes != nil {
			c.Notes = m.Notes(set)
		}
		info.Components = append(info.Components, c)
	}
	return info
}
