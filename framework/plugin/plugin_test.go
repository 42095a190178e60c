package plugin

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

var sample = cache.Entry{Range: cache.Range{Start: 1 << 63, End: 1<<63 + 4096}, ID: 7}

func TestInstancesShareAProcessButNoEntries(t *testing.T) {
	path := install(t, "gomca-cache-good")
	set := finding(t, path)
	a, err := cache.Open(set, "good")
	require.NoError(t, err)
	pid := lastPid(t, path)
	b, err := cache.Open(set, "good2")
	require.NoError(t, err)
	require.Equal(t, pid, lastPid(t, path))

	require.NoError(t, b.Insert(sample))
	_, found, err := a.Cover(sample.Range)
	require.NoError(t, err)
	require.False(t, found)
	require.NoError(t, a.Close())

	e, found, err := b.Cover(sample.Range)
	require.NoError(t, err)
	require.True(t, found)
	require.Equal(t, sample, e)
	all, err := b.Overlaps([]cache.Entry{{}}, sample.Range)
	require.NoError(t, err)
	require.Equal(t, []cache.Entry{{}, sample}, all)
	for _, want := range []bool{true, false} {
		found, err = b.Delete(sample)
		require.NoError(t, err)
		require.Equal(t, want, found)
	}
	require.NoError(t, b.Close())
	requireReaped(t, path)

	_, err = cache.Open(&params.Set{}, "good")
	require.ErrorContains(t, err, "no cache component is named", "other parameters do not see the plugin")
}

func TestPluginBringsItsParameters(t *testing.T) {
	path := install(t, "gomca-cache-tuned")
	_, err := transport.Select(finding(t, path, "strict=1", "tuned_limit=8k"))
	require.NoError(t, err, "selecting in any framework makes the names known")
	_, err = cache.Open(finding(t, path, "tuned_limit=8k", "cache_tuned_token=hush", "rcache_tuned2_mode=echo"), "tuned")
	require.ErrorContains(t, err, path+": limit 8192, token hush")
	requireReaped(t, path)
	_, err = cache.Open(finding(t, path, "cache_tuned_mode=absent"), "tuned")
	require.ErrorIs(t, err, registry.ErrUnavailable)
	require.ErrorContains(t, err, "no such device")
	_, err = params.Load(params.Isolated(), params.With("cache_tuned_limit", "2m"))
	require.ErrorContains(t, err, "1 to 1MiB")

	set := finding(t, path, "cache_tuned_priority=999", "cache_tuned_token=hush")
	infos, err := registry.Describe(set)
	require.NoError(t, err)
	c := infos[slices.IndexFunc(infos, func(f registry.FrameworkInfo) bool { return f.Name == "cache" })].Components[0]
	require.Contains(t, c.Help, path)
	require.Equal(t, []registry.Ability{"juggling"}, c.Abilities)
	var values []string
	for _, p := range c.Params {
		require.NotNil(t, params.Lookup(p.Name()), p.Name())
		values = append(values, p.Describe().Type+" "+p.Value(set).Text)
	}
	require.Equal(t, []string{"int 999", "size 4KiB", "string ********", "enum work"}, values)
}

func TestTransportPluginOpensAndCloses(t *testing.T) {
	path := install(t, "gomca-transport-relay")
	set := finding(t, path)
	c, err := transport.Lookup(set, "relay")
	require.NoError(t, err)
	require.Equal(t, []registry.Ability{transport.Processes}, c.Abilities)
	tr, err := c.New(transport.Env{Params: set, Secret: []byte("a secret of enough length"), Host: "here"})
	require.NoError(t, err)
	require.True(t, tr.Reaches(tr.Addr()))
	require.NoError(t, tr.Close())
	requireReaped(t, path)
}

func TestPluginThatCannotStart(t *testing.T) {
	for name, want := range map[string]string{
		"chatty":        `printed "hello, world" before its handshake`,
		"quits":         "exit status 7",
		"stuck":         "no handshake within 1s",
		"new_protocol":  "another version of the plugin protocol",
		"new_interface": "version 2 of the cache interface",
		"misnamed":      "gomca-cache-other",
	} {
		t.Run(name, func(t *testing.T) {
			path := install(t, "gomca-cache-"+name)
			var settings []string
			if name == "stuck" {
				settings = []string{"plugin_timeout=1s"}
			}
			_, err := cache.Open(finding(t, path, settings...), name)
			require.ErrorContains(t, err, path)
			require.ErrorContains(t, err, want)
			requireNoChild(t)

			_, err = cache.Open(finding(t, path, append(settings, "cache=vb,"+name)...), "")
			require.ErrorContains(t, err, want, "a list that asks for it fails")
			builtIn, err := cache.Open(finding(t, path, settings...), "")
			require.NoError(t, err)
			closeAtEnd(t, builtIn)
			require.NoError(t, builtIn.Insert(sample))
		})
	}
}

