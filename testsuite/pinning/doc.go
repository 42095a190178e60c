// Package pinning holds the tests of the rdma pool and its registrars against
// the real kernel: which pages a transfer reaches, and what the kernel says is
// pinned. It exports nothing.
//
// The kernel's counts are for the whole process, so no test here is parallel.
package pinning
