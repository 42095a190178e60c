package rpc

import (
	"cmp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
)

// codecNamed finds a codec in gRPC's registry. The error has a status.
func codecNamed(name string) (encoding.CodecV2, error) {
	name = cmp.Or(name, proto.Name)
	if codec := encoding.GetCodecV2(name); codec != nil {
		return codec, nil
	}
	if codec := encoding.GetCodec(name); codec != nil {
		return sliceCodec{codec}, nil
	}
	return nil, status.Errorf(codes.Internal, "rpc: no codec is registered as %.80q", name)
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
