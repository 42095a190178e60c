package observe

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gomca/gomca/framework/monitor"
)

// maxEvents bounds the calls in a trace. They take about 130 bytes each, and a viewer loads them all.
const maxEvents = 4 << 20

// A Trace is a file in the JSON array form of the Trace Event format. A rank is a process there,
// and each of its lanes a thread. Viewers accept the file even if it was cut short.
type Trace struct {
	file   *os.File
	out    *bufio.Writer
	start  int64
	limit  int   // EventsPerRank
	counts []int // by rank
}

// A traceEvent is an element of the array. Its times are in microseconds.
type traceEvent[Args nameArgs | callArgs] struct {
	Name     string  `json:"name"`
	Phase    string  `json:"ph"`
	Process  int     `json:"pid"`
	Thread   int     `json:"tid"`
	Start    float64 `json:"ts"`
	Duration float64 `json:"dur"`
	Args     Args    `json:"args"`
}

type nameArgs struct {
	Name string `json:"name"`
}

type callArgs struct {
	Bytes        int    `json:"bytes"`
	Peer         *int   `json:"peer,omitempty"`
	Tag          *int   `json:"tag,omitempty"`
	Communicator uint64 `json:"communicator,omitempty"`
}

func (e traceEvent[Args]) writeTo(out *bufio.Writer, separator string) {
	_, _ = out.WriteString(separator) // out keeps an error for Close
	_ = json.NewEncoder(out).Encode(e)
}

// CreateTrace starts the trace of a job.
func CreateTrace(path string, size int) (*Trace, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	t := &Trace{file: file, out: bufio.NewWriterSize(file, 1<<16), start: time.Now().UnixNano(), limit: EventsPerRank(size), counts: make([]int, size)}
	separator := "["
	for rank := range size {
		traceEvent[nameArgs]{
			Name: "process_name", Phase: "M", Process: processOf(rank), Thread: threadOf(rank, 0),
			Args: nameArgs{Name: monitor.Ranks([]int{rank})},
		}.writeTo(t.out, separator)
		separator = ","
	}
	return t, nil
}

// Viewers take 0 for the kernel's idle task, and expect a thread's number to be unique in the
// file. A process's first thread has the process's number.
func processOf(rank int) int      { return rank + 1 }
func threadOf(rank, lane int) int { return lane<<13 + processOf(rank) }

// EventsPerRank is how many of each rank's calls the trace of a job of size ranks holds.
func EventsPerRank(size int) int { return maxEvents / size }

// Add writes some of a rank's calls. Unfinished says that they never returned.
func (t *Trace) Add(rank int, events []monitor.Event, unfinished bool) {
	for _, e := range events[:min(len(events), t.limit-t.counts[rank])] {
		if unfinished {
			e.Name += " (unfinished)"
		}
		args := callArgs{Bytes: e.Bytes, Communicator: e.Communicator}
		if e.HasPeer {
			args.Peer, args.Tag = new(e.Peer), new(e.Tag)
		}
		traceEvent[callArgs]{
			Name: e.Name, Phase: "X", Process: processOf(rank), Thread: threadOf(rank, e.Lane),
			Start: float64(max(0, e.Start-t.start)) / 1000, Duration: float64(e.Duration) / 1000, Args: args,
		}.writeTo(t.out, ",")
		t.counts[rank]++
	}
	_ = t.out.Flush()
}

// Close ends the file. It returns a line for the user if calls were left out.
func (t *Trace) Close() (notice string, err error) {
	var full []int
	for rank, count := range t.counts {
		if count == t.limit {
			full = append(full, rank)
		}
	}
	if len(full) > 0 {
		notice = fmt.Sprintf("gomca run: the trace holds only the first %d calls of %s\n", t.limit, monitor.Ranks(full))
	}
	_, _ = t.out.WriteString("]\n")
	return notice, errors.Join(t.out.Flush(), t.file.Close())
}
