// Package confined tests jobs whose ranks are hemmed in as containers and shared
// machines do it: by seccomp filters, namespaces, resource limits and Yama, and
// with strangers at their sockets. It exports nothing.
//
// Each rank is the test binary started again, and the test calls its methods
// through net/rpc. So a test reads as one sequence, ranks may differ in user and
// namespaces, and a failed Init is an outcome like any other. Every test also
// requires that its ranks print nothing.
//
// The tests that need another user or a namespace need root. Those of Yama set a
// sysctl for good, so they are built only with the tag guest:
//
//	testsuite/guest/run ./testsuite/confined -run Yama
package confined
