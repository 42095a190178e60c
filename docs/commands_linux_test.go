package docs_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestCommandsWork runs each page's blocks from the repository's root. In a console block, every line
// of output that is shown must be printed, in any order. There "…" stands for any text.
func TestCommandsWork(t *testing.T) {
	bin, home := t.TempDir(), t.TempDir()
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GOMCA_") })
	env = append(env, "GOBIN="+bin, "PATH="+bin+":"+os.Getenv("PATH"), "XDG_CONFIG_HOME="+home,
		"GOFLAGS="+os.Getenv("GOFLAGS")+" -buildvcs=false -ldflags=-s")
	shell := func(script string, flags ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), "bash", append(flags, "-ec", strings.ReplaceAll(script, "/tmp/", home+"/"))...)
		cmd.Dir, cmd.Env = root, env
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	out, err := shell("go install ./cmd/gomca")
	require.NoError(t, err, out)

	for path, page := range files(t, ".md") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			for _, b := range blocks(page) {
				switch {
				case b.notRun != "":
					out, err := shell(b.text, "-n")
					assert.NoError(t, err, out)
					for _, m := range regexp.MustCompile(`(?:^|[\s=])((?:\./)?(?:\.ci|cmd|components|docs|framework|testsuite)/[\w/]+)[\s]`).FindAllStringSubmatch(b.text, -1) {
						_, err := os.Stat(filepath.Join(root, m[1]))
						assert.NoError(t, err)
					}
				case b.language == "sh":
					out, err := shell(b.text)
					assert.NoError(t, err, "%s\n%s", b.text, out)
				case b.language == "console":
					script, shown := splitConsole(b.text)
					out, _ := shell(script) // some show a failure
					for _, line := range shown {
						pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.Join(strings.Fields(line), " ")), "…", ".*")
						assert.Regexp(t, `(?m)^ *`+strings.ReplaceAll(pattern, " ", " +")+` *$`, out, script)
					}
				}
			}
		})
	}
}

func splitConsole(text string) (script string, shown []string) {
	for line := range strings.Lines(text) {
		if command, ok := strings.CutPrefix(line, "$ "); ok {
			script += command
		} else {
			shown = append(shown, line)
		}
	}
	return script, shown
}
