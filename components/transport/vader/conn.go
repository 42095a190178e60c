package vader

import (
	"errors"
	"sync/atomic"

	"github.com/gomca/gomca/components/transport/internal/smcore"
	"github.com/gomca/gomca/components/transport/vader/internal/attach"
)

// A conn is the shared machinery's connection, with direct copies.
type conn struct {
	*smcore.Conn
	endpoint *endpoint
	mappings *attach.Cache
	process  process
}

func (c *conn) Latches() (ours, theirs []atomic.Uint64) { return c.StateWords() }

func (c *conn) Close() error { return errors.Join(c.Conn.Close(), c.mappings.Close()) }

func (c *conn) Count(add func(string, uint64)) {
	stats := c.mappings.Stats()
	add("attach_hits", stats.Hits)
	add("attach_misses", stats.Misses)
	add("attach_mappings", uint64(stats.Count))
	if size := c.BoxBytes(); size > 0 {
		add("fast_box_bytes", uint64(size))
	}
}
