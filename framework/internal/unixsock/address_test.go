package unixsock

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"/a": "/a", "unix": "unix", "./unix:a": "./unix:a", "@a": "@a", "unix:@a": "@a", "unix-abstract:a": "@a",
		"unix:a": "a", "unix://a": "a", "unix:/a": "/a", "unix:///a%20#b": "/a%20#b",
	} {
		assert.Equal(t, want, Parse(text), text)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("unix-abstract:a")
	f.Fuzz(func(t *testing.T, text string) {
		assert.Equal(t, text, Parse("unix://"+text))
		assert.True(t, strings.HasSuffix(text, strings.TrimPrefix(Parse(text), "@")))
	})
}

func TestAbsolute(t *testing.T) {
	folder := t.TempDir()
	t.Chdir(folder)
	for address, want := range map[string]string{"@a": "@a", "/a": "/a", "link/../a": folder + "/link/../a"} {
		assert.Equal(t, want, Absolute(address))
	}
}
