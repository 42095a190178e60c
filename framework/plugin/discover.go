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

	caches     = registry.Named[cache.Constructor]("cache")
	transports = registry.Named[transport.Constructor]("transport")
)

func init() {
	params.Declare(pathParam, pinsParam, timeoutParam)
	caches.Discover(finder("cache", func(o *offer, c *cache.Component) { c.New = o.openCache }))
	transports.Discover(finder("transport", func(o *offer, c *transport.Component) {
		// The other abilities need the host's own memory or descriptors.
		c.Abilities, c.New = []registry.Ability{transport.Processes}, o.openTransport
	}))
}

// finder returns the registry's way to a framework's plugins. complete gives a
// component what only that framework knows.
func finder[T any](framework string, complete func(*offer, *registry.Component[T])) registry.Finder[T] {
	return func(set *params.Set, linked []string) []registry.Found[T] {
		files := search(set, framework, linked)
		found := make([]registry.Found[T], len(files))
		var wg sync.WaitGroup
		for i, file := range files {
			wg.Go(func() {
				o, err := offerOf(set, file)
				if err != nil {
					found[i].Component.Name, found[i].Component.Help, found[i].Err = file.component, "a plugin", err
					warnOnce(err)
					return
				}
				found[i].Component = componentOf[T](o)
				complete(o, &found[i].Component)
			})
		}
		wg.Wait()
		return found
	}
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
			if parts == nil || parts[1] != framework || entry.IsDir() || slices.Contains(taken, parts[2]) {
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
