package params

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/knadh/koanf/providers/rawbytes"
	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on one parameter file.
const (
	maxFileSize = 1 << 20
	maxSettings = 4096
)

const byteOrderMark = "\ufeff"

// Errors about a file never quote a value or a whole line: it may be a secret.

func (l *loader) loadFile(path string) {
	f, err := os.Open(path)
	var data []byte
	if err == nil {
		defer f.Close()
		data, err = io.ReadAll(io.LimitReader(f, maxFileSize+1))
	}
	if err != nil {
		l.err = cmp.Or(l.err, fmt.Errorf("parameter file: %w", err))
	}
	l.load(rawbytes.Provider(data), fileParser{l, path})
}

// A fileParser is the [koanf.Parser] of both formats. Unlike koanf's own, it keeps each
// value's line and spelling.
type fileParser struct {
	loader *loader
	path   string
}

func (fileParser) Marshal(map[string]any) ([]byte, error) { return nil, errors.ErrUnsupported }

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func (p fileParser) Unmarshal(data []byte) (map[string]any, error) {
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s: a parameter file may hold at most %s", p.path, formatSize(maxFileSize))
	}
	text, _, err := transform.Bytes(xunicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.path, err)
	}
	parse := parseConf
	if ext := strings.ToLower(filepath.Ext(p.path)); ext == ".yaml" || ext == ".yml" {
		parse = parseYAML
	}
	entries, err := parse(p.path, newlines.Replace(string(text)))
	return p.loader.keyed(entries...), err
}

func fileOrigin(path string, line int) Origin {
	return Origin{Source: SourceFile, Name: path, Line: line}
}

func tooManySettings(at Origin) error {
	return fmt.Errorf("%s: a parameter file may hold at most %d settings", at, maxSettings)
}

// parseConf reads "name = value" lines, and lines of mpirun's options.
func parseConf(path, text string) ([]entry, error) {
	var entries []entry
	commentFrom := 0 // the line of a /* that is open
	for i, line := range strings.Split(text, "\n") {
		// Files joined with cat have marks in the middle.
		line = strings.TrimSpace(strings.TrimPrefix(line, byteOrderMark))
		for line != "" && (commentFrom != 0 || strings.HasPrefix(line, "/*")) {
			if commentFrom == 0 {
				commentFrom, line = i+1, line[2:]
			}
			_, rest, closed := strings.Cut(line, "*/")
			line = strings.TrimSpace(rest)
			if closed {
				commentFrom = 0
			}
		}
		if line == "" || line[0] == '#' || line[0] == ';' || strings.HasPrefix(line, "//") {
			continue
		}
		at := fileOrigin(path, i+1)
		parse := parseAssignment
		if line[0] == '-' {
			parse = parseOptions
		}
		found, err := parse(at, line)
		if err != nil {
			return nil, err
		}
		entries = append(entries, found...)
		if len(entries) > maxSettings {
			return nil, tooManySettings(at)
		}
	}
	if commentFrom != 0 {
		return nil, fmt.Errorf("%s: the comment has no closing */", fileOrigin(path, commentFrom))
	}
	return entries, nil
}

func parseAssignment(at Origin, line string) ([]entry, error) {
	left, right, paired := strings.Cut(line, "=")
	name, named := cleanName(left)
	if !paired || !named {
		return nil, fmt.Errorf(`%s: want "name = value" or a comment; %s`, at, nameRule)
	}
	value, err := confValue(right)
	if err != nil {
		return nil, fmt.Errorf("%s: the value of %s %w", at, name, err)
	}
	return []entry{{Name: name, Text: value, Origin: at}}, nil
}

// quotes includes the pairs that word processors and web pages substitute.
var quotes = [][2]string{{`"`, `"`}, {"'", "'"}, {"“", "”"}, {"‘", "’"}}

// confValue strips spaces, quotes and a comment from what follows the "=". A
// "#" starts a comment only after a space and outside quotes.
func confValue(raw string) (string, error) {
	for _, pair := range quotes {
		inside, quoted := strings.CutPrefix(strings.TrimSpace(raw), pair[0])
		if !quoted {
			continue
		}
		value, rest, closed := strings.Cut(inside, pair[1])
		if !closed {
			return "", errors.New("has no closing quote")
		}
		rest = strings.TrimSpace(rest)
		if rest != "" && rest[0] != '#' {
			return "", errors.New("goes on after its closing quote; put one pair of quotes around all of it")
		}
		return value, nil
	}
	afterSpace := false
	for i, r := range raw {
		if r == '#' && afterSpace {
			raw = raw[:i]
			break
		}
		afterSpace = unicode.IsSpace(r)
	}
	return strings.TrimSpace(raw), nil
}
