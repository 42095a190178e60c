package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// starting returns the rest of each line that has a prefix.
func starting(lines []string, prefix string) (rests []string) {
	for _, line := range lines {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			rests = append(rests, rest)
		}
	}
	return rests
}

func (p *process) write(name, text string) {
	path := filepath.Join(p.home, name)
	require.NoError(p.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(p.t, os.WriteFile(path, []byte(text), 0o600))
}

func (p *process) succeed() []string {
	p.t.Helper()
	p.start()
	lines, status := p.finish()
	require.Zero(p.t, status, "%q", lines)
	return lines
}

// requireOnEveryRank compares what each rank reported under a heading.
func requireOnEveryRank(t *testing.T, lines []string, heading string, want ...string) {
	t.Helper()
	for rank := range 3 {
		require.ElementsMatch(t, want, starting(lines, fmt.Sprint(heading, " ", rank, " ")), "rank %d", rank)
	}
}

func TestMisspeltParameterWarnsOnceInEachRank(t *testing.T) {
	job := newJob(t, "report", "--tag-output", "--config", "job.conf", "--mca", "comm_credti", "1m")
	job.write("job.conf", "# tuning\ncomm_lingre = 5s\n")
	job.Env = append(job.Env, "GOMCA_TRANSPROT=sm")
	lines := job.succeed()
	require.Len(t, starting(lines, "["), len(lines), "the launcher itself says nothing")
	for rank := range 3 {
		own := strings.Join(starting(lines, fmt.Sprintf("[%d] ", rank)), "\n")
		require.Equal(t, 3, strings.Count(own, "WARN"), own)
		require.Contains(t, own, "job.conf:2: unknown parameter comm_lingre; did you mean comm_linger?")
		require.Contains(t, own, "GOMCA_TRANSPROT: unknown parameter transprot; did you mean transport?")
		require.Contains(t, own, "--mca: unknown parameter comm_credti; did you mean comm_credit?")
	}
}

func TestFileReachesEveryRankWithoutBeingExported(t *testing.T) {
	always := []string{"GOMCA_RANK", "GOMCA_SIZE", "GOMCA_RENDEZVOUS", "GOMCA_SECRET"}
	const usersFile = "comm_linger = 5s\nspin = 1ms\ninit_timeout = 2m\n"

	job := newJob(t, "report")
	job.write("gomca/params.conf", usersFile)
	lines := job.succeed()
	requireOnEveryRank(t, lines, "value", "comm_linger=5s", "spin=1ms", "init_timeout=2m0s")
	requireOnEveryRank(t, lines, "variable", always...)

	job = newJob(t, "report", "--config", "job.conf", "--mca", "spin", "3ms")
	job.write("gomca/params.conf", usersFile)
	job.write("job.conf", "comm_linger = 6s\nspin = 2ms\n")
	lines = job.succeed()
	requireOnEveryRank(t, lines, "value", "comm_linger=6s", "spin=3ms", "init_timeout=2m0s")
	requireOnEveryRank(t, lines, "variable", append(always, "GOMCA_CONFIG", "GOMCA__MCA")...)
}

func TestFilesAsPeopleSaveThemReachEveryRank(t *testing.T) {
	const clean = "transport = self,sm\ncomm_linger = 5s\n"
	for name, text := range map[string]string{
		"clean":           clean,
		"Windows":         "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":          "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
		"quotes":          "transport = \"self,sm\"\ncomm_linger='5s'\n",
		"trailing":        "transport = self,sm \t\ncomm_linger = 5s # why\n",
		"no last newline": strings.TrimSpace(clean),
		"repeated":        "comm_linger = 9s\n" + clean,
		"empty value":     clean + "spin =\n",
		"upper case":      "TRANSPORT = self,sm\nComm_Linger = 5s\n",
		"Open MPI":        "pml = ob1\nbtl = self,sm\nbtl_openib_allow_ib = 1\ncomm_linger = 5s\n",
	} {
		t.Run(name, func(t *testing.T) {
			job := newJob(t, "report", "--config", "job.conf")
			job.write("job.conf", text)
			lines := job.succeed()
			requireOnEveryRank(t, lines, "value", "transport=self,sm", "comm_linger=5s")
			require.NotContains(t, strings.Join(lines, "\n"), "WARN")
		})
	}
}

func TestFaultyFileIsNamedOnceAndStartsNoRank(t *testing.T) {
	for text, cause := range map[string]string{
		"comm_linger 5s":      `want "name = value"`,
		"comm_linger = \"5s":  "no closing quote",
		"comm_linger = later": `"later"`,
	} {
		job := newJob(t, "report", "--config", "job.conf")
		job.write("job.conf", "# tuning\r\n"+text)
		job.start()
		lines, status := job.finish()
		require.Equal(t, 1, status)
		require.Len(t, lines, 1)
		require.Contains(t, lines[0], "job.conf:2")
		require.Contains(t, lines[0], cause)
	}
}
