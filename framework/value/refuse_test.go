package value

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func refusalOf[T any](v T) error {
	_, err := appendMessage(nil, &v)
	return err
}

func TestWhatWouldChangeIsRefused(t *testing.T) {
	type Inner struct{ A int }
	type ring []ring
	type web map[int]web
	r, w := ring{nil}, web{}
	r[0], w[0] = r, w
	for text, err := range map[string]error{
		"complex128 has no":                refusalOf(1i),
		"to a pointer":                     refusalOf(new(*int)),
		"[]int cannot be sent: it points":  refusalOf(new([]int)),
		"uint8 cannot be sent: it points":  refusalOf(new([]byte)),
		"Time cannot be sent: it points":   refusalOf(new(time.Time)),
		"[0] cannot be sent: it is a sign": refusalOf([]float32{math.Float32frombits(0x7f800001)}),
		"year":                             refusalOf(time.Date(12345, 1, 2, 3, 4, 5, 6, time.UTC)),
		"offset":                           refusalOf(time.Unix(0, 0).In(time.FixedZone("odd", 3601))),
		".Time cannot":                     refusalOf(struct{ time.Time }{}),
		"embedded pointer":                 refusalOf(struct{ *Inner }{}),
		"same name": refusalOf(struct {
			Inner
			A int
		}{}),
		`tag "-"`: refusalOf(struct {
			A int `json:"-"`
		}{}),
		"omitempty would": refusalOf(struct {
			A []int `json:",omitempty"`
		}{}),
		"omitzero could": refusalOf(struct {
			A float64 `json:",omitzero"`
		}{}),
		"[0] cannot be sent: it is part of a cycle": refusalOf(r),
		"it is part of a cycle":                     refusalOf(w),
	} {
		require.ErrorIs(t, err, ErrUnsupported, text)
		require.ErrorContains(t, err, text)
	}
}

func arrives[T any](t *testing.T, v T) {
	message, err := appendMessage(nil, &v)
	require.NoError(t, err)
	got, err := decodeMessage[T](message)
	require.NoError(t, err)
	require.Equal(t, v, got)
}

func TestLongDeepAndNilValuesArrive(t *testing.T) {
	type tree []tree
	arrives(t, tree{nil, {}, {{}}})
	arrives(t, (*link)(nil))
	arrives(t, make([]int, 140_000))
	wide := map[int]bool{}
	for i := range 140_000 {
		wide[i] = true
	}
	arrives(t, wide)
	arrives(t, sample(100*maxDepth).List)
}
