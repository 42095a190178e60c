package ranks

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestText(t *testing.T) {
	assert.Equal(t, "rank 3", Text([]int{3}))
	assert.Equal(t, "ranks 0, 1, 5 to 7, 4", Text([]int{0, 1, 5, 6, 7, 4}))
	assert.Contains(t, Text(make([]int, 100)), "0, and 84 more")
}
