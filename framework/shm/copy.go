package shm

import "github.com/gomca/gomca/framework/internal/lines"

// Copy is the built-in copy, for moving bytes into or out of shared memory. From
// a few KiB up it can be several times faster there.
func Copy(dst, src []byte) int { return lines.Copy(dst, src) }
