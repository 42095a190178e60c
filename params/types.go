package params

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Int returns a parameter that takes a decimal or 0x number from lo to hi,
// both included. As in Open MPI, it may have the unit of a size.
func Int(name string, def, lo, hi int, help string, opts ...DeclOption) *Param[int] {
	allowed := span(lo, hi, math.MaxInt, strconv.Itoa)
	p := &Param[int]{
		decl:   declaration{typeName: "int", min: int64(lo), max: int64(hi), allowed: allowed, expect: "a whole number, " + allowed},
		def:    def,
		parse:  within(lo, hi, parseSize),
		format: strconv.Itoa,
	}
	return p.named(name, help, opts)
}

// Size returns a parameter that takes lo to hi bytes, written like 4096, 4k,
// 4KiB or 0x1000. Every unit is a power of 1024.
func Size(name string, def, lo, hi int, help string, opts ...DeclOption) *Param[int] {
	allowed := span(lo, hi, math.MaxInt, formatSize)
	p := &Param[int]{
		decl:   declaration{typeName: "size", min: int64(lo), max: int64(hi), allowed: allowed, expect: "a size such as 4096, 4k or 4KiB, " + allowed},
		def:    def,
		parse:  within(lo, hi, parseSize),
		format: formatSize,
	}
	return p.named(name, help, opts)
}

// Bool returns a parameter that takes 1/0, t/f, true/false, yes/no, on/off or
// enabled/disabled, in any case.
func Bool(name string, def bool, help string, opts ...DeclOption) *Param[bool] {
	p := &Param[bool]{
		decl:   declaration{typeName: "bool", expect: "1/0, t/f, true/false, yes/no, on/off or enabled/disabled"},
		def:    def,
		parse:  parseBool,
		format: strconv.FormatBool,
	}
	return p.named(name, help, opts)
}

// String returns a parameter that takes any text.
func String(name, def, help string, opts ...DeclOption) *Param[string] {
	p := &Param[string]{
		decl:   declaration{typeName: "string"},
		def:    def,
		parse:  func(text string) (string, bool) { return text, true },
		format: verbatim,
	}
	return p.named(name, help, opts)
}

// Enum returns a parameter that takes one of choices, in any case. Its value
// is spelt as in choices.
func Enum(name, def string, choices []string, help string, opts ...DeclOption) *Param[string] {
	choices = slices.Clone(choices)
	allowed := strings.Join(choices, ", ")
	p := &Param[string]{
		decl: declaration{typeName: "enum", choices: choices, allowed: allowed, expect: "one of " + allowed},
		def:  def,
		parse: func(text string) (string, bool) {
			for _, choice := range choices {
				if strings.EqualFold(choice, strings.TrimSpace(text)) {
					return choice, true
				}
			}
			return "", false
		},
		format: verbatim,
	}
	return p.named(name, help, opts)
}

// Duration returns a parameter that takes a time from lo to hi, written as for
// [time.ParseDuration].
func Duration(name string, def, lo, hi time.Duration, help string, opts ...DeclOption) *Param[time.Duration] {
	allowed := span(lo, hi, math.MaxInt64, time.Duration.String)
	p := &Param[time.Duration]{
		decl:   declaration{typeName: "duration", min: int64(lo), max: int64(hi), allowed: allowed, expect: "a time with its unit, such as 50us or 2s, " + allowed},
		def:    def,
		parse:  within(lo, hi, parseDuration),
		format: time.Duration.String,
	}
	return p.named(name, help, opts)
}

// List returns a parameter that takes items separated by commas. Spaces around
// an item, and empty items, are dropped. Each Get returns a new slice.
func List(name string, def []string, help string, opts ...DeclOption) *Param[[]string] {
	p := &Param[[]string]{
		decl:   declaration{typeName: "list"},
		def:    slices.Clone(def),
		parse:  parseList,
		format: func(items []string) string { return strings.Join(items, ",") },
		clone:  slices.Clone[[]string],
	}
	return p.named(name, help, opts)
}

func verbatim(text string) string { return text }

func span[T int | time.Duration](lo, hi, unbounded T, format func(T) string) string {
	if hi == unbounded {
		return format(lo) + " or more"
	}
	return format(lo) + " to " + format(hi)
}

func within[T int | time.Duration](lo, hi T, parse func(string) (T, bool)) func(string) (T, bool) {
	return func(text string) (T, bool) {
		v, ok := parse(strings.ToLower(strings.TrimSpace(text)))
		return v, ok && lo <= v && v <= hi
	}
}

// parseInt reads lower-case text. A leading zero does not mean octal.
func parseInt(text string) (int, bool) {
	if digits, ok := strings.CutPrefix(text, "0x"); ok {
		n, err := strconv.ParseUint(digits, 16, strconv.IntSize-1)
		return int(n), err == nil
	}
	n, err := strconv.Atoi(text)
	return n, err == nil
}

// sizeUnits[i] is 1024 to the power i+1.
const sizeUnits = "KMGT"

// parseSize reads lower-case text.
func parseSize(text string) (int, bool) {
	if n, ok := parseInt(text); ok {
		return n, true
	}
	number := strings.TrimRightFunc(text, unicode.IsLetter)
	unit := text[len(number):]
	n, err := strconv.Atoi(strings.TrimSpace(number))
	if err != nil || n < 0 {
		return 0, false
	}
	if unit == "b" {
		return n, true
	}
	for i, letter := range strings.Split(strings.ToLower(sizeUnits), "") {
		if unit == letter || unit == letter+"b" || unit == letter+"ib" {
			shift := 10 * (i + 1)
			return n << shift, n <= math.MaxInt>>shift
		}
	}
	return 0, false
}

func formatSize(n int) string {
	unit := ""
	for i := 0; i < len(sizeUnits) && n > 0 && n%1024 == 0; i++ {
		n, unit = n/1024, sizeUnits[i:i+1]+"iB"
	}
	return fmt.Sprint(n, unit)
}

func parseBool(text string) (value, ok bool) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "t", "true", "y", "yes", "on", "enabled":
		return true, true
	case "f", "false", "n", "no", "off", "disabled":
		return false, true
	}
	n, ok := parseInt(strings.TrimSpace(text)) // as in Open MPI
	return n != 0, ok
}

func parseDuration(text string) (time.Duration, bool) {
	d, err := time.ParseDuration(text)
	if number, unit, spaced := strings.Cut(text, " "); spaced && strings.TrimFunc(unit, unicode.IsLetter) == "" {
		d, err = time.ParseDuration(number + unit)
	}
	return d, err == nil
}

func parseList(text string) ([]string, bool) {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items, true
}
