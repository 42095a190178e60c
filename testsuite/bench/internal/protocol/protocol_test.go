package protocol

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const goodCommand = "stream size=8 iters=100 warmup=13 window=64 alloc=1 touch=0 seed=7"

func TestParseCommand(t *testing.T) {
	c, err := ParseCommand(goodCommand)
	require.NoError(t, err)
	require.Equal(t, Command{Workload{Op: Stream, Size: 8, Window: 64, Alloc: true}, 100, 13, 7}, c)
	c, err = ParseCommand(goodCommand + " pause=1000")
	require.NoError(t, err)
	require.EqualValues(t, 1000, c.Pause)

	for _, edit := range [][2]string{
		{"size=8", "size=0"}, {"size=8", "size=8k"}, {"size=8", "size=16777217"},
		{"iters=100", "iters=0"}, {"warmup=13", "warmup=-1"}, {"window=64", "window=0"},
		{"alloc=1", "alloc=2"}, {"seed=7", "seed=7 more"}, {" seed=7", ""}, {goodCommand, ""},
		{"seed=7", "seed=7 pause=-1"}, {"seed=7", "seed=7 pause=1ms"},
	} {
		line := strings.Replace(goodCommand, edit[0], edit[1], 1)
		_, err := ParseCommand(line)
		require.Error(t, err, line)
	}
}

func TestParseReply(t *testing.T) {
	for line, want := range map[string]Reply{
		"ready 1 Open MPI v5": {Kind: Ready, Value: 1, Text: "Open MPI v5"},
		"done 1500":           {Kind: Done, Value: 1500},
		"done 1500 eager":     {Kind: Done, Value: 1500, Text: "eager"},
		"done 1500 cpu=9 sm":  {Kind: Done, Value: 1500, Text: "sm", CPU: 9},
		"fail 3 wrong bytes":  {Kind: Fail, Text: "3 wrong bytes"},
	} {
		got, err := ParseReply(line)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for _, line := range []string{"", "done", "done -1", "done 1.5", "done 9223372036854775808", "hello 0", "done 1 cpu=0", "done 1 cpu=x"} {
		_, err := ParseReply(line)
		require.Error(t, err, line)
	}
}

func TestReplyIsOneLine(t *testing.T) {
	require.Equal(t, "fail a; b", Reply{Kind: Fail, Text: "a\nb"}.String())
}

func FuzzParseCommand(f *testing.F) {
	f.Add(goodCommand)
	f.Fuzz(func(t *testing.T, line string) {
		if c, err := ParseCommand(line); err == nil {
			require.Equal(t, line, c.String())
			require.LessOrEqual(t, float64(c.Size)*float64(c.Window), float64(MaxBytes))
		}
	})
}

func FuzzParseReply(f *testing.F) {
	f.Add("done 1500 eager")
	f.Add("done 1500 cpu=3 lap=4 eager")
	f.Add("fail why")
	f.Fuzz(func(t *testing.T, line string) {
		line, _, _ = strings.Cut(line, "\n")
		if r, err := ParseReply(line); err == nil {
			again, err := ParseReply(r.String())
			require.NoError(t, err)
			require.Equal(t, r, again)
		}
	})
}
