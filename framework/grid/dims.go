package grid

import (
	"errors"
	"fmt"
	"slices"
)

// chooseDims returns dims with each 0 replaced, so that their product is ranks.
func chooseDims(dims []int, ranks int) ([]int, error) {
	if len(dims) == 0 {
		return nil, errors.New("dims is empty")
	}
	rest, free := ranks, 0
	for _, n := range dims {
		switch {
		case n == 0:
			free++
		case n < 0 || rest%n != 0:
			return nil, fmt.Errorf("%d ranks cannot form a grid with dims %v", ranks, dims)
		default:
			rest /= n
		}
	}
	factors, ok := factorise(rest, free, rest)
	if !ok {
		return nil, fmt.Errorf("a grid with dims %v leaves out some of the %d ranks", dims, ranks)
	}
	chosen := slices.Clone(dims)
	for d, n := range chosen {
		if n == 0 {
			chosen[d], factors = factors[0], factors[1:]
		}
	}
	return chosen, nil
}

// factorise writes n as a product of count factors, in falling order and none above limit. It takes
// the smallest first factor for which that can be done, then the smallest second, and so on.
func factorise(n, count, limit int) (factors []int, ok bool) {
	if n == 1 || count == 0 {
		return slices.Repeat([]int{1}, count), n == 1
	}
	for first := 2; first <= min(n, limit); first++ {
		if n%first != 0 {
			continue
		}
		if rest, ok := factorise(n/first, count-1, first); ok {
			return append([]int{first}, rest...), true
		}
	}
	return nil, false
}
