// Package interop tests netconn under code that knows nothing of it: nettest,
// gRPC, net/http and crypto/tls, over each transport and the socket fallback.
//
// It is a module of its own so that its dependencies are not the library's:
//
//	go test -C testsuite/interop -race ./...
package interop
