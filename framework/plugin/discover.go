package plugin

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

const maxPlugins = 64 // of one framework

var (
	pathParam = params.List("plugin_path", nil,
		"folders to search, in order, for executables named gomca-<framework>-<component>")
	pinsParam = params.List("plugin_sha256", nil,
		"if set, only plugins with these SHA-256 digests run; each item is DIGEST or FILENAME=DIGEST")
	timeoutParam = params.Duration("plugin_timeout", 5*time.Second, time.Millisecond, time.Hour,
		"how long a plugin may take to start, or to answer a call, before it is killed")
)

func init() { params.Declare(searchPath{pathParam}, pinsParam, timeoutParam) }

// searchPath is plugin_path as it is declared. The registry looks for its method there.
type searchPath struct{ *params.Param[[]string] }

// FindComponents returns a framework's plugins, other than those whose names are linked in. The
// slice has that framework's type of component. The map has the reason for each that is broken.
func (searchPath) FindComponents(set *params.Set, framework string, linked []string) (components any, broken map[string]error) {
	switch framework {
	case "cache":
		return find(search(set, framework, linked), set, func(o *offer, c *cache.Component) { c.New = o.openCache })
	case "transport":
		return find(search(set, framework, linked), set, func(o *offer, c *transport.Component) {
			// The other abilities need the host's own memory or descriptors.
			c.Abilities, c.New = []registry.Ability{transport.Processes}, o.openTransport
		})
	}
	return nil, nil
}

// find describes each file. Complete gives a component what only its framework knows.
func find[T any](files []candidate, set *params.Set, complete func(*offer, *registry.Component[T])) ([]registry.Component[T], map[string]error) {
	components, errs := make([]registry.Component[T], len(files)), make([]error, len(files))
	var wg sync.WaitGroup
	for i, file := range files {
		wg.Go(func() {
			var o *offer
			o, errs[i] = offerOf(set, file)
			if errs[i] != nil {
				components[i].Name, components[i].Help = file.component, "a plugin"
				warnOnce(errs[i])
				return
			}
			components[i] = componentOf[T](o)
			complete(o, &components[i])
		})
	}
	wg.Wait()
	broken := map[string]error{}
	for i, file := range files {
		broken[file.component] = errs[i]
	}
	return components, broken
}

// A candidate is a file whose name promises a component.
type candidate struct{ path, framework, component string }

func (c candidate) errorf(format string, args ...any) error {
	return fmt.Errorf("plugin %s: %w", c.path, fmt.Errorf(format, args...))
}

var fileName = regexp.MustCompile(`^gomca-([a-z]+)-([a-z][a-z0-9_]{0,63})$`)

// search returns the first file in plugin_path for each name that is not linked.
func search(set *params.Set, framework string, linked []string) []candidate {
	var files []candidate
	taken := slices.Clone(linked)
	for _, folder := range filepath.SplitList(strings.Join(pathParam.Get(set), string(filepath.ListSeparator))) {
		if folder == "" {
			continue // not the working directory, as it would be in PATH
		}
		folder, err := filepath.Abs(folder)
		var entries []os.DirEntry
		if err == nil {
			entries, err = os.ReadDir(folder)
		}
		if err != nil {
			warnOnce(fmt.Errorf("%s: plugin_path must list folders: %w", pathParam.Value(set).Origin, err))
		}
		for _, entry := range entries {
			parts := fileName.FindStringSubmatch(entry.Name())
			if parts == nil || entry.IsDir() {
				continue
			}
			if parts[1] != "cache" && parts[1] != "transport" {
				warnOnce(fmt.Errorf("%s is ignored: a plugin is named gomca-cache-<component> or gomca-transport-<component>, and other frameworks' components must be linked in",
					filepath.Join(folder, entry.Name())))
			}
			if parts[1] != framework || slices.Contains(taken, parts[2]) {
				continue
			}
			if len(files) == maxPlugins {
				warnOnce(fmt.Errorf("plugin_path has more than %d %s plugins; those from %s on are ignored", maxPlugins, framework, filepath.Join(folder, entry.Name())))
				return files
			}
			taken = append(taken, parts[2])
			files = append(files, candidate{filepath.Join(folder, entry.Name()), framework, parts[2]})
		}
	}
	return files
}

var warned sync.Map // of messages

func warnOnce(err error) {
	if _, again := warned.LoadOrStore(err.Error(), true); !again {
		slog.Warn("gomca: " + err.Error())
	}
}
