package coll

import "testing"

func (xor) Identify(acc, in []byte) Builtin { return Builtin(acc[0] ^ in[0]) }

// FuzzIdentification shows that no sample of operands makes its receiver panic.
func FuzzIdentification(f *testing.F) {
	message := make([]byte, signatureSize)
	(&signature{kind: Allreduce, layout: byteElement.layout, unidentified: true}).encode(message)
	f.Add(uint8(0), append(message, 1, 2))
	f.Fuzz(func(_ *testing.T, rank uint8, message []byte) {
		const size = 3
		call := Call{Kind: Allreduce, Operator: xor{}, Identifier: xor{}, Send: make([]byte, 2), Recv: make([]byte, 2)}
		d := NewDriver(nil, hostile{message: message}, int(rank%size), make([]int, size))
		call.Element, d.space = byteElement, new(workspace)
		_ = d.identify(&call)
	})
}
