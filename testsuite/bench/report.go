package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

// A report is everything that a run found out, and the form of the -json file.
type report struct {
	Suite      string          `json:"suite"`
	Unit       string          `json:"unit"`
	Rounds     int             `json:"rounds"`
	Machine    machine         `json:"machine"`
	Contenders []contenderInfo `json:"contenders"`
	Parameters []string        `json:"parameters,omitempty"`
	Cases      []result        `json:"cases"`
}

type contenderInfo struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

type machine struct {
	CPU    string `json:"cpu"`
	CPUs   int    `json:"cpus"`
	System string `json:"system"`
	XPMEM  bool   `json:"xpmem"` // the module through which the peers would map each other's memory
}

func (m machine) String() string {
	xpmem := "no XPMEM"
	if m.XPMEM {
		xpmem = "XPMEM"
	}
	return fmt.Sprintf("%s, %d CPUs, %s, %s", m.CPU, m.CPUs, m.System, xpmem)
}

func describeMachine() machine {
	m := machine{CPU: runtime.GOARCH, CPUs: runtime.NumCPU(), System: runtime.GOOS + "/" + runtime.GOARCH}
	if info, err := os.ReadFile("/proc/cpuinfo"); err == nil {
		if model := regexp.MustCompile(`(?m)^model name\s*: (.+)$`).FindSubmatch(info); model != nil {
			m.CPU = string(model[1])
		}
	}
	if release, err := os.ReadFile("/proc/sys/kernel/osrelease"); err == nil {
		m.System += " " + strings.TrimSpace(string(release))
	}
	_, err := os.Stat("/dev/xpmem")
	m.XPMEM = err == nil
	return m
}

// write prints the table, and writes the files that the options name.
func (r *report) write(o *options, out io.Writer) error {
	err := r.writeTable(out)
	if o.jsonPath != "" {
		err = errors.Join(err, r.writeJSON(o.jsonPath))
	}
	if o.chartPath != "" {
		err = errors.Join(err, r.writeChart(o.chartPath))
	}
	return err
}

func (r *report) writeJSON(path string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}

func (r *report) writeTable(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "machine\t%s\n", r.Machine)
	var lines lineTimes
	for _, c := range r.Cases {
		lines = append(lines, c.Line...)
	}
	fmt.Fprintf(w, "cores\t%s\n", lines)
	for _, c := range r.Contenders {
		fmt.Fprintf(w, "%s\t%s\n", c.Name, c.Version)
	}
	if len(r.Parameters) > 0 {
		fmt.Fprintf(w, "mca\t%s\n", strings.Join(r.Parameters, " "))
	}
	fmt.Fprintf(w, "times\tmedian of those of %d rounds in which the cores were so far apart: %s\n", r.Rounds, r.Unit)
	fmt.Fprintf(w, "ratio\t%s over the fastest peer; paired is the median of that ratio round by round\n", r.Contenders[0].Name)

	withCPU := slices.ContainsFunc(r.Cases, func(c result) bool { return c.Timings[0].CPU > 0 })
	if withCPU {
		fmt.Fprintln(w, "cpu\tmedian of the user and system time of all processes, in the same unit, pauses included")
	}

	fmt.Fprint(w, "\ncase\t")
	for _, c := range r.Contenders {
		fmt.Fprintf(w, "%9s\t", c.Name)
	}
	fmt.Fprint(w, "ratio\tpaired\t")
	if withCPU {
		for _, c := range r.Contenders {
			fmt.Fprintf(w, "%9s\t", "cpu "+c.Name)
		}
	}
	fmt.Fprintln(w, "cores\trounds\tpath")
	for _, c := range r.Cases {
		fmt.Fprintf(w, "%s\t", c.Name)
		r.writeTimes(w, c, func(t timing) float64 { return t.Median })
		if c.Fastest == "" {
			fmt.Fprint(w, "    -\t     -\t")
		} else {
			fmt.Fprintf(w, "%5s\t%6s\t", formatRatio(c.Ratio), formatRatio(c.Paired))
		}
		if withCPU {
			r.writeTimes(w, c, func(t timing) float64 { return t.CPU })
		}
		fmt.Fprintf(w, "%s\t%6d\t%s\n", c.Line.distance(), len(c.Timings[0].Samples), c.Timings[0].Path)
	}
	return w.Flush()
}

// writeTimes writes a cell for each contender.
func (r *report) writeTimes(w io.Writer, c result, figure func(timing) float64) {
	for _, who := range r.Contenders {
		cell := "-"
		if i := slices.IndexFunc(c.Timings, func(t timing) bool { return t.Contender == who.Name }); i >= 0 {
			cell = formatTime(figure(c.Timings[i]))
		}
		fmt.Fprintf(w, "%9s\t", cell)
	}
}

// formatRatio writes a ratio that two decimals would hide as a fraction.
func formatRatio(ratio float64) string {
	if ratio > 0 && ratio < 0.1 {
		return fmt.Sprintf("1/%.0f", 1/ratio)
	}
	return fmt.Sprintf("%.2f", ratio)
}

// formatTime writes nanoseconds with at least three significant digits.
func formatTime(ns float64) string {
	value, unit := ns, "ns"
	switch {
	case ns >= 1e6:
		value, unit = ns/1e6, "ms"
	case ns >= 1e3:
		value, unit = ns/1e3, "µs"
	}
	decimals := 0
	switch {
	case value < 10:
		decimals = 2
	case value < 100:
		decimals = 1
	}
	return fmt.Sprintf("%.*f %s", decimals, value, unit)
}
