package suite

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// After a rename Dialling would report false too soon, and the tests that wait for it would fail rarely.
func TestHandshakeFramesNameMethodsThatExist(t *testing.T) {
	paths, err := filepath.Glob("../../../framework/internal/*/*.go")
	require.NoError(t, err)
	var source []byte
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		source = append(source, text...)
	}
	for _, frame := range handshakeFrames {
		method := regexp.MustCompile(`(\w*\))\.(\w+)`).FindStringSubmatch(frame)
		require.NotNil(t, method, frame)
		assert.True(t, regexp.MustCompile(regexp.QuoteMeta(method[1]+" "+method[2]+"(")).Match(source), frame)
	}
}
