package params

import "strings"

// nearest returns the known name that name most likely stands for, or "", and
// how many typing mistakes lie between the two.
func nearest(name string, known []string) (best string, typos int) {
	// A variable's name, pasted where a parameter's belongs.
	for _, prefix := range []string{"gomca_", "ompi_", "mca_"} {
		name = strings.TrimPrefix(name, prefix)
	}

	typos = min(4, max(1, len(name)/4)) + 1
	for _, k := range known {
		if max(len(k)-len(name), len(name)-len(k)) >= typos {
			continue
		}
		if d := editDistance(name, k); d < typos {
			best, typos = k, d
		}
	}
	if best != "" {
		return best, typos
	}

	// Words were left out: eager_limit, transport_eager_limit.
	for _, k := range known {
		if abbreviates(name, k) && (best == "" || strings.Count(k, "_") < strings.Count(best, "_")) {
			best = k
		}
	}
	return best, len(best) - len(name)
}

// abbreviates reports whether short is long without some of its words, the
// last one kept.
func abbreviates(short, long string) bool {
	want := strings.Split(short, "_")
	if !strings.HasSuffix(long, "_"+want[len(want)-1]) {
		return false
	}
	for word := range strings.SplitSeq(long, "_") {
		if len(want) > 0 && word == want[0] {
			want = want[1:]
		}
	}
	return len(want) == 0
}

// editDistance counts the insertions, deletions, replacements and swaps of
// neighbours that turn a into b.
func editDistance(a, b string) int {
	older, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range last {
		last[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row[0] = i
		for j := 1; j <= len(b); j++ {
			replace := last[j-1]
			if a[i-1] != b[j-1] {
				replace++
			}
			row[j] = min(replace, last[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
		older, last, row = last, row, older
	}
	return last[len(b)]
}
