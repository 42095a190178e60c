package comm

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
)

// maxLosses bounds the notes that one rank makes.
const maxLosses = 64

// blameAndNote returns blame, extended under gomca run to note each peer that is
// gone in the launcher's table, at byte rank*size+peer. From that the launcher
// tells the first failure from those that it caused. A rank that leaves calls
// stop first: those that go afterwards may be going because of it.
func blameAndNote(rank, size int) (_ func(int, error) error, stop func()) {
	path, target, ok := strings.Cut(os.Getenv("GOMCARUN_LOSSES"), " ")
	if !ok || os.Getenv("GOMCA_RANK") != strconv.Itoa(rank) || os.Getenv("GOMCA_SIZE") != strconv.Itoa(size) {
		return blame, func() {}
	}
	var notes atomic.Int64
	return func(peer int, err error) error {
		if errors.Is(err, ErrPeerGone) && notes.Add(1) <= maxLosses {
			noteLoss(path, target, rank*size+peer)
		}
		return blame(peer, err)
	}, func() { notes.Store(maxLosses) }
}

// noteLoss does nothing unless path leads to the table: in another PID namespace
// it may be any file. The table is only a hint, so errors are dropped.
func noteLoss(path, target string, offset int) {
	isTable := func(link string) bool {
		actual, err := os.Readlink(link)
		return err == nil && actual == target && strings.HasPrefix(actual, "/memfd:gomca-losses-")
	}
	if !isTable(path) {
		return
	}
	table, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer table.Close()
	if isTable("/proc/self/fd/" + strconv.Itoa(int(table.Fd()))) {
		_, _ = table.WriteAt([]byte{1}, int64(offset))
	}
}
