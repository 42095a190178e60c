// Package ibv is a pool.Registrar that registers memory with an InfiniBand or
// RoCE device, by ibv_reg_mr. It needs Linux, cgo, libibverbs and the build tag
// verbs; without the tag the package is empty.
//
// A Registrar stands for one protection domain. Open makes a domain of its own,
// and New borrows the program's. Give it to pool.Open with pool.WithRegistrar:
// the handle of each registration is then a *Region, which holds the keys for
// work requests. Close the pool before the Registrar.
//
// Access is what the device may do. Any region can be the source of a send or
// of an RDMA write. With pool.Read a peer may read it. With pool.Write a peer
// may write it, and it can take a receive or an RDMA read.
//
// A fork does not part a region from its pages. Where the kernel does not see to
// that, importing this package calls ibv_fork_init, and a forked child then lacks
// the registered pages.
//
// Without CAP_IPC_LOCK each registration counts against RLIMIT_MEMLOCK. Past
// that, Register fails with pool.ErrNoResources, so that a pool evicts and retries.
package ibv
