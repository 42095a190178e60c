package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
)

// WriteJSON writes the report for programs.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// WriteTable writes the report for people. It needs at least one result.
func (r *Report) WriteTable(w io.Writer) error {
	var b strings.Builder
	placement := "not bound to cores"
	if r.Bound {
		placement = "bound to a core each"
	}
	fmt.Fprintf(&b, "Two ranks over transport %s, %s (%s, CPUs: %d, %s).\n",
		r.Results[0].Slices.Transport, placement, r.Platform, r.CPUs, r.Go)

	if r.Component != "" {
		fmt.Fprintf(&b, "Measured with %s.\n", r.Component)
	}

	const row = "%8s %11s %11s %12s %9s  %s\n"
	section := func(title string, format func(Figures) string, speedup func(ours, socket Figures) float64) {
		fmt.Fprintf(&b, "\n%s\n"+row, title, "size", "slices", "Alloc", "Unix socket", "speed-up", "copy path")
		for _, res := range r.Results {
			alloc, path := "-", res.Slices.CopyPath
			if res.Alloc != nil {
				alloc = format(*res.Alloc)
				if res.Alloc.CopyPath != path {
					path += ", " + res.Alloc.CopyPath
				}
			}
			fmt.Fprintf(&b, row, formatSize(res.Size), format(res.Slices), alloc, format(res.Socket),
				fmt.Sprintf("%.1fx", speedup(res.Slices, res.Socket)), path)
		}
	}
	section("Latency: half a round trip", formatLatency,
		func(ours, socket Figures) float64 { return socket.Latency / ours.Latency })
	section("Bandwidth: one way, back to back",
		func(f Figures) string { return formatScaled(f.Bandwidth, "B/s", "kB/s", "MB/s", "GB/s") },
		func(ours, socket Figures) float64 { return ours.Bandwidth / socket.Bandwidth })
	fmt.Fprintf(&b, "\nleave_pinned: half a round trip on Alloc memory\n%8s %11s %11s\n", "size", "on", "off")
	for _, res := range r.Results {
		if res.Uncached != nil {
			fmt.Fprintf(&b, "%8s %11s %11s\n", formatSize(res.Size), formatLatency(*res.Alloc), formatLatency(*res.Uncached))
		}
	}
	b.WriteString("\nThe speed-up is that of ordinary slices over the socket. Every round's bytes were checked.\n")
	_, err := io.WriteString(w, b.String())
	return err
}

// showProgress redraws one line of a terminal, and clears it when every size is done.
func showProgress(terminal io.Writer, done int) {
	if terminal == nil {
		return
	}
	line := ""
	if done < len(sizes) {
		line = fmt.Sprintf("[%-*s] measuring %s ", 2*len(sizes), strings.Repeat("##", done), formatSize(sizes[done]))
	}
	fmt.Fprint(terminal, "\r\x1b[K"+line)
}

func formatLatency(f Figures) string { return formatScaled(f.Latency, "ns", "µs", "ms", "s") }

func formatSize(size int) string {
	switch {
	case size%(1<<20) == 0:
		return fmt.Sprintf("%d MiB", size>>20)
	case size%(1<<10) == 0:
		return fmt.Sprintf("%d KiB", size>>10)
	default:
		return fmt.Sprintf("%d B", size)
	}
}

// formatScaled writes three significant digits in one of units, each a thousand times the last.
func formatScaled(value float64, units ...string) string {
	for value >= 999.5 && len(units) > 1 {
		value, units = value/1000, units[1:]
	}
	decimals := 0
	switch {
	case value < 9.995:
		decimals = 2
	case value < 99.95:
		decimals = 1
	}
	return fmt.Sprintf("%.*f %s", decimals, value, units[0])
}
