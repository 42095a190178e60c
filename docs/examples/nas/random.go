package main

// A random is the specification's generator: x becomes 5^13 x, modulo 2^46.
type random uint64

const (
	seed       random = 314159265
	multiplier random = 1220703125
)

// next returns a number between 0 and 1.
func (x *random) next() float64 {
	*x = *x * multiplier % (1 << 46)
	return float64(*x) / (1 << 46)
}

// randomAfter returns the generator as it is after n numbers, so that a rank can skip to its own part
// of the sequence. It raises the multiplier to the nth power by squaring. An overflow does no harm,
// since 2^46 divides 2^64.
func randomAfter(n int) random {
	x := seed
	for a := multiplier; n > 0; n, a = n/2, a*a {
		if n%2 == 1 {
			x *= a
		}
	}
	return x % (1 << 46)
}
