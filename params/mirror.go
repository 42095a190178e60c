package params

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// Mirror returns a stand-in for a parameter that another process declared and
// described. It accepts what the original does and holds it as text, secret or
// not, ready to be given to [With] over there.
//
// The stand-in is declared unless its name is already: several executables may
// describe one parameter, and those that agree get the same stand-in. Synonyms
// that belong to others are dropped.
func Mirror(d Description) (*Param[string], error) {
	for _, name := range append([]string{d.Name}, d.Synonyms...) {
		if clean, ok := cleanName(name); !ok || clean != name {
			return nil, fmt.Errorf("bad parameter name %.80q: %s, in lower case", name, nameRule)
		}
	}
	p, err := mirrorType(d)
	if err != nil {
		return nil, fmt.Errorf("parameter %s, of type %.40q and range %.80q: %w", d.Name, d.Type, d.Range, err)
	}
	p.def, p.decl.help, p.decl.secret = d.Default, d.Help, d.Secret

	table.mu.Lock()
	defer table.mu.Unlock()
	if old, ok := table.owners[d.Name].(*Param[string]); ok && describeAlike(old, p) {
		return old, nil
	}
	for _, synonym := range d.Synonyms {
		if owner := table.owners[synonym]; owner == nil || owner.Name() == d.Name {
			p.decl.synonyms = append(p.decl.synonyms, synonym)
		}
	}
	if table.owners[d.Name] == nil {
		table.decls = append(table.decls, p)
		for _, name := range slices.Concat([]string{d.Name}, p.decl.synonyms) {
			table.owners[name] = p
		}
	}
	return p, nil
}

func describeAlike(a, b *Param[string]) bool {
	x, y := &a.decl, &b.decl
	return a.def == b.def && x.name == y.name && x.typeName == y.typeName && x.allowed == y.allowed && x.help == y.help && x.secret == y.secret
}

func mirrorType(d Description) (*Param[string], error) {
	switch d.Type {
	case "int":
		lo, hi, err := parseSpan(d.Range, math.MaxInt, parseInt)
		return asText(Int(d.Name, lo, lo, hi, "")), err
	case "size":
		lo, hi, err := parseSpan(d.Range, math.MaxInt, parseSize)
		return asText(Size(d.Name, lo, lo, hi, "")), err
	case "duration":
		lo, hi, err := parseSpan(d.Range, time.Duration(math.MaxInt64), parseDuration)
		return asText(Duration(d.Name, lo, lo, hi, "")), err
	case "bool":
		return asText(Bool(d.Name, false, "")), nil
	case "list":
		return asText(List(d.Name, nil, "")), nil
	case "enum":
		return Enum(d.Name, "", strings.Split(d.Range, ", "), ""), nil
	case "string":
		return String(d.Name, "", ""), nil
	default:
		return nil, errors.New("this version of gomca has no such type")
	}
}

// parseSpan undoes span.
func parseSpan[T int | time.Duration](text string, unbounded T, parse func(string) (T, bool)) (lo, hi T, err error) {
	text = strings.ToLower(text)
	var loOK, hiOK bool
	if from, open := strings.CutSuffix(text, " or more"); open {
		lo, loOK = parse(from)
		hi, hiOK = unbounded, true
	} else if from, to, closed := strings.Cut(text, " to "); closed {
		lo, loOK = parse(from)
		hi, hiOK = parse(to)
	}
	if !loOK || !hiOK {
		return 0, 0, errors.New(`want a range like "1 to 8" or "1 or more"`)
	}
	return lo, hi, nil
}

// asText returns a parameter that takes what p does, and holds it as p would print it.
func asText[T any](p *Param[T]) *Param[string] {
	return &Param[string]{
		decl: p.decl,
		parse: func(text string) (string, bool) {
			v, ok := p.parse(text)
			return p.format(v), ok
		},
		format: verbatim,
	}
}
