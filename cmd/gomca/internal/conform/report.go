package conform

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/gomca/gomca/testsuite/conformance"
)

// A report collects the results of one run. Its exported fields are the JSON.
type report struct {
	Framework string    `json:"framework"`
	Component string    `json:"component"`
	Passed    int       `json:"passed"`
	Failed    int       `json:"failed"`
	Skipped   int       `json:"skipped"`
	Seconds   float64   `json:"seconds"`
	Cases     []outcome `json:"cases"`

	progress io.Writer // if not nil, is told of each case as it ends
}

type outcome struct {
	Name     string   `json:"name"`
	Status   string   `json:"status"` // pass, fail or skip
	Seconds  float64  `json:"seconds"`
	Messages []string `json:"messages,omitempty"`
}

func (r *report) add(result conformance.Result) {
	status, count := "pass", &r.Passed
	if result.Failed {
		status, count = "fail", &r.Failed
	} else if result.Skipped {
		status, count = "skip", &r.Skipped
	}
	*count++
	o := outcome{result.Name, status, result.Duration.Seconds(), result.Messages}
	r.Seconds += o.Seconds
	r.Cases = append(r.Cases, o)
	if r.progress != nil {
		_, _ = io.WriteString(r.progress, o.text()) // a writer that fails will fail the summary too
	}
}

var place = regexp.MustCompile(`^\S+\.go:\d+: `)

func (o outcome) text() string {
	const indent = "      "
	switch {
	case o.Status == "skip" && len(o.Messages) > 0:
		return fmt.Sprintf("skip  %-44s %s\n", o.Name, place.ReplaceAllString(o.Messages[len(o.Messages)-1], ""))
	case o.Status != "fail":
		return fmt.Sprintf("%s  %-44s %.2fs\n", o.Status, o.Name, o.Seconds)
	}
	var text strings.Builder
	fmt.Fprintf(&text, "FAIL  %-44s %.2fs\n", o.Name, o.Seconds)
	for _, message := range o.Messages {
		text.WriteString(indent + strings.ReplaceAll(strings.TrimSpace(message), "\n", "\n"+indent) + "\n")
	}
	return text.String()
}

func (r *report) writeSummary(w io.Writer) error {
	_, err := fmt.Fprintf(w, "\n%s/%s: %d passed, %d failed, %d skipped in %.1fs\n",
		r.Framework, r.Component, r.Passed, r.Failed, r.Skipped, r.Seconds)
	return err
}

func (r *report) writeJSON(w io.Writer) error {
	out := json.NewEncoder(w)
	out.SetIndent("", "  ")
	return out.Encode(r)
}
