package params

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Aliases let a small file describe a huge or endless tree, so the walk is bounded.
const (
	maxYAMLDepth = 16
	maxYAMLNodes = 16 * maxSettings
)

// yamlLineStart matches a line up to its value. Text pasted from a web page has
// no-break spaces there, which YAML would take for part of a name.
var yamlLineStart = regexp.MustCompile(`(?m)^[ \x{a0}]*(?:[\w.-]+\x{a0}*:|-)?[ \x{a0}]*`)

// parseYAML flattens maps into names joined by underscores. It keeps each
// value as it was written, so that YAML's own idea of its type plays no part.
func parseYAML(path, text string) ([]entry, error) {
	text = yamlLineStart.ReplaceAllStringFunc(text, func(start string) string {
		return strings.ReplaceAll(start, "\u00a0", " ")
	})
	w := yamlWalk{path: path}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return w.entries, nil
		} else if err != nil {
			return nil, yamlError(path, text, err)
		}
		for _, root := range doc.Content {
			if isNull(root) {
				continue
			}
			if err := w.mapping("", root, 0); err != nil {
				return nil, err
			}
		}
	}
}

// yamlSlip matches a line that is indented with a tab, or is the fence of a block of Markdown.
var yamlSlip = regexp.MustCompile("(?m)^ *(?:(\t)[ \t]*[^\\s#]|```)")

// yamlError names the line and the cause of two common slips, for which the decoder names neither.
func yamlError(path, text string, err error) error {
	slip := yamlSlip.FindStringSubmatchIndex(text)
	if slip == nil || !strings.Contains(err.Error(), "cannot start any token") {
		return fmt.Errorf("%s: %w", path, err)
	}
	at := fileOrigin(path, 1+strings.Count(text[:slip[0]], "\n"))
	if isTab := slip[2] >= 0; isTab {
		return fmt.Errorf("%s: YAML is indented with spaces, not tabs", at)
	}
	return fmt.Errorf("%s: ``` belongs to Markdown, not to YAML; remove those lines", at)
}

type yamlWalk struct {
	path         string
	entries      []entry
	nodes, bytes int // visited so far, each use of an alias included
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// visit charges for n and returns what it stands for.
func (w *yamlWalk) visit(n *yaml.Node, depth int) (*yaml.Node, error) {
	at := fileOrigin(w.path, n.Line)
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	w.nodes++
	w.bytes += len(n.Value)
	switch {
	case depth > maxYAMLDepth:
		return nil, fmt.Errorf("%s: maps may nest at most %d deep", at, maxYAMLDepth)
	case w.nodes > maxYAMLNodes || w.bytes > maxFileSize:
		return nil, fmt.Errorf("%s: with its aliases expanded, a file may hold at most %d items and %s", at, maxYAMLNodes, formatSize(maxFileSize))
	}
	return n, nil
}

func (w *yamlWalk) mapping(prefix string, n *yaml.Node, depth int) error {
	n, err := w.visit(n, depth)
	if err != nil {
		return err
	}
	if n.Kind != yaml.MappingNode {
		return fmt.Errorf(`%s: want "name: value", with a space after the colon; "name = value" lines belong in a .conf file`, fileOrigin(w.path, n.Line))
	}
	// What "<<" merges in comes first, because the map's own keys override it.
	for _, merging := range []bool{true, false} {
		for i := 0; i+1 < len(n.Content); i += 2 {
			key, value := n.Content[i], n.Content[i+1]
			switch {
			case merging != (key.ShortTag() == "!!merge"):
				continue
			case merging:
				err = w.merge(prefix, value, depth+1)
			default:
				err = w.pair(prefix, key, value, depth)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *yamlWalk) merge(prefix string, n *yaml.Node, depth int) error {
	if n.Kind != yaml.SequenceNode {
		return w.mapping(prefix, n, depth)
	}
	for i := len(n.Content) - 1; i >= 0; i-- { // YAML lets the first map win
		if err := w.mapping(prefix, n.Content[i], depth); err != nil {
			return err
		}
	}
	return nil
}

func (w *yamlWalk) pair(prefix string, key, value *yaml.Node, depth int) error {
	at := fileOrigin(w.path, key.Line)
	name, ok := cleanName(prefix + key.Value)
	if !ok || key.Kind != yaml.ScalarNode {
		return fmt.Errorf("%s: bad parameter name: %s", at, nameRule)
	}
	value, err := w.visit(value, depth)
	if err != nil {
		return err
	}
	var text string
	switch {
	case value.Kind == yaml.MappingNode:
		return w.mapping(name+"_", value, depth+1)
	case value.Kind == yaml.SequenceNode:
		items := make([]string, len(value.Content))
		for i, item := range value.Content {
			if item, err = w.visit(item, depth); err != nil {
				return err
			}
			if item.Kind != yaml.ScalarNode {
				return fmt.Errorf("%s: the list %s may hold only plain values", at, name)
			}
			items[i] = item.Value
		}
		text = strings.Join(items, ",")
	case isNull(value):
	case value.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		text = strings.TrimRight(value.Value, "\n")
	default:
		text = value.Value
	}
	if len(w.entries) == maxSettings {
		return tooManySettings(at)
	}
	w.entries = append(w.entries, entry{Name: name, Text: text, Origin: at})
	return nil
}
