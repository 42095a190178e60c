package vector

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/gomca/gomca/framework/internal/element"
)

// edges returns the bit patterns at which an operator on lanes of a size may go wrong.
func edges(size int) []uint64 {
	sign, one, infinity := uint64(1)<<(8*size-1), math.Float64bits(1), math.Float64bits(math.Inf(1))
	if size == 4 {
		one, infinity = uint64(math.Float32bits(1)), uint64(math.Float32bits(float32(math.Inf(1))))
	}
	quiet := infinity | infinity>>1
	values := []uint64{0, 1, one, sign - 1, infinity - 1, infinity, infinity | 1, infinity | 2, quiet | 4, quiet | 8}
	for _, v := range values {
		values = append(values, v|sign)
	}
	return values
}

// operand returns elements, most of them edges, that start offset elements into their memory.
func operand[T Number](random *rand.Rand, offset, length int) []T {
	s, lane := make([]T, offset+length)[offset:], element.Size[T]()
	if kind := reflect.TypeFor[T]().Kind(); kind == reflect.Complex64 || kind == reflect.Complex128 {
		lane /= 2
	}
	values := edges(lane)
	for part := range slices.Chunk(element.Bytes(s), lane) {
		v := random.Uint64()
		if random.IntN(4) > 0 {
			v = values[random.IntN(len(values))]
		}
		var word [8]byte
		binary.LittleEndian.PutUint64(word[:], v)
		copy(part, word[:])
	}
	return s
}

func sameBits[T Number](a, b []T) bool { return bytes.Equal(element.Bytes(a), element.Bytes(b)) }

// check compares a kernel on whole inputs with the portable loop, which single elements get,
// and that with Go's own operator.
func check[T Number](t *testing.T, op Op, scalar func(a, b T) T) {
	kind, size := reflect.TypeFor[T]().Kind(), element.Size[T]()
	kernel := func(dst, lower, higher []T) {
		op.Kernel(kind)(element.Bytes(dst), element.Bytes(lower), element.Bytes(higher))
	}
	random, lengths := rand.New(rand.NewPCG(uint64(kind), uint64(op))), []int{4099}
	if op == OpSum && size >= 4 {
		lengths = append(lengths, (2*pieceSize+3*blockSize)/size+1)
	}
	for length := range (longSize + blockSize + 16) / size {
		lengths = append(lengths, length)
	}
	for _, n := range lengths {
		lower, higher, want := operand[T](random, random.IntN(32), n), operand[T](random, random.IntN(32), n), make([]T, n)
		for i := range want {
			kernel(want[i:i+1], lower[i:i+1], higher[i:i+1])
			plain := []T{scalar(lower[i], higher[i])}
			if !sameBits(plain, want[i:i+1]) && (!isNaN(plain[0]) || !isNaN(want[i])) {
				t.Fatalf("op %d on %v: %v and %v give %v, want %v", op, kind, lower[i], higher[i], want[i], plain[0])
			}
		}
		for _, alias := range []string{"neither", "lower", "higher"} {
			start := 1 + random.IntN(32)
			memory := slices.Repeat([]T{7}, start+n+blockSize)
			expected, dst, a, b := slices.Clone(memory), memory[start:start+n], lower, higher
			copy(expected[start:], want)
			switch alias {
			case "lower":
				a = dst[:copy(dst, lower)]
			case "higher":
				b = dst[:copy(dst, higher)]
			}
			kernel(dst, a, b)
			if !sameBits(memory, expected) {
				t.Fatalf("op %d on %d %v, with dst as %s operand, differs from the portable loop", op, n, kind, alias)
			}
		}
	}
}

func checkNumber[T Number](t *testing.T) {
	check(t, OpSum, func(a, b T) T { return a + b })
	check(t, OpProd, func(a, b T) T { return a * b })
}

func checkReal[T Real](t *testing.T) {
	checkNumber[T](t)
	check(t, OpMin, func(a, b T) T { return min(a, b) })
	check(t, OpMax, func(a, b T) T { return max(a, b) })
}

func checkInteger[T Integer](t *testing.T) {
	checkReal[T](t)
	check(t, OpAnd, func(a, b T) T { return a & b })
	check(t, OpOr, func(a, b T) T { return a | b })
	check(t, OpXor, func(a, b T) T { return a ^ b })
}

func TestKernelsGiveThePortableBits(t *testing.T) {
	for _, checkType := range []func(*testing.T){
		checkInteger[int], checkInteger[int8], checkInteger[int16], checkInteger[int32], checkInteger[int64],
		checkInteger[uint], checkInteger[uint8], checkInteger[uint16], checkInteger[uint32], checkInteger[uint64],
		checkInteger[uintptr], checkReal[float32], checkReal[float64], checkNumber[complex64], checkNumber[complex128],
	} {
		checkType(t)
	}
}

func TestShortOperandPanics(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Fatal("Sum read beyond an operand")
		}
	}()
	long := make([]float64, 4*blockSize)
	Sum(long, long, make([]float64, 2*blockSize))
}
