package params

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// optionWord matches a quoted word, a comment, or a plain word.
var optionWord = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|“[^”]*”|‘[^’]*’)[^\s\pZ]*|#.*|[^\s\pZ]+`)

// parseOptions reads a line of a file for mpirun --tune, which holds any number of
// "--mca name value" and "-x NAME".
func parseOptions(at Origin, line string) ([]entry, error) {
	words := slices.DeleteFunc(optionWord.FindAllString(line, -1), func(word string) bool { return word[0] == '#' })
	var entries []entry
	for len(words) > 0 {
		switch option := words[0]; {
		case (option == "--mca" || option == "-mca") && len(words) >= 3:
			name, named := cleanName(words[1])
			if !named {
				return nil, fmt.Errorf(`%s: want "--mca name value"; %s`, at, nameRule)
			}
			value, err := confValue(words[2])
			if err != nil {
				return nil, fmt.Errorf("%s: the value of %s %w", at, name, err)
			}
			entries, words = append(entries, entry{Name: name, Text: value, Origin: at}), words[3:]
		case (option == "-x" || option == "--x") && len(words) >= 2:
			if strings.Contains(words[1], "=") || len(words) > 2 && words[2][0] == '=' {
				return nil, fmt.Errorf("%s: a parameter file cannot set a variable with -x; export it instead, since ranks inherit the environment", at)
			}
			words = words[2:] // the ranks have it already
		default:
			return nil, fmt.Errorf(`%s: want "name = value", "--mca name value" or a comment; put quotes around a value with spaces`, at)
		}
	}
	return entries, nil
}
