package collective

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzTerms(f *testing.F) {
	f.Add([]byte{})
	f.Add([]byte("sixteen bytes and a rider"))
	f.Fuzz(func(t *testing.T, message []byte) {
		got, buf := decodeTerms(message), make([]byte, termsSize)
		require.Equal(t, got, decodeTerms(buf[:got.encode(buf)]))
		require.NotEmpty(t, got.String())
	})
}

func TestTermsNameTheCall(t *testing.T) {
	require.Equal(t, "Reduce of 3 float32 with root 2", newTerms(reduce, elementOf[float32](), 2, 3).String())
	require.Equal(t, "Allreduce of 1 int64", newTerms(allreduce, elementOf[int64](), 0, 1).String())
	require.Equal(t, "Allreduce of 1 uint8", newTerms(allreduce, elementOf[byte](), 0, 1).String())
}
