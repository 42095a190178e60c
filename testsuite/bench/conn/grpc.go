package main

import (
	"context"
	"fmt"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/gomca/gomca/framework/rpc"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

func registerServices(server grpc.ServiceRegistrar) {
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	pb.RegisterBenchmarkServiceServer(server, streamService{})
}

type streamService struct {
	pb.UnimplementedBenchmarkServiceServer
}

// StreamingCall sends back the payload of each request that asks for an answer.
func (streamService) StreamingCall(stream pb.BenchmarkService_StreamingCallServer) error {
	for {
		request, err := stream.Recv()
		if err == nil && request.GetResponseSize() > 0 {
			err = stream.Send(&pb.SimpleResponse{Payload: request.GetPayload()})
		}
		if err != nil {
			return err
		}
	}
}

func dialStock(dial func(context.Context, string) (net.Conn, error)) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(dial))
}

// newRPCCaller uses package rpc or stock gRPC, as the network says.
func newRPCCaller(ctx context.Context, n network, w protocol.Workload) (_ *caller, err error) {
	var channel grpc.ClientConnInterface
	if n.ownRPC {
		channel, err = rpc.Dial(ctx, n.path(protocol.RPC), rpc.WithDialer(func(ctx context.Context, _ string) (net.Conn, error) { return n.dial(ctx, protocol.RPC) }))
	} else {
		channel, err = dialStock(func(ctx context.Context, _ string) (net.Conn, error) { return n.dial(ctx, protocol.GRPC) })
	}
	if err != nil {
		return nil, err
	}
	client, k := pb.NewBenchmarkServiceClient(channel), &caller{request: checkHealth(ctx, channel)}
	switch w.Op {
	case protocol.RPCBeside:
		for i := 0; i < w.Size && err == nil; i++ {
			_, err = client.StreamingCall(ctx)
		}
	case protocol.RPCEcho, protocol.RPCBulk:
		var stream pb.BenchmarkService_StreamingCallClient
		stream, err = client.StreamingCall(ctx)
		k.request = sendOn(stream, w)
	}
	return k, err
}

func checkHealth(ctx context.Context, channel grpc.ClientConnInterface) func(int) error {
	service := grpc_health_v1.NewHealthClient(channel)
	return func(int) error {
		response, err := service.Check(ctx, &grpc_health_v1.HealthCheckRequest{})
		if err == nil && response.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
			err = fmt.Errorf("the health service answered %v", response.GetStatus())
		}
		return err
	}
}

func sendOn(stream pb.BenchmarkService_StreamingCallClient, w protocol.Workload) func(int) error {
	payload := &pb.Payload{Body: noise(w.Size)}
	return func(left int) error {
		if w.Op == protocol.RPCBulk && left > 0 {
			return stream.Send(&pb.SimpleRequest{Payload: payload})
		}
		if err := stream.Send(&pb.SimpleRequest{Payload: payload, ResponseSize: 1}); err != nil {
			return err
		}
		response, err := stream.Recv()
		if err == nil && string(response.GetPayload().GetBody()) != string(payload.GetBody()) {
			err = errWrongBytes
		}
		return err
	}
}
