package rpc

import (
	"cmp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
)

// codecNamed finds a codec in gRPC's registry, as gRPC does, or returns nil.
func codecNamed(name string) encoding.CodecV2 {
	name = cmp.Or(name, proto.Name)
	if codec := encoding.GetCodec(name); codec != nil {
		return sliceCodec{codec}
	}
	return encoding.GetCodecV2(name)
}

// A sliceCodec is a codec that works on plain slices.
type sliceCodec struct{ encoding.Codec }

func (c sliceCodec) Marshal(message any) (mem.BufferSlice, error) {
	data, err := c.Codec.Marshal(message)
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

func (c sliceCodec) Unmarshal(data mem.BufferSlice, message any) error {
	return c.Codec.Unmarshal(data.Materialize(), message)
}

// encode marshals a message, whose bytes the caller must free. Its error is gRPC's.
func encode(codec encoding.CodecV2, message any) (mem.BufferSlice, error) {
	if message == nil {
		return nil, nil
	}
	data, err := codec.Marshal(message)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "grpc: error while marshaling: %v", err)
	}
	return data, nil
}

// decode unmarshals a message. Its error is gRPC's.
func decode(codec encoding.CodecV2, data mem.Buffer, into any) error {
	if err := codec.Unmarshal(mem.BufferSlice{data}, into); err != nil {
		return status.Errorf(codes.Internal, "grpc: failed to unmarshal the received message: %v", err)
	}
	return nil
}
