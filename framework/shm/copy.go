package shm

import "github.com/gomca/gomca/framework/internal/lines"

// Copy is the built-in copy, for moving bytes into or out of shared memory. From
// 1 KiB up it can be several times faster there.
func Copy(dst, src []byte) int { return lines.Write(dst, src) }
