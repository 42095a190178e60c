package topic

import (
	"cmp"
	"fmt"
	"io/fs"
)

// An Option configures [Listen] or [Subscribe].
type Option func(*options)

type options struct {
	mode                                   *fs.FileMode
	memory, maxSubscribers, history, depth int
}

const (
	maxMemory      = 1 << 39
	maxSubscribers = 1 << 16
	maxBacklog     = 1 << 24 // the greatest history or depth
)

// WithMode sets the permissions of the socket file, which decide who may subscribe. Without it the
// umask does. Subscribe ignores it.
func WithMode(mode fs.FileMode) Option { return func(o *options) { o.mode = &mode } }

// WithMemory sets how many bytes the publisher may use for messages, which is also the size of the
// longest. The default is 256 MiB, and a page costs nothing until it is used. A message takes its length,
// rounded up to 64, and a record of 32 bytes in a log that doubles as it fills. Subscribe ignores it.
func WithMemory(bytes int) Option { return func(o *options) { o.memory = bytes } }

// WithMaxSubscribers sets how many subscribers the publisher admits at a time. The default is 64. One
// that has left counts until it has released its messages. Subscribe ignores it.
func WithMaxSubscribers(n int) Option { return func(o *options) { o.maxSubscribers = n } }

// WithHistory makes a publisher keep its latest n messages, unless it needs their memory. It makes a
// subscriber begin with up to n of those. The default for both is 0.
func WithHistory(n int) Option { return func(o *options) { o.history = n } }

// WithDepth lets a subscriber lose messages, so that the publisher never waits for it. When it is more
// than n messages behind, or memory is short, it loses the oldest, and [Message.Lost] counts them. With
// a depth of 1 it gets only the newest. A publisher's depth applies to all its subscribers, and where
// both have one the smaller does. The default is 0, which loses nothing.
func WithDepth(n int) Option { return func(o *options) { o.depth = n } }

func readOptions(opts []Option) (options, error) {
	o := options{memory: 256 << 20, maxSubscribers: 64}
	for _, opt := range opts {
		opt(&o)
	}
	check := func(name string, value, low, high int) error {
		if value < low || value > high {
			return fmt.Errorf("%s(%d) is outside %d to %d", name, value, low, high)
		}
		return nil
	}
	return o, cmp.Or(
		check("WithMemory", o.memory, 1, maxMemory),
		check("WithMaxSubscribers", o.maxSubscribers, 1, maxSubscribers),
		check("WithHistory", o.history, 0, maxBacklog),
		check("WithDepth", o.depth, 0, maxBacklog))
}
