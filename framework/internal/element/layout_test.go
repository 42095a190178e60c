package element

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func layout[T any](t *testing.T) Layout {
	l, err := Check[T]()
	require.NoError(t, err)
	return l
}

func TestLayoutsIgnoreNamesButNotKindsOrOffsets(t *testing.T) {
	type point struct{ X, Y float64 }
	type celsius float64
	require.Equal(t, layout[float64](t), layout[celsius](t))
	require.Equal(t, layout[float64](t), layout[struct{ v [1]float64 }](t))
	require.Equal(t, layout[complex128](t), layout[point](t))
	require.NotEqual(t, layout[float64](t), layout[int64](t))
	require.NotEqual(t, layout[[2]int32](t), layout[int64](t))
	require.NotEqual(t, layout[struct {
		a int64
		b float64
	}](t), layout[struct {
		a float64
		b int64
	}](t))
}

func TestTypesThatCannotTravelAreNamed(t *testing.T) {
	type record struct{ Names [2]string }
	_, err := Check[record]()
	require.ErrorContains(t, err, "element.record holds a pointer, in a string")
	_, err = Check[struct{}]()
	require.ErrorContains(t, err, "has no size")
}
