package main

import "slices"

// quantile returns the q-quantile of one or more samples, interpolating between neighbors.
func quantile(samples []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	position := q * float64(len(sorted)-1)
	below := int(position)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (position-float64(below))*(sorted[above]-sorted[below])
}

// A result is one case's figures. Times are in nanoseconds.
type result struct {
	benchCase
	Line    lineTimes `json:"line_ns"` // measured before the rounds
	Timings []timing  `json:"timings"` // the subject's comes first

	// Ratio is the subject's lower quartile over that of the Fastest peer. Paired is the median of
	// the same two's ratios round by round: where they differ much, the machine was unsteady.
	Fastest string  `json:"fastest_peer,omitempty"`
	Ratio   float64 `json:"ratio,omitempty"`
	Paired  float64 `json:"paired_ratio,omitempty"`
}

type timing struct {
	Contender     string    `json:"contender"`
	LowerQuartile float64   `json:"lower_quartile_ns"`
	Median        float64   `json:"median_ns"`
	Path          string    `json:"path,omitempty"`
	Samples       []float64 `json:"samples_ns"`

	CPU        float64   `json:"cpu_lower_quartile_ns,omitempty"` // of all ranks together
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
		t := timing{
			Contender: names[i], Path: s.path, Samples: s.samples,
			LowerQuartile: quantile(s.samples, 0.25), Median: quantile(s.samples, 0.5),
		}
		if len(s.cpu) > 0 {
			t.CPU, t.CPUSamples = quantile(s.cpu, 0.25), s.cpu
		}
		r.Timings = append(r.Timings, t)
	}
	subject, peers := r.Timings[0], r.Timings[1:]
	if best, ok := fastest(peers, rivals); ok {
		ratios := make([]float64, len(subject.Samples))
		for round := range ratios {
			ratios[round] = subject.Samples[round] / best.Samples[round]
		}
		r.Fastest, r.Ratio, r.Paired = best.Contender, subject.LowerQuartile/best.LowerQuartile, quantile(ratios, 0.5)
	}
	return r
}

// fastest returns the named timing with the least lower quartile, unless one is missing or none is named.
func fastest(timings []timing, names []string) (best timing, ok bool) {
	for _, name := range names {
		i := slices.IndexFunc(timings, func(t timing) bool { return t.Contender == name })
		if i < 0 {
			return timing{}, false
		}
		if !ok || timings[i].LowerQuartile < best.LowerQuartile {
			best, ok = timings[i], true
		}
	}
	return best, ok
}
