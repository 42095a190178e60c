package main

import "slices"

// median returns that of one or more samples.
func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// A result is one case's figures. Times are in nanoseconds.
type result struct {
	benchCase
	Line    lineTimes `json:"line_ns"` // measured around its rounds
	Timings []timing  `json:"timings"` // the subject's comes first

	// Ratio is the subject's median over that of the Fastest peer. Paired is the median of
	// the same two's ratios round by round: where they differ much, the machine was unsteady.
	Fastest string  `json:"fastest_peer,omitempty"`
	Ratio   float64 `json:"ratio,omitempty"`
	Paired  float64 `json:"paired_ratio,omitempty"`
}

type timing struct {
	Contender string    `json:"contender"`
	Median    float64   `json:"median_ns"`
	Path      string    `json:"path,omitempty"`
	Samples   []float64 `json:"samples_ns"`

	CPU        float64   `json:"cpu_median_ns,omitempty"` // of all ranks together
	CPUSamples []float64 `json:"cpu_samples_ns,omitempty"`
}

// summarize reduces one case's series, given in the order of their contenders' names.
func summarize(c benchCase, names []string, all []series) result {
	r := result{benchCase: c}
	var rivals []string
	for i, s := range all {
		if len(s.samples) == 0 {
			continue
		}
		if i > 0 && !slices.Contains(c.limits, names[i]) {
			rivals = append(rivals, names[i])
		}
		t := timing{Contender: names[i], Path: s.path, Samples: s.samples, Median: median(s.samples)}
		if len(s.cpu) > 0 {
			t.CPU, t.CPUSamples = median(s.cpu), s.cpu
		}
		r.Timings = append(r.Timings, t)
	}
	subject, peers := r.Timings[0], r.Timings[1:]
	if best, ok := fastest(peers, rivals); ok {
		ratios := make([]float64, len(subject.Samples))
		for round := range ratios {
			ratios[round] = subject.Samples[round] / best.Samples[round]
		}
		r.Fastest, r.Ratio, r.Paired = best.Contender, subject.Median/best.Median, median(ratios)
	}
	return r
}

// fastest returns the named timing with the least median, unless one is missing or none is named.
func fastest(timings []timing, names []string) (best timing, ok bool) {
	for _, name := range names {
		i := slices.IndexFunc(timings, func(t timing) bool { return t.Contender == name })
		if i < 0 {
			return timing{}, false
		}
		if !ok || timings[i].Median < best.Median {
			best, ok = timings[i], true
		}
	}
	return best, ok
}
