package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/all"
)

const rankArg = "be-a-rank"

func TestMain(m *testing.M) {
	if len(os.Args) != 2 || os.Args[1] != rankArg {
		os.Exit(m.Run())
	}
	if err := Rank(context.Background(), os.Stdout, 200*time.Millisecond); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func TestRunBetweenRealProcesses(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the sm transport needs Linux")
	}
	self, err := os.Executable()
	require.NoError(t, err)
	var stderr, progress bytes.Buffer
	report, err := Run(t.Context(), Config{
		Program: self, Args: []string{rankArg}, Env: []string{"GOMCA_TRANSPORT=self,sm"},
		Stderr: &stderr, Progress: &progress,
	})
	require.NoError(t, err, stderr.String())
	require.Len(t, report.Results, len(sizes))
	for _, r := range report.Results {
		require.NotNil(t, r.Alloc)
		for _, f := range []Figures{r.Slices, *r.Alloc, r.Socket} {
			require.Positive(t, f.Latency)
			require.Positive(t, f.Bandwidth)
		}
		require.Equal(t, "sm", r.Slices.Transport)
	}
	require.Equal(t, "eager", report.Results[0].Slices.CopyPath)
	require.Equal(t, "pipeline", report.Results[len(sizes)-1].Slices.CopyPath)
	require.Contains(t, progress.String(), "measuring 4 MiB")
}

func TestRunReportsRanksThatFailOrSayNothing(t *testing.T) {
	for script, want := range map[string]string{"exit 3": "rank", "true": "only 0 of", "echo hello": "hello"} {
		_, err := Run(t.Context(), Config{Program: "sh", Args: []string{"-c", script}, Stderr: os.Stderr})
		require.ErrorContains(t, err, want)
	}
}

// flipper spoils the last byte of every long message that it receives.
type flipper struct{ link }

func (f flipper) recv(ctx context.Context, buf []byte) error {
	err := f.link.recv(ctx, buf)
	if len(buf) > 1 {
		buf[len(buf)-1]++
	}
	return err
}

func TestWrongBytesAreNoticed(t *testing.T) {
	const size = 100
	newLane := func(rank int, l link) *lane {
		return &lane{link: l, rank: rank, out: make([]byte, size), in: make([]byte, size), scratch: make([]byte, size)}
	}
	for _, stream := range []bool{false, true} {
		a, b := net.Pipe()
		o := order{Stream: stream, Size: size, Iters: 3, Seed: 1}
		leader := make(chan error)
		go func() {
			_, err := newLane(0, socketLink{a}).run(t.Context(), o)
			leader <- err
		}()
		_, err := newLane(1, flipper{socketLink{b}}).run(t.Context(), o)
		require.ErrorContains(t, err, "100 bytes arrived with wrong bytes")
		require.NoError(t, <-leader)
	}
}

func TestReportForms(t *testing.T) {
	report := Report{Bound: true, Results: []Result{{
		Size:   1 << 20,
		Slices: Figures{Latency: 40e3, Bandwidth: 25e9, Transport: "vader", CopyPath: "pipeline"},
		Alloc:  &Figures{Latency: 999.7, Bandwidth: 50e9, Transport: "vader", CopyPath: "attach"},
		Socket: Figures{Latency: 200e3, Bandwidth: 500e6},
	}}}
	var out bytes.Buffer
	require.NoError(t, report.WriteTable(&out))
	require.Contains(t, out.String(), "transport vader, bound")
	require.Regexp(t, `1 MiB +40.0 µs +1.00 µs +200 µs +5.0x +pipeline, attach`, out.String())
	require.Regexp(t, `1 MiB +25.0 GB/s +50.0 GB/s +500 MB/s +50.0x`, out.String())

	out.Reset()
	require.NoError(t, report.WriteJSON(&out))
	var decoded Report
	require.NoError(t, json.Unmarshal(out.Bytes(), &decoded))
	require.Equal(t, report, decoded)
}

func FuzzReadResults(f *testing.F) {
	var whole strings.Builder
	for _, size := range sizes {
		fmt.Fprintf(&whole, "{\"size\":%d}\n", size)
	}
	f.Add(whole.String())
	f.Add(whole.String() + whole.String())
	f.Fuzz(func(t *testing.T, text string) {
		if results, err := readResults(strings.NewReader(text), nil); err == nil {
			require.Len(t, results, len(sizes))
			for i, r := range results {
				require.Equal(t, sizes[i], r.Size)
			}
		}
	})
}
