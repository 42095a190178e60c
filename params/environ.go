package params

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/knadh/koanf/providers/env/v2"
)

const (
	variablePrefix = "GOMCA_"
	configVariable = "GOMCA_CONFIG"

	// flagsVariable carries --mca flags to a child, as name=value pairs in
	// order, escaped and joined as in a URL's query. No parameter's name starts
	// with an underscore, so it is no parameter's variable.
	flagsVariable = "GOMCA__MCA"
	maxFlagsSize  = 64 << 10 // Linux allows one variable 128 KiB
)

// loadEnvironment loads the variables, and then the flags that a launcher has passed in one.
func (l *loader) loadEnvironment() {
	l.load(env.Provider(".", env.Opt{
		Prefix: variablePrefix,
		// Sorted backwards, so that GOMCA_RANK wins over GOMCA_rank.
		EnvironFunc: func() []string {
			return slices.SortedFunc(slices.Values(os.Environ()), func(a, b string) int { return strings.Compare(b, a) })
		},
		TransformFunc: func(variable, value string) (string, any) {
			name, ok := cleanName(strings.TrimPrefix(variable, variablePrefix))
			if !ok || variable == configVariable {
				return "", nil
			}
			return name, l.keyed(entry{Name: name, Text: value, Origin: Origin{Source: SourceEnvironment, Name: variable}})[name]
		},
	}), nil)
	inherited, err := decodeFlags(os.Getenv(flagsVariable))
	l.err = cmp.Or(l.err, err)
	l.loadEntries(inherited)
}

// Environ returns the "NAME=value" variables that make a child's [Load] see the
// given [File] and [Flag] options with the precedence and origin that they have
// here. Append them to the child's environment. They hold only what opts give,
// after any flags that this process inherited, so the child reads every other
// source for itself.
//
// Other options are an error, as is a file that a child could not read.
func Environ(opts ...Option) ([]string, error) {
	r := newRequest(opts)
	if r.err != nil {
		return nil, r.err
	}
	if r.isolated || len(r.code)+len(r.koanf) > 0 {
		return nil, errors.New("params.Environ: only File and Flag options can be passed to a child")
	}
	var variables []string
	if r.file != "" {
		path, err := shareablePath(r.file)
		if err != nil {
			return nil, err
		}
		variables = append(variables, configVariable+"="+path)
	}
	if len(r.flags) > 0 {
		inherited, err := decodeFlags(os.Getenv(flagsVariable))
		if err != nil {
			return nil, err
		}
		text := encodeFlags(slices.Concat(inherited, r.flags))
		if len(text) > maxFlagsSize {
			return nil, fmt.Errorf("--mca: the flags take more than %s; move them to a file given with --config", formatSize(maxFlagsSize))
		}
		variables = append(variables, flagsVariable+"="+text)
	}
	return variables, nil
}

// shareablePath returns a name for a well-formed file that any number of
// processes can read, whatever their working directory.
func shareablePath(path string) (string, error) {
	if info, err := os.Stat(path); err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0 {
		return "", fmt.Errorf("parameter file %s is a pipe, which only one process can read; save it to a file", path)
	}
	if _, err := gather([]Option{Isolated(), File(path)}); err != nil {
		return "", err
	}
	abs, err := filepath.Abs(path)
	if err != nil {
		return "", fmt.Errorf("parameter file %s: %w", path, err)
	}
	return abs, nil
}

func encodeFlags(flags []entry) string {
	pairs := make([]string, len(flags))
	for i, e := range flags {
		pairs[i] = e.Name + "=" + url.QueryEscape(e.Text)
	}
	return strings.Join(pairs, "&")
}

func decodeFlags(text string) ([]entry, error) {
	if text == "" {
		return nil, nil
	}
	var flags []entry
	for pair := range strings.SplitSeq(text, "&") {
		name, escaped, paired := strings.Cut(pair, "=")
		name, named := cleanName(name)
		value, err := url.QueryUnescape(escaped)
		if !paired || !named || err != nil {
			return nil, fmt.Errorf("%s is damaged: only gomca run should set it, so unset it", flagsVariable)
		}
		flags = append(flags, entry{Name: name, Text: value, Origin: Origin{Source: SourceFlag}})
	}
	return flags, nil
}
