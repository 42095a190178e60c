package params

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const conf = "demo_limit = 4k\npool_demo_label = é#1\npool_demo_hosts = a,b\n"
	const yaml = "pool:\n  demo:\n    size_limit: 4k\n    label: é#1\n    hosts: [a, b]\n"
	files := map[string]string{
		"quotes.conf":   "demo_limit = \"4k\" # x\npool_demo_label='é#1'\npool_demo_hosts = “a,b”",
		"comments.conf": "# a\n; b\n// c\n# caf\xe9\n\n" + strings.ReplaceAll(conf, "\n", " \t# why\n"),
		"block.conf":    "/* a\n demo_limit = junk **/ /**/ " + conf + "/*/ demo_limit = junk */",
		"repeated.conf": "demo_limit = junk\n" + conf,
		"empty.conf":    "pool_demo_pin =\npool = # later\n" + conf,
		"upper.conf":    strings.ReplaceAll(conf, "demo_", "DEMO-"),
		"spaces.conf":   strings.ReplaceAll(conf, " ", "\u00a0\t"),
		"pasted.yaml":   strings.ReplaceAll(yaml, " ", "\u00a0"),
		"joined.conf":   "# first\n\ufeff" + conf,
		"flat.YML":      "---\ndemo_limit: 0x1000\npool_demo_label: |\n  é#1\npool_demo_hosts: a,b\npool_demo_pin: ~\n---\n",
		"merged.yaml":   "old: &old {size_limit: 1, label: é#1}\npool_demo:\n  size_limit: 4k\n  <<: [*old]\n  hosts:\n  - a\n  - b\n",
	}
	for ext, text := range map[string]string{".conf": conf, ".yaml": yaml} {
		files["clean"+ext] = text
		files["crlf"+ext] = strings.ReplaceAll(text, "\n", "  \r\n")
		files["cr"+ext] = strings.ReplaceAll(text, "\n", "\r")
		files["bom"+ext] = byteOrderMark + strings.TrimSpace(text)
		files["le"+ext] = inUTF16(binary.LittleEndian, byteOrderMark+text)
		files["be"+ext] = inUTF16(binary.BigEndian, byteOrderMark+text)
	}
	for name, text := range files {
		t.Run(name, func(t *testing.T) {
			s := load(t, Isolated(), File(tempFile(t, name, text)))
			assert.Equal(t, 4096, limit.Get(s))
			assert.Equal(t, "é#1", label.Get(s))
			assert.Equal(t, []string{"a", "b"}, hosts.Get(s))
			assert.False(t, pin.IsSet(s))
		})
	}
}

func TestFaultyFilesGetTheLineAndTheCause(t *testing.T) {
	bomb := "a0: &a0 {x: {}, y: {}}\n"
	for i := 1; i < 9; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d {a: *a%d, b: *a%[2]d, c: *a%[2]d, d: *a%[2]d, e: *a%[2]d}\n", i, i-1)
	}
	for _, c := range []struct{ ext, text, want string }{
		{"conf", "\r\nexport GOMCA_SECRET=hunter2", `:2: want "name = value"`},
		{"conf", "secret hunter2", `:1: want "name = value"`},
		{"conf", "\n/* secret = hunter2\n", ":2: the comment has no closing */"},
		{"conf", "= hunter2", "a name is a letter"},
		{"conf", `secret = "hunter2`, ":1: the value of secret has no closing quote"},
		{"conf", `a = "b","c"`, "goes on after its closing quote"},
		{"conf", "\n\ndemo_limit = 4q", `:3: bad value "4q"`},
		{"conf", inUTF16(binary.LittleEndian, "a=b"), `want "name = value"`},
		{"conf", strings.Repeat("#", maxFileSize+1), "at most 1MiB"},
		{"conf", strings.Repeat("a=b\n", maxSettings+1), "at most 4096 settings"},
		{"yaml", strings.Repeat("a: b\n", maxSettings+1), "at most 4096 settings"},
		{"yaml", "secret = hunter2", `:1: want "name: value"`},
		{"yaml", "a:\n\tb: 1", "f.yaml:2: YAML is indented with spaces"},
		{"yaml", "```yaml\na: 1\n```", "f.yaml:1: ``` belongs to Markdown"},
		{"yaml", "a: 1\nb: @one", "line 2"},
		{"yaml", "a: 1\nb c: 2", ":2: bad parameter name"},
		{"yaml", "a: [[b]]", "only plain values"},
		{"yaml", "pool:\n  demo_size_limit: -1", `:2: bad value "-1"`},
		{"yaml", "a: &a {b: *a}", "at most 16 deep"},
		{"yaml", "a: &a {<<: *a}", "at most 16 deep"},
		{"yaml", bomb, "with its aliases expanded"},
	} {
		path := tempFile(t, "f."+c.ext, c.text)
		_, err := Load(Isolated(), File(path))
		require.ErrorContains(t, err, c.want)
		assert.ErrorContains(t, err, path)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func fuzzFile(f *testing.F, path string, seeds ...string) {
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, err := fileParser{new(loader), path}.Unmarshal(data)
		if err != nil {
			require.ErrorContains(t, err, path)
		}
		for name, e := range entries {
			require.Equal(t, mustName(name), name)
			require.Positive(t, e.(entry).Origin.Line)
		}
	})
}

func FuzzConf(f *testing.F) {
	fuzzFile(f, "f.conf", "a = 'b' # c\r\nD=“e”", "\xff\xfea\x00=\x00", "export a=b")
}

func FuzzYAML(f *testing.F) {
	fuzzFile(f, "f.yaml", "a: &x {b: [c, d]}\ne:\n  <<: *x\n---\nf: |\n g")
}
