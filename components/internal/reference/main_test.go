package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/params"
)

func TestReferenceIsUpToDate(t *testing.T) {
	t.Setenv("GOMCA_TRANSPORT_TCP_PRIORITY", "999") // the page must ignore settings
	want, err := page()
	require.NoError(t, err)
	got, err := os.ReadFile("../../../docs/reference.md")
	require.NoError(t, err, "run: %s", command)
	if string(got) != want {
		t.Fatalf("docs/reference.md is out of date; run: %s", command)
	}
}

func TestEveryParameterHasOneRowWithHelp(t *testing.T) {
	text, err := page()
	require.NoError(t, err)
	require.Contains(t, text, "transport_verbs_device")
	for _, d := range params.Declared() {
		require.Equal(t, 1, strings.Count(text, "| **`"+d.Name()+"`**"), d.Name())
		require.NotEmpty(t, d.Describe().Help, d.Name())
	}
}

func TestRowEscapesMarkdown(t *testing.T) {
	d := params.Description{Name: "a_b", Synonyms: []string{"c"}, Type: "string", Default: "x|y", Help: "gomca-<name>\n| *all*"}
	require.Equal(t, "| **`a_b`**<br>`c` | string | `x\\|y` |  | gomca-\\<name\\> \\| \\*all\\* |\n", row(d))
}
