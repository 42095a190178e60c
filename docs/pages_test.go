package docs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/framework/netconn"
	_ "github.com/gomca/gomca/framework/plugin"
	"github.com/gomca/gomca/params"
)

const root = ".."

// files returns the text of the repository's files that have one of the extensions, by path.
func files(t *testing.T, extensions ...string) map[string]string {
	all := map[string]string{}
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() && entry.Name() == ".git" {
			return fs.SkipDir
		}
		for _, extension := range extensions {
			if filepath.Ext(path) == extension {
				text, err := os.ReadFile(path)
				all[path] = string(text)
				return err
			}
		}
		return nil
	}))
	require.NotEmpty(t, all)
	return all
}

// A block is fenced text. A comment on the line before it may say why it is not run.
type block struct{ notRun, language, text string }

var fence = regexp.MustCompile("(?ms)^(?:<!-- not run: ([^\n]*) -->\n)?```(\\w*)\n(.*?)^```$")

var code = regexp.MustCompile("`[^`]*`")

func blocks(page string) (all []block) {
	for _, m := range fence.FindAllStringSubmatch(page, -1) {
		all = append(all, block{m[1], m[2], m[3]})
	}
	return all
}

func anchors(page string) (all []string) {
	for _, m := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(fence.ReplaceAllString(page, ""), -1) {
		all = append(all, regexp.MustCompile(`[^\w-]`).ReplaceAllString(strings.ReplaceAll(strings.ToLower(m[1]), " ", "-"), ""))
	}
	return all
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages, linked := files(t, ".md"), map[string]bool{}
	for path, page := range pages {
		for _, m := range regexp.MustCompile(`\]\(([^)#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(code.ReplaceAllString(fence.ReplaceAllString(page, ""), ""), -1) {
			if strings.Contains(m[0], "://") {
				continue
			}
			target := path
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(path), m[1])
			}
			target = filepath.Join(root, strings.TrimPrefix(target, root))
			if m[2] != "" {
				assert.Contains(t, anchors(pages[target]), m[2], "%s links to %s", path, m[0])
			}
			_, err := os.Stat(target)
			assert.NoError(t, err, "a link in %s", path)
			linked[target] = linked[target] || filepath.Base(path) == "README.md"
		}
	}
	for path := range pages {
		assert.True(t, linked[path] || filepath.Base(path) == "README.md", "the README has no link to %s", path)
	}
}

func TestCodeComesFromFilesThatAreTested(t *testing.T) {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	var sources []string
	for _, text := range files(t, ".go") {
		sources = append(sources, squeeze(text))
	}
	all := strings.Join(sources, "\n")
	for path, page := range files(t, ".md") {
		for _, b := range blocks(page) {
			switch b.language {
			case "go":
				for piece := range strings.SplitSeq(b.text, "// ...\n") {
					assert.True(t, strings.Contains(all, squeeze(piece)), "%s has code that is in no Go file:\n%s", path, piece)
				}
			case "ini", "yaml":
				file := filepath.Join(t.TempDir(), "params."+b.language)
				require.NoError(t, os.WriteFile(file, []byte(b.text), 0o600))
				set, err := params.Load(params.Isolated(), params.File(file), params.With("strict", "true"))
				require.NoError(t, err, path)
				assert.NoError(t, set.Validate(), path)
			}
		}
	}
}

// The changelog is left out, since it names what is gone.
func TestNamesExist(t *testing.T) {
	sources := files(t, ".go", ".md")
	var parameters string
	byPackage := map[string]string{}
	for path, text := range sources {
		if filepath.Base(path) == "reference.md" || strings.Contains(path, "thirdparty") {
			parameters += text
		}
		if filepath.Ext(path) == ".go" && !strings.HasSuffix(path, "_test.go") {
			byPackage[filepath.Base(filepath.Dir(path))] += text
		}
	}
	byPackage["c"] = byPackage["comm"]
	for path, page := range sources {
		if filepath.Ext(path) != ".md" || filepath.Base(path) == "CHANGELOG.md" {
			continue
		}
		for _, m := range regexp.MustCompile("`(\\w+)\\.([A-Z]\\w*)").FindAllStringSubmatch(page, -1) {
			if source, ours := byPackage[m[1]]; ours && m[1] != "http" {
				assert.True(t, regexp.MustCompile(`(?m)(^\t|^func |^type |^var |^const |\) )`+m[2]+`\b`).MatchString(source), "%s names %s.%s", path, m[1], m[2])
			}
		}
		for _, m := range regexp.MustCompile(`\b((?:transport|pool|cache|coll|comm|singlecopy|registrar|netconn|plugin)_\w*[a-z])[^\w.*:]`).FindAllStringSubmatch(page, -1) {
			assert.True(t, regexp.MustCompile("[`\"]"+m[1]+"[`\"]").MatchString(parameters) || strings.HasSuffix(m[1], "_priority"), "%s names the parameter %s", path, m[1])
		}
	}
}
