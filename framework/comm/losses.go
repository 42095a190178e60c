package comm

import (
	"os"
	"strconv"
	"strings"
	"sync/atomic"
)

// maxLosses bounds the notes that one rank makes.
const maxLosses = 64

// lossRecorder returns a function that notes each peer that is gone in the table of
// gomca run, at byte rank*size+peer. From that the launcher tells the first failure from
// those that it caused. Under any other launcher it returns nil.
func lossRecorder(rank, size int) func(peer int) {
	path, target, ok := strings.Cut(os.Getenv("GOMCARUN_LOSSES"), " ")
	if !ok || os.Getenv("GOMCA_RANK") != strconv.Itoa(rank) || os.Getenv("GOMCA_SIZE") != strconv.Itoa(size) {
		return nil
	}
	var notes atomic.Int64
	return func(peer int) {
		if notes.Add(1) <= maxLosses {
			noteLoss(path, target, rank*size+peer)
		}
	}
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
