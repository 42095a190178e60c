// Package wire is the gRPC service between a host and a plugin, generated from
// plugin.proto. To generate it again, put protoc and these on PATH:
//
//	go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
//	go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
package wire

//go:generate protoc --proto_path=../../../.. --go_out=../../../.. --go_opt=paths=source_relative --go-grpc_out=../../../.. --go-grpc_opt=paths=source_relative framework/plugin/internal/wire/plugin.proto
