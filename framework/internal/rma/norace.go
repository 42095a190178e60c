//go:build !race

package rma

import (
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
)

// These are the accesses that a window's owner makes for a peer. See race.go for why they have names.

func writeForPeer(l *link.Link, mem, payload []byte) { l.CopyOut(mem, payload) }

func readForPeer(mem []byte) []byte { return mem }

func updateForPeer(word *atomic.Int64, op *wire.Access) (old int64) { return updateWord(word, op) }
