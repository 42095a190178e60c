package netconn

import (
	"fmt"
	"sync/atomic"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

// mapped is the sum of this process's charges.
var mapped atomic.Int64

// A charge is the shared memory that one connection counts against netconn_memory_limit.
type charge int64

// minCharge makes that limit bound the number of mappings too, far below the kernel's.
const minCharge = 512 << 10

// raise makes the charge at least so many bytes, if the limit allows.
func (c *charge) raise(set *params.Set, bytes int64) error {
	more, limit := max(0, bytes-int64(*c)), memoryLimit.Get(set)
	total := mapped.Add(more)
	if total > int64(limit) && more > 0 {
		mapped.Add(-more)
		return fmt.Errorf("the process's connections have mapped all that %s allows (%d bytes)", memoryLimit.Name(), limit)
	}
	*c += charge(more)
	return nil
}

func (c charge) release() { mapped.Add(-int64(c)) }

// mappedBytes returns how much shared memory a connection says that it has mapped.
func mappedBytes(conn transport.Conn) (bytes int64) {
	if counter, ok := transport.As[transport.Counter](conn); ok {
		counter.Count(func(name string, value uint64) {
			if name == "mapped_bytes" {
				bytes = int64(value)
			}
		})
	}
	return bytes
}
