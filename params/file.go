package params

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf16"
)

// Limits on one parameter file.
const (
	maxFileSize = 1 << 20
	maxSettings = 4096
)

const byteOrderMark = "\ufeff"

// Errors about a file never quote a value or a whole line: it may be a secret.

func readFile(path string) ([]entry, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("parameter file: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("parameter file: %w", err)
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s: a parameter file may hold at most %s", path, formatSize(maxFileSize))
	}
	return parseFile(path, data)
}

func parseFile(path string, data []byte) ([]entry, error) {
	text, err := decodeText(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	switch strings.ToLower(filepath.Ext(path)) {
	case ".yaml", ".yml":
		return parseYAML(path, text)
	default:
		return parseConf(path, text)
	}
}

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// decodeText returns data without a byte order mark, with UTF-16 turned into
// UTF-8 and with "\n" ending every line.
func decodeText(data []byte) (string, error) {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	}
	text := string(data)
	if order != nil {
		if len(data)%2 != 0 {
			return "", errors.New("the UTF-16 text ends in half a character; save it as UTF-8")
		}
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	if strings.Contains(text, "\x00") {
		return "", errors.New("it holds NUL bytes, so it is not text in a known encoding; save it as UTF-8")
	}
	return newlines.Replace(strings.TrimPrefix(text, byteOrderMark)), nil
}

func fileOrigin(path string, line int) Origin {
	return Origin{Source: SourceFile, Name: path, Line: line}
}

func tooManySettings(at Origin) error {
	return fmt.Errorf("%s: a parameter file may hold at most %d settings", at, maxSettings)
}

// parseConf reads "name = value" lines.
func parseConf(path, text string) ([]entry, error) {
	var entries []entry
	for i, line := range strings.Split(text, "\n") {
		// Files joined with cat have marks in the middle.
		line = strings.TrimSpace(strings.TrimPrefix(line, byteOrderMark))
		if line == "" || line[0] == '#' || line[0] == ';' || strings.HasPrefix(line, "//") {
			continue
		}
		at := fileOrigin(path, i+1)
		if len(entries) == maxSettings {
			return nil, tooManySettings(at)
		}
		left, right, paired := strings.Cut(line, "=")
		name, named := cleanName(left)
		if !paired || !named {
			return nil, fmt.Errorf(`%s: want "name = value": %s`, at, diagnose(line))
		}
		value, err := confValue(right)
		if err != nil {
			return nil, fmt.Errorf("%s: the value of %s %w", at, name, err)
		}
		entries = append(entries, entry{name, value, at})
	}
	return entries, nil
}

// diagnose says what is wrong with a line that is neither blank nor a setting.
func diagnose(line string) string {
	first := strings.Fields(line)[0]
	switch {
	case first == "export" || first == "set" || first == "setenv":
		return fmt.Sprintf("this is not a shell script, so drop %q and any %s before the name", first, variablePrefix)
	case first == "-x":
		return "-x is mpirun's flag for passing on a variable; ranks inherit the environment, so remove the line"
	case first == "--mca" || first == "-mca":
		return first + ` belongs on the command line; drop it, and put "=" after the name`
	case line[0] == '[':
		return "there are no sections; write each name in full"
	case line[0] == '{' || first == "---" || strings.Contains(first, ":"):
		return "if this is YAML, end the file's name in .yaml"
	case !strings.Contains(line, "="):
		return `there is no "="; a comment starts with #`
	default:
		return nameRule
	}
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
		if rest = strings.TrimSpace(rest); rest != "" && rest[0] != '#' {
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
