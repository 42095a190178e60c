// Package rpc is gRPC between two processes on one host, with a short cut for unary calls. Only
// the lines that dial and serve differ from gRPC's:
//
//	listener, err := netconn.Listen("/run/app.sock")
//	server := rpc.NewServer()
//	pb.RegisterGreeterServer(server, greeter{})
//	go server.Serve(listener)
//
//	conn, err := rpc.Dial(ctx, "/run/app.sock")
//	reply, err := pb.NewGreeterClient(conn).SayHello(ctx, request)
//
// Either end may be stock gRPC. With components/all imported, busy connections move to shared
// memory as those of package netconn do.
//
// # Model
//
// A [Server] holds a real [grpc.Server] and a [ClientConn] a real [grpc.ClientConn]. They carry
// streams, and every unary call that is in any way unusual.
//
// The short cut is a few more connections to the same socket, each with one call at a time. The
// caller writes its request and reads the reply, and the server's goroutine for that connection
// runs the handler. So no goroutine hands a message to another, which is where most of a local
// gRPC call's time goes. A call that finds no such connection idle goes over HTTP/2.
//
// Those connections belong to a session, which is one gRPC stream that interceptors and stats
// handlers never see. It tells the client what the server offers, and carries the client's
// cancellations. Handlers on the short cut get their contexts from that stream's. So they find
// the same peer, standard metadata and connection tags as over HTTP/2, and gRPC's own Close, Stop
// and GracefulStop govern them.
package rpc
