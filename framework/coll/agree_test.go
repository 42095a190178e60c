package coll

import (
	"slices"
	"testing"
)

// A hostile network answers every receive with the same bytes.
type hostile struct {
	Network
	message []byte
}

func (h hostile) Exchange(_ int, _ []byte, _ int, in []byte) (int, error) {
	return copy(in, h.message), nil
}
func (hostile) StartSend(int, []byte) {}
func (hostile) StartRecv(int, []byte) {}
func (hostile) Wait() (int, error)    { return 0, nil }

type xor struct{}

func (xor) Combine(acc, in []byte) {
	for i := range acc {
		acc[i] ^= in[i]
	}
}

// FuzzAgreement shows that no message of the agreement makes its receiver panic.
func FuzzAgreement(f *testing.F) {
	for kind := range Kind(Supplied) {
		message := make([]byte, signatureSize)
		(&signature{kind: kind, layout: byteElement.layout, number: 2}).encode(message)
		f.Add(uint8(kind), uint8(1), append(message, 1, 2))
		f.Add(uint8(kind), uint8(2), append(message, 0, 0, 0xff, 0xff, 2, 0, 0, 0, 1, 2))
	}
	f.Fuzz(func(_ *testing.T, kind, rank uint8, message []byte) {
		const size = 3
		call := Call{Kind: Kind(kind % Supplied), Operator: xor{}, Send: make([]byte, 2), Recv: make([]byte, 2)}
		call.SendCounts, call.RecvCounts = slices.Repeat([]int{2}, size), slices.Repeat([]int{2}, size)
		if kinds[call.Kind].traits.has(splitSend) {
			call.Send = make([]byte, 2*size)
		}
		if kinds[call.Kind].traits.has(splitRecv) {
			call.Recv = make([]byte, 2*size)
		}
		_ = NewDriver(nil, hostile{message: message}, int(rank%size), make([]int, size)).Run(&call)
	})
}
