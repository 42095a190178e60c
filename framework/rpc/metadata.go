package rpc

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc/metadata"
)

// This file has what gRPC and HTTP/2 do to metadata on its way.

// detailsKey is where a trailer has the whole status, if that has details.
const detailsKey = "grpc-status-details-bin"

// isReserved reports whether gRPC keeps a key for itself, and so drops it from a program's metadata.
func isReserved(key string) bool {
	switch key {
	case "content-type", "user-agent", "te", "grpc-message-type", "grpc-encoding", "grpc-message", "grpc-status", "grpc-timeout":
		return true
	}
	return strings.HasPrefix(key, ":")
}

// contentType returns what gRPC puts first in the metadata of a call with a codec, and of its answer.
func contentType(codec string) metadata.MD {
	if codec != "" {
		codec = "+" + codec
	}
	return metadata.MD{"content-type": {"application/grpc" + codec}}
}

func isBinary(key string) bool { return strings.HasSuffix(key, "-bin") }

// isUsual reports whether gRPC would give a request's metadata to the handler as it is.
func isUsual(md metadata.MD) bool {
	for key, values := range md {
		if key == "" || isReserved(key) || key == "host" || key == "connection" || key == "grpc-accept-encoding" || strings.ContainsFunc(key, notInKey) {
			return false
		}
		for i := 0; i < len(values) && !isBinary(key); i++ {
			if strings.ContainsFunc(values[i], func(r rune) bool { return r < ' ' || r > '~' }) {
				return false
			}
		}
	}
	return true
}

func notInKey(r rune) bool {
	return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '.' && r != '-' && r != '_'
}

// hasUpperCaseKey reports whether the context's metadata was written out with such a key, which gRPC
// refuses. FromOutgoingContext hides that, by giving all keys in lower case.
func hasUpperCaseKey(ctx context.Context) bool {
	spy := valueSpy{Context: ctx}
	_, _ = metadata.FromOutgoingContext(&spy)
	raw := reflect.ValueOf(spy.value)
	for i := 0; raw.Kind() == reflect.Struct && i < raw.NumField(); i++ {
		if field := raw.Field(i); field.Type() == reflect.TypeFor[metadata.MD]() {
			for key := range field.Seq() {
				if strings.ContainsFunc(key.String(), notInKey) {
					return true
				}
			}
		}
	}
	return false
}

// A valueSpy keeps the value that it is asked for, and does not give it.
type valueSpy struct {
	context.Context
	value any // as contexts have it
}

func (s *valueSpy) Value(key any) any {
	s.value = s.Context.Value(key)
	return nil
}

// outgoing returns what a client gets of a handler's header or trailer. The error is for one that
// HTTP/2 cannot carry.
func outgoing(md metadata.MD) (sent metadata.MD, err error) {
	for key, values := range md {
		if isReserved(key) || len(values) == 0 {
			continue
		}
		if !httpguts.ValidHeaderFieldName(key) || key != strings.ToLower(key) {
			return nil, fmt.Errorf("invalid header field name %q", key)
		}
		for i := 0; i < len(values) && !isBinary(key); i++ {
			if !httpguts.ValidHeaderFieldValue(values[i]) {
				return nil, fmt.Errorf("invalid header field value for %q", key)
			}
		}
		if sent == nil {
			sent = metadata.MD{}
		}
		sent[key] = values
	}
	return sent, nil
}
