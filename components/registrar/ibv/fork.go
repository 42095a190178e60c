//go:build verbs && linux

package ibv

/*
#include <infiniband/verbs.h>

// Older libraries lack this function, so it is a weak symbol under a name of our own.
extern int fork_status(void) __asm__("ibv_is_fork_initialized") __attribute__((weak));

static int fork_is_safe(void) {
	// The status is IBV_FORK_DISABLED, which is 0, or IBV_FORK_ENABLED or IBV_FORK_UNNEEDED.
	return fork_status != NULL && fork_status() != 0;
}
*/
import "C"

import "fmt"

// errForkUnsafe is why nothing may be registered, or nil. The library can be prepared only before
// the process's first registration, which may be the program's own. So it is done at the start.
var errForkUnsafe = prepareForFork()

// forkIsSafe reports whether the library says that registrations survive a fork.
func forkIsSafe() bool { return C.fork_is_safe() != 0 }

// prepareForFork keeps a fork from making registrations stale.
//
// A fork makes private pages copy-on-write. The parent's next write then moves it to a new page,
// while the device keeps the old one. C code may fork, and so does os/exec for a new user namespace.
// Newer kernels copy pinned pages for the child at once. On the others, ibv_fork_init has the
// library keep registered pages out of the child.
func prepareForFork() error {
	if forkIsSafe() {
		return nil
	}
	if err := failure("ibv_fork_init", C.ibv_fork_init()); err != nil {
		return fmt.Errorf("%w: a fork would make registrations stale; if a C library has registered memory already, set RDMAV_FORK_SAFE=1", err)
	}
	return nil
}
