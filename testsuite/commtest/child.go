package commtest

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/gomca/gomca/framework/comm"
)

// What a spawned process inherits.
const (
	orderVar   = "GOMCATEST_SPAWN" // an order, in JSON
	notesFd    = 3                 // it writes notes here, in JSON
	lifelineFd = 4                 // ends when the test's process does
)

// An order tells a process which rank of which call of Spawn it is.
type order struct {
	Test   string
	Call   int
	Rank   int
	Params [][2]string
}

// A note tells the test's process how far a rank has come.
type note struct {
	State state
	Error string
}

type state string

const (
	stateRunning state = "running"
	stateDone    state = "done"
	stateFailed  state = "failed"
	stateSkipped state = "skipped"
)

// ownOrder returns nil unless this process is a rank. The processes that a rank
// starts inherit neither the order nor its descriptors.
var ownOrder = sync.OnceValues(func() (*order, error) {
	text := os.Getenv(orderVar)
	if text == "" {
		return nil, nil
	}
	syscall.CloseOnExec(notesFd)
	syscall.CloseOnExec(lifelineFd)
	o := new(order)
	return o, errors.Join(json.Unmarshal([]byte(text), o), os.Unsetenv(orderVar))
})

// beRank runs one rank and ends the test, in a spawned process.
func (c *config) beRank(t testing.TB, rank int, body func(context.Context, *comm.Comm) error) {
	t.Cleanup(watchLifeline())
	notes := os.NewFile(notesFd, "notes")
	defer notes.Close()
	send := func(n note) { _ = json.NewEncoder(notes).Encode(n) }

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	send(note{State: stateRunning})
	failed := false
	c.runRank(ctx, rank, body, func(err error) {
		failed = true
		if t.Skipped() {
			send(note{State: stateSkipped})
		} else {
			send(note{State: stateFailed, Error: err.Error()})
		}
	})
	if !failed {
		send(note{State: stateDone})
	}
	t.SkipNow() // the rest of the test is not a rank's to run
}

// watchLifeline kills this process and its children if the test's process ends
// before stop is called.
func watchLifeline() (stop func()) {
	_ = syscall.SetNonblock(lifelineFd, true) // so that Close interrupts the read
	lifeline := os.NewFile(lifelineFd, "lifeline")
	var wg sync.WaitGroup
	wg.Go(func() {
		if _, err := lifeline.Read(make([]byte, 1)); errors.Is(err, io.EOF) {
			_ = syscall.Kill(-os.Getpid(), syscall.SIGKILL)
		}
	})
	return func() {
		_ = lifeline.Close()
		wg.Wait()
	}
}
