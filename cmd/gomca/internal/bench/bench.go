// Package bench is "gomca bench": two ranks time messages through comm and through a Unix socket.
//
// [Run] starts a program twice, which must call [Rank]. Rank 0 leads: it tells rank 1 what to run
// next, and prints each size's [Result] as a line of JSON, which Run collects. The links take turns
// in short rounds, so that a change in the machine's speed falls on all alike, and each size has
// its share of a time budget, so that a slow machine runs fewer rounds, not longer.
package bench

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"time"

	"github.com/gomca/gomca/cmd/gomca/internal/launch"
)

// Budget is the time that a measurement should take for steady figures.
const Budget = 6 * time.Second

// watchdog ends a job that has hung.
const watchdog = time.Minute

var sizes = []int{8, 64, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20}

// Figures describes one way of moving messages of one size, by the lower quartile of its times.
type Figures struct {
	Latency   float64 `json:"latency_ns"`          // half a round trip
	Bandwidth float64 `json:"bytes_per_second"`    // one way, back to back
	Transport string  `json:"transport,omitempty"` // empty for the socket
	CopyPath  string  `json:"copy_path,omitempty"` // empty for the socket
}

// Result holds the figures of one message size.
type Result struct {
	Size int `json:"size"`
	// Delay is the share of the time for which a rank was ready to run and had no processor.
	Delay  float64  `json:"delay"`
	Rounds int      `json:"rounds"`
	Slices Figures  `json:"slices"`          // comm, on ordinary slices
	Alloc  *Figures `json:"alloc,omitempty"` // comm, on Alloc memory
	// Uncached is Alloc with leave_pinned off, at sizes where that matters.
	Uncached *Figures `json:"alloc_without_leave_pinned,omitempty"`
	Socket   Figures  `json:"unix_socket"`
}

// Report is a whole measurement.
type Report struct {
	Component string   `json:"component,omitempty"` // that the user named
	Platform  string   `json:"platform"`
	Go        string   `json:"go"`
	CPUs      int      `json:"cpus"`
	Bound     bool     `json:"bound"` // each rank had a core of its own
	Results   []Result `json:"results"`
}

// Busy reports whether other work has spoilt the figures.
func (r *Report) Busy() bool {
	var delay float64
	for _, result := range r.Results {
		delay += result.Delay
	}
	return delay > 0.15*float64(len(r.Results))
}

// Config says how to start the ranks.
type Config struct {
	Program  string
	Args     []string
	Time     time.Duration // that the ranks will measure for
	Env      []string      // as in launch.Config
	Stderr   io.Writer     // takes the ranks' diagnostics
	Progress io.Writer     // a terminal, or nil
}

// Run starts the two ranks and collects their results.
func Run(ctx context.Context, cfg Config) (*Report, error) {
	report := &Report{
		Platform: runtime.GOOS + "/" + runtime.GOARCH,
		Go:       runtime.Version(),
		CPUs:     runtime.NumCPU(),
		Bound:    runtime.GOOS == "linux" && runtime.NumCPU() >= 2,
	}
	ctx, cancel := context.WithTimeout(ctx, cfg.Time+watchdog)
	defer cancel()

	lines, stdout := io.Pipe()
	launched := make(chan error, 1)
	go func() {
		launched <- launch.Run(ctx, launch.Config{
			N: 2, Program: cfg.Program, Args: cfg.Args, Env: cfg.Env, Bind: report.Bound,
			Stdout: stdout, Stderr: cfg.Stderr,
		})
		_ = stdout.Close() // closing a pipe cannot fail
	}()
	var readErr error
	if report.Results, readErr = readResults(lines, cfg.Progress); readErr != nil {
		_, _ = io.Copy(io.Discard, lines) // the launcher must not block on its output
	}
	switch err := <-launched; {
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, fmt.Errorf("bench: the ranks did not finish in time: %w", err)
	case err != nil:
		return nil, fmt.Errorf("bench: %w", err)
	case readErr != nil:
		return nil, fmt.Errorf("bench: reading the ranks' results: %w", readErr)
	}
	return report, nil
}

// readResults reads one line of JSON for each of sizes, to the end of r.
func readResults(r io.Reader, progress io.Writer) ([]Result, error) {
	var results []Result
	showProgress(progress, 0)
	defer showProgress(progress, len(sizes))
	lines := bufio.NewScanner(r)
	for lines.Scan() {
		var result Result
		if err := json.Unmarshal(lines.Bytes(), &result); err != nil {
			return nil, fmt.Errorf("%q: %w", lines.Text(), err)
		}
		if slices.Index(sizes, result.Size) != len(results) {
			return nil, fmt.Errorf("a result for %d bytes is out of turn", result.Size)
		}
		results = append(results, result)
		showProgress(progress, len(results))
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	if len(results) != len(sizes) {
		return nil, fmt.Errorf("only %d of %d sizes were measured", len(results), len(sizes))
	}
	return results, nil
}
