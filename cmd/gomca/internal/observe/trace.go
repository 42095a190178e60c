package observe

import (
	"bufio"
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
	counts []int // by rank
}

// CreateTrace starts the trace of a job.
func CreateTrace(path string, size int) (*Trace, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	t := &Trace{file: file, out: bufio.NewWriterSize(file, 1<<16), start: time.Now().UnixNano(), counts: make([]int, size)}
	separator := "["
	for rank := range size {
		fmt.Fprintf(t.out, `%s{"name":"process_name","ph":"M","pid":%d,"tid":%d,"args":{"name":"rank %d"}}`, separator, processOf(rank), threadOf(rank, 0), rank)
		separator = ",\n"
	}
	return t, nil
}

// Viewers take 0 for the kernel's idle task, and expect a thread's number to be unique in the
// file. A process's first thread has the process's number.
func processOf(rank int) int      { return rank + 1 }
func threadOf(rank, lane int) int { return lane<<13 + processOf(rank) }

// PerRank is how many of each rank's calls the trace holds.
func (t *Trace) PerRank() int { return maxEvents / len(t.counts) }

// Add writes some of a rank's calls. Unfinished says that they never returned.
func (t *Trace) Add(rank int, events []monitor.Event, unfinished bool) {
	for _, e := range events[:min(len(events), t.PerRank()-t.counts[rank])] {
		if unfinished {
			e.Name += " (unfinished)"
		}
		start := max(0, e.Start-t.start) // times are in microseconds
		fmt.Fprintf(t.out, `,`+"\n"+`{"name":%q,"ph":"X","pid":%d,"tid":%d,"ts":%d.%03d,"dur":%d.%03d,"args":{"bytes":%d`,
			e.Name, processOf(rank), threadOf(rank, e.Lane), start/1000, start%1000, e.Duration/1000, e.Duration%1000, e.Bytes)
		if e.HasPeer {
			fmt.Fprintf(t.out, `,"peer":%d,"tag":%d`, e.Peer, e.Tag)
		}
		if e.Communicator != 0 {
			fmt.Fprintf(t.out, `,"communicator":%d`, e.Communicator)
		}
		_, _ = t.out.WriteString("}}") // Close reports an error
		t.counts[rank]++
	}
	_ = t.out.Flush()
}

// Close ends the file. It returns a line for the user if calls were left out.
func (t *Trace) Close() (notice string, err error) {
	var full []int
	for rank, count := range t.counts {
		if count == t.PerRank() {
			full = append(full, rank)
		}
	}
	if len(full) > 0 {
		notice = fmt.Sprintf("gomca run: the trace holds only the first %d calls of %s\n", t.PerRank(), monitor.Ranks(full))
	}
	_, _ = t.out.WriteString("]\n")
	return notice, errors.Join(t.out.Flush(), t.file.Close())
}
