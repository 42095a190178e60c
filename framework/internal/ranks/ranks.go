// Package ranks puts sets of ranks into words.
package ranks

import (
	"fmt"
	"strconv"
	"strings"
)

// maxRuns bounds the length of a text.
const maxRuns = 16

// Text gives "rank 3" or "ranks 0, 2, 5 to 9".
func Text(ranks []int) string { return Named("rank", ranks) }

// Named is Text with another noun.
func Named(noun string, ranks []int) string {
	if len(ranks) == 1 {
		return noun + " " + strconv.Itoa(ranks[0])
	}
	var runs []string
	for len(ranks) > 0 && len(runs) < maxRuns {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		if n > 2 {
			runs = append(runs, fmt.Sprintf("%d to %d", ranks[0], ranks[n-1]))
		} else {
			n, runs = 1, append(runs, strconv.Itoa(ranks[0]))
		}
		ranks = ranks[n:]
	}
	if len(ranks) > 0 {
		runs = append(runs, fmt.Sprintf("and %d more", len(ranks)))
	}
	return noun + "s " + strings.Join(runs, ", ")
}
