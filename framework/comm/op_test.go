package comm

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/internal/element"
)

func TestOnlyBuiltinOperatorsHaveKernels(t *testing.T) {
	type mask int32
	identify := func(op operator[mask]) *knownOp {
		op.Identify(element.Bytes([]mask{1}), element.Bytes([]mask{2}))
		return op.lookUp()
	}
	for builtin, op := range map[coll.Builtin]operator[mask]{
		coll.Sum: Sum[mask], coll.Prod: Prod[mask], coll.Min: Min[mask], coll.Max: Max[mask],
		coll.And: And[mask], coll.Or: Or[mask], coll.Xor: Xor[mask],
	} {
		known := identify(op)
		require.Equal(t, builtin, known.builtin)
		lower, higher, dst := slices.Repeat([]mask{-6}, 99), slices.Repeat([]mask{12}, 99), make([]mask, 99)
		known.kernel(element.Bytes(dst), element.Bytes(lower), element.Bytes(higher))
		op(lower, higher)
		require.Equal(t, lower, dst, builtin)
	}
	require.Nil(t, identify(func(acc, in []mask) { Sum(acc, in) }).kernel)
}
