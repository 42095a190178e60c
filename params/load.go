package params

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// systemFile is a variable so that tests can move it.
var systemFile = "/etc/gomca/params.conf"

// An Option changes what [Load] reads. The order of options matters only among
// those of one kind, where the last wins.
type Option func(*request)

type request struct {
	isolated    bool
	file        string
	flags, code []entry
	err         error // from an option's arguments
}

func newRequest(opts []Option) *request {
	r := &request{}
	for _, opt := range opts {
		opt(r)
	}
	return r
}

func (r *request) add(to *[]entry, source Source, name, value string) {
	origin := Origin{Source: source}
	clean, ok := cleanName(name)
	if !ok {
		r.err = errors.Join(r.err, fmt.Errorf("%s: bad parameter name %.80q: %s", origin, name, nameRule))
		return
	}
	*to = append(*to, entry{clean, value, origin})
}

// With sets a parameter from code, above every other source.
func With(name, value string) Option {
	return func(r *request) { r.add(&r.code, SourceCode, name, value) }
}

// Flag sets a parameter as "--mca name value" does: above the environment and
// below [With].
func Flag(name, value string) Option {
	return func(r *request) { r.add(&r.flags, SourceFlag, name, value) }
}

// File reads the file at path in place of the one that GOMCA_CONFIG names, as
// --config does. The file must exist, and is YAML if its name ends in .yaml or
// .yml. An empty path names no file.
func File(path string) Option {
	return func(r *request) { r.file = path }
}

// Isolated ignores the standard files and the environment, so that only other
// options count. It is meant for tests.
func Isolated() Option {
	return func(r *request) { r.isolated = true }
}

// Load reads the files, the environment and then opts, and checks the value of
// every parameter declared so far. Its errors say where the fault was written.
func Load(opts ...Option) (*Set, error) {
	s, err := gather(opts)
	if err != nil {
		return nil, err
	}
	if err := s.checkValues(); err != nil {
		return nil, err
	}
	return s, nil
}

// Resolve returns s, or the result of Load() if s is nil.
func Resolve(s *Set) (*Set, error) {
	if s != nil {
		return s, nil
	}
	return Load()
}

func gather(opts []Option) (*Set, error) {
	r := newRequest(opts)
	if r.err != nil {
		return nil, r.err
	}
	var (
		sources              [][]entry
		variables, inherited []entry
		path                 = r.file
		err                  error
	)
	if !r.isolated {
		if sources, err = readStandardFiles(); err != nil {
			return nil, err
		}
		if inherited, err = decodeFlags(os.Getenv(flagsVariable)); err != nil {
			return nil, err
		}
		variables = readVariables()
		path = cmp.Or(path, os.Getenv(configVariable))
	}
	if path != "" {
		entries, err := readFile(path)
		if err != nil && r.file == "" {
			return nil, fmt.Errorf("%s: %w", configVariable, err)
		} else if err != nil {
			return nil, err
		}
		sources = append(sources, entries)
	}
	set, err := merge(append(sources, variables, slices.Concat(inherited, r.flags), r.code))
	if err == nil {
		set.isolated = r.isolated
	}
	return set, err
}

func readStandardFiles() ([][]entry, error) {
	paths := []string{systemFile}
	if dir, err := os.UserConfigDir(); err == nil { // a daemon may have no home
		paths = append(paths, filepath.Join(dir, "gomca", "params.conf"))
	}
	var sources [][]entry
	for _, path := range paths {
		// A folder that we may not enter (another user's HOME, after su)
		// counts as absent. A file that we can see but not read is an error.
		_, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) {
			continue
		}
		entries, err := readFile(path)
		if err != nil {
			return nil, err
		}
		sources = append(sources, entries)
	}
	return sources, nil
}