func TestPluginThatFailsInACall(t *testing.T) {
	for mode, want := range map[string]string{"die": "died (exit status 9)", "hang": "did not answer within 100ms"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			path := install(t, "gomca-cache-frail")
			c, err := cache.Open(finding(t, path, "cache_frail_mode="+mode), "frail")
			require.NoError(t, err)
			closeAtEnd(t, c)
			require.NoError(t, c.Insert(sample))
			if mode == "hang" {
				setTimeout(path, 100*time.Millisecond)
			}
			_, found, err := c.Cover(sample.Range)
			setTimeout(path, patience)
			require.False(t, found)
			require.ErrorIs(t, err, cache.ErrFailed)
			require.ErrorContains(t, err, path+": it "+want)
			requireReaped(t, path)

			next, err := cache.Open(finding(t, path), "frail")
			require.NoError(t, err)
			closeAtEnd(t, next)
			require.NoError(t, next.Insert(sample))
		})
	}
}

func TestPluginExitsWithItsHost(t *testing.T) {
	for name, ready := range map[string]string{"good": "open\n", "stuck_loudly": "stuck\n"} {
		t.Run(name, func(t *testing.T) {
			path := install(t, "gomca-cache-"+name)
			tmp, err := os.MkdirTemp("/tmp", "host")
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, os.RemoveAll(tmp)) })
			// The plugin inherits this pipe, so its end shows that both have gone.
			r, w, err := os.Pipe()
			require.NoError(t, err)
			closeAtEnd(t, r)
			host := exec.Command(fixtureBinary)
			host.Env = []string{hostVariable + "=" + name, "GOMCA_PLUGIN_PATH=" + filepath.Dir(path), "GOMCA_PLUGIN_TIMEOUT=1m", "TMPDIR=" + tmp}
			host.Stdout, host.Stderr = w, w
			require.NoError(t, host.Start())
			require.NoError(t, w.Close())
			require.NoError(t, r.SetReadDeadline(time.Now().Add(patience)))
			output := bufio.NewReader(r)
			line, _ := output.ReadString('\n')
			require.NoError(t, host.Process.Kill())
			require.Error(t, host.Wait())
			require.Equal(t, ready, line)

			rest, err := io.ReadAll(output)
			require.NoError(t, err)
			require.Empty(t, string(rest))
			left, err := os.ReadDir(tmp)
			require.NoError(t, err)
			require.Empty(t, left)
		})
	}
}

func TestPluginThatOthersCanWriteIsNotRun(t *testing.T) {
	for _, mode := range []os.FileMode{0o775, 0o757} {
		for _, loosen := range []func(string) string{filepath.Clean, filepath.Dir} {
			path := install(t, "gomca-cache-loose")
			require.NoError(t, os.Remove(path))
			require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\n: >\"$0.ran\"\n"), 0o700))
			require.NoError(t, os.Chmod(loosen(path), mode))
			_, err := cache.Open(finding(t, path), "loose")
			require.ErrorContains(t, err, "others can write")
			require.ErrorContains(t, err, path)
			require.NoFileExists(t, path+".ran")
		}
	}
}

func TestPins(t *testing.T) {
	image, err := os.ReadFile(fixtureBinary)
	require.NoError(t, err)
	right, wrong := fmt.Sprintf("%x", sha256.Sum256(image)), strings.Repeat("0", 64)
	path := install(t, "gomca-cache-good")
	for pins, want := range map[string]string{wrong: right, "gomca-cache-other=" + right: right, "abc": "64 hexadecimal digits"} {
		_, err := cache.Open(finding(t, path, "plugin_sha256="+pins), "good")
		require.ErrorContains(t, err, want)
		require.NoFileExists(t, path+".pid")
	}
	for _, pins := range []string{wrong + "," + strings.ToUpper(right), "gomca-cache-good=" + right} {
		c, err := cache.Open(finding(t, path, "plugin_sha256="+pins), "good")
		require.NoError(t, err)
		require.NoError(t, c.Close())
	}
}

func FuzzPins(f *testing.F) {
	f.Add("a=" + strings.Repeat("Ab", 32))
	f.Fuzz(func(t *testing.T, item string) {
		digests, _ := parsePins([]string{item}, "a")
		for _, digest := range digests {
			require.Len(t, digest, 64)
			require.Contains(t, strings.ToLower(item), digest)
		}
	})
}

func TestOnlyImportersLinkGRPC(t *testing.T) {
	const root = "github.com/gomca/gomca/"
	deps := func(packages ...string) string {
		out, err := exec.Command("go", append([]string{"list", "-deps"}, packages...)...).Output()
		require.NoError(t, err)
		return string(out)
	}
	with := deps(root + "framework/plugin")
	without := deps(root+"components/all", root+"components/cache/...", root+"components/pool/...",
		root+"components/registrar/...", root+"components/transport/...", root+"framework/comm", root+"framework/netconn")
	for _, module := range []string{"google.golang.org/grpc", "google.golang.org/protobuf", "github.com/hashicorp/go-plugin"} {
		require.Contains(t, with, module)
		require.NotContains(t, without, module)
	}
}
