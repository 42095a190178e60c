// Package rpc runs generated gRPC stubs and handlers between two processes on one host, without
// HTTP/2. Only the lines that dial and serve differ from gRPC's:
//
//	listener, err := netconn.Listen("/run/app.sock")
//	server := rpc.NewServer()
//	pb.RegisterGreeterServer(server, greeter{})
//	go server.Serve(listener)
//
//	conn, err := rpc.Dial(ctx, "/run/app.sock")
//	reply, err := pb.NewGreeterClient(conn).SayHello(ctx, request)
//
// Both ends must use this package. With components/all imported, busy connections move to shared
// memory as those of package netconn do. Streams, deadlines, cancellation, metadata, status codes
// and interceptors work through gRPC's own types and functions.
//
// # Model
//
// Each call in flight has a connection to itself, taken from a pool. The caller writes its request
// and reads the reply, and the server's goroutine for that connection runs the handler. So no
// goroutine hands a message to another, a slow call delays no other, and a full connection is all
// the flow control that a stream needs.
//
// Nobody reads a connection while its handler runs. So a client has one more, for control, on which
// it names the calls that it has cancelled. Together they are a session. When the control connection
// ends, the server cancels the session's calls, and the client dials anew for its next one.
package rpc
