// Package interop tests netconn and rpc under code that knows nothing of them: nettest,
// gRPC, OpenTelemetry, net/http and crypto/tls, over each transport and the socket fallback.
//
// It is a module of its own so that its dependencies are not the library's:
//
//	go test -C testsuite/interop -race ./...
package interop
