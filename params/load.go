package params

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/knadh/koanf/providers/confmap"
	"github.com/knadh/koanf/v2"
)

// systemFile is a variable so that tests can move it.
var systemFile = "/etc/gomca/params.conf"

// An Option changes what [Load] reads. The order of options matters only among
// those of one kind, where the last wins.
type Option func(*request)

type request struct {
	isolated           bool
	file               string
	koanf, flags, code []entry
	err                error // from an option's arguments
}

func newRequest(opts []Option) *request {
	r := &request{}
	for _, opt := range opts {
		opt(r)
	}
	return r
}

func (r *request) add(to *[]entry, origin Origin, name, value string) {
	clean, ok := cleanName(name)
	if !ok {
		r.err = errors.Join(r.err, fmt.Errorf("%s: bad parameter name %.80q: %s", origin, name, nameRule))
		return
	}
	*to = append(*to, entry{Name: clean, Text: value, Origin: origin})
}

// With sets a parameter from code, above every other source.
func With(name, value string) Option {
	return func(r *request) { r.add(&r.code, Origin{Source: SourceCode}, name, value) }
}

// Flag sets a parameter as "--mca name value" does: above the environment and
// below [With].
func Flag(name, value string) Option {
	return func(r *request) { r.add(&r.flags, Origin{Source: SourceFlag}, name, value) }
}

// File reads the file at path in place of the one that GOMCA_CONFIG names, as
// --config does. The file must exist, and is YAML if its name ends in .yaml or
// .yml. An empty path names no file.
func File(path string) Option {
	return func(r *request) { r.file = path }
}

// Koanf takes settings from the program's own configuration: the keys of k under path, or all
// of them if that is empty. Nested keys join with underscores, and a slice is a list. They rank
// above the files and below the environment.
func Koanf(k *koanf.Koanf, path string) Option {
	return func(r *request) {
		for _, key := range k.Keys() {
			name, under := strings.CutPrefix(key, path+k.Delim())
			if _, empty := k.Get(key).(map[string]any); !empty && (under || path == "") {
				r.add(&r.koanf, Origin{Source: SourceKoanf, Name: key}, strings.ReplaceAll(name, k.Delim(), "_"), textOf(reflect.ValueOf(k.Get(key))))
			}
		}
	}
}

func textOf(v reflect.Value) string {
	switch v.Kind() {
	case reflect.Invalid:
		return ""
	case reflect.Interface:
		return textOf(v.Elem())
	case reflect.Float32, reflect.Float64: // every number in JSON
		return strconv.FormatFloat(v.Float(), 'f', -1, 64)
	case reflect.Slice:
		items := make([]string, v.Len())
		for i := range items {
			items[i] = textOf(v.Index(i))
		}
		return strings.Join(items, ",")
	default:
		return fmt.Sprint(v)
	}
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

// A loader has koanf layer the sources, lowest first. After an error it does nothing.
type loader struct {
	*koanf.Koanf
	order int
	err   error
}

func (l *loader) load(provider koanf.Provider, parser koanf.Parser) {
	if l.err == nil {
		l.err = l.Load(provider, parser)
	}
}

// keyed turns the entries of one source into koanf's flat keys.
func (l *loader) keyed(entries ...entry) map[string]any {
	keys := map[string]any{}
	for _, e := range entries {
		l.order++
		e.Order = l.order
		keys[e.Name] = e
	}
	return keys
}

func (l *loader) loadEntries(entries []entry) { l.load(confmap.Provider(l.keyed(entries...), ""), nil) }

func gather(opts []Option) (*Set, error) {
	r := newRequest(opts)
	l := &loader{Koanf: koanf.New("."), err: r.err} // no clean name has a dot
	if !r.isolated {
		l.loadStandardFiles()
	}
	if path := os.Getenv(configVariable); r.file != "" {
		l.loadFile(r.file)
	} else if path != "" && !r.isolated && l.err == nil {
		l.loadFile(path)
		if l.err != nil {
			l.err = fmt.Errorf("%s: %w", configVariable, l.err)
		}
	}
	l.loadEntries(r.koanf)
	if !r.isolated {
		l.loadEnvironment()
	}
	l.loadEntries(slices.Concat(r.flags, r.code))
	if l.err != nil {
		return nil, l.err
	}
	s := &Set{entries: map[string]entry{}, isolated: r.isolated}
	for name, e := range l.All() {
		s.entries[name] = e.(entry)
	}
	return s, nil
}

func (l *loader) loadStandardFiles() {
	paths := []string{systemFile}
	if dir, err := os.UserConfigDir(); err == nil { // a daemon may have no home
		paths = append(paths, filepath.Join(dir, "gomca", "params.conf"))
	}
	for _, path := range paths {
		// A folder that we may not enter (another user's HOME, after su)
		// counts as absent. A file that we can see but not read is an error.
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.ENOTDIR) {
			l.loadFile(path)
		}
	}
}
