package params

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/knadh/koanf/providers/confmap"
	"github.com/knadh/koanf/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func TestEachSourceBeatsThoseBelowUnderAnyName(t *testing.T) {
	for _, names := range [][2]string{{"pool_demo_size_limit", "demo_limit"}, {"mpool_demo_size_limit", "pool_demo_size_limit"}} {
		t.Run(names[0], func(t *testing.T) {
			user := emptyMachine(t)
			var opts []Option
			expect := func(value int, origin string) {
				t.Helper()
				s := load(t, opts...)
				assert.Equal(t, value, limit.Get(s))
				assert.Equal(t, origin, limit.Value(s).Origin.String())
				assert.Equal(t, origin != "default", limit.IsSet(s))
			}
			expect(1<<20, "default")
			expect(1, write(t, systemFile, names[0]+"=1")+":1")
			expect(2, write(t, user, "\n"+names[1]+"=2")+":2")
			named := tempFile(t, "a.conf", names[0]+"=3")
			t.Setenv("GOMCA_CONFIG", named)
			expect(3, named+":1")
			given := tempFile(t, "b.yml", names[1]+": 4")
			opts = append(opts, File(given))
			expect(4, given+":1")
			t.Setenv("GOMCA_"+strings.ToUpper(names[0]), "5")
			expect(5, "GOMCA_"+strings.ToUpper(names[0]))
			assert.Equal(t, 5, limit.Get(nil), "nil means Load()")
			opts = append(opts, Flag(names[1], "6"))
			expect(6, "--mca")
			opts = append([]Option{With(names[0], "7")}, opts...)
			expect(7, "params.With")
			opts = append(opts, With(names[1], ""))
			expect(1<<20, "default")
			opts = []Option{Isolated()}
			expect(1<<20, "default")
		})
	}
}

func TestSynonymsWithinOneSource(t *testing.T) {
	emptyMachine(t)
	assert.Equal(t, 2, limit.Get(load(t, File(tempFile(t, "a.conf", "pool_demo_size_limit=1\ndemo_limit=2")))))
	assert.Equal(t, 2, limit.Get(load(t, Flag("demo_limit", "1"), Flag("POOL_DEMO_SIZE_LIMIT", "2"))))
	t.Setenv("GOMCA_DEMO_LIMIT", "1")
	t.Setenv("GOMCA_MPOOL_DEMO_SIZE_LIMIT", "2")
	assert.Equal(t, 1, limit.Get(load(t)))
	t.Setenv("GOMCA_POOL_DEMO_SIZE_LIMIT", "3")
	t.Setenv("GOMCA_pool_demo_size_limit", "4")
	assert.Equal(t, 3, limit.Get(load(t)))
}

func TestLoadErrorsNameTheSource(t *testing.T) {
	emptyMachine(t)
	_, err := Load(Flag("demo_limit", "lots"))
	assert.EqualError(t, err, `--mca: bad value "lots" for parameter demo_limit (pool_demo_size_limit): want a size such as 4096, 4k or 4KiB, 0 or more`)
	_, err = Load(With("two words", "1"))
	assert.ErrorContains(t, err, `params.With: bad parameter name "two words"`)
	_, err = Load(File(t.TempDir()))
	assert.ErrorContains(t, err, "is a directory")

	t.Setenv("GOMCA_CONFIG", filepath.Join(t.TempDir(), "absent"))
	_, err = Resolve(nil)
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.ErrorContains(t, err, "GOMCA_CONFIG")

	t.Setenv("GOMCA_CONFIG", "")
	t.Setenv(flagsVariable, "nonsense")
	_, err = Load()
	assert.ErrorContains(t, err, "GOMCA__MCA is damaged")
}

func TestSecretsAreNeverPrinted(t *testing.T) {
	s := load(t, Isolated(), With("pool_demo_pin", "4711"))
	assert.Equal(t, 4711, pin.Get(s))
	assert.NotContains(t, fmt.Sprintf("%v %+v %#v %v", s, s, s, pin.Value(s)), "4711")
	_, err := Load(Isolated(), With("pool_demo_pin", "4711x"))
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "4711")
}

func TestDeclareRefusesATakenName(t *testing.T) {
	before := Declared()
	Declare(limit, limit)
	assert.PanicsWithValue(t, "params: cannot declare other: the name demo_limit already belongs to pool_demo_size_limit", func() {
		Declare(Bool("innocent", false, ""), Bool("other", false, "", Synonyms("Demo_Limit")))
	})
	assert.Len(t, Declared(), len(before))
	assert.Panics(t, func() { Bool("a b", false, "") })
}

func TestEnvironReachesAChild(t *testing.T) {
	const childVariable = "PARAMS_TEST_CHILD"
	if os.Getenv(childVariable) != "" {
		s := load(t)
		for _, d := range []Decl{limit, label, hosts, choice} {
			fmt.Printf("%q %s\n", d.Value(s).Text, d.Value(s).Origin)
		}
		return
	}
	emptyMachine(t)
	self, err := os.Executable()
	require.NoError(t, err)
	config := tempFile(t, "job.conf", "pool_demo_hosts = a, b")
	t.Chdir(filepath.Dir(config))
	t.Setenv("GOMCA_POOL_DEMO_SIZE_LIMIT", "1")
	t.Setenv(flagsVariable, "pool=outer&demo_limit=2")

	env, err := Environ(File("job.conf"), Flag("demo_limit", "3"), Flag("pool_demo_label", "a=b&c\n%"))
	require.NoError(t, err)
	child := exec.Command(self, "-test.run=^TestEnvironReachesAChild$")
	child.Dir = t.TempDir()
	child.Env = append(append(os.Environ(), childVariable+"=1"), env...)
	out, err := child.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), `"3" --mca
"a=b&c\n%" --mca
"a,b" `+config+`:1
"outer" --mca
`)
}

func TestEnvironExportsOnlyWhatItIsGiven(t *testing.T) {
	write(t, emptyMachine(t), "demo_limit = 1")
	env, err := Environ(File(""))
	require.NoError(t, err)
	assert.Empty(t, env)

	pipe := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, unix.Mkfifo(pipe, 0o600))
	for want, opt := range map[string]Option{
		"only File and Flag": With("a", "b"),
		"no such file":       File(pipe + ".absent"),
		"is a pipe":          File(pipe),
		"more than 64KiB":    Flag("a", strings.Repeat("x", maxFlagsSize)),
	} {
		_, err := Environ(opt)
		assert.ErrorContains(t, err, want)
	}
}

func TestTheLastMentionInTheHighestSourceWins(t *testing.T) {
	names := table.namesOf(&limit.decl)
	rapid.Check(t, func(t *rapid.T) {
		opts, want, inCode := []Option{Isolated()}, 1<<20, false
		for i := range rapid.IntRange(0, 8).Draw(t, "settings") {
			name := rapid.SampledFrom(names).Draw(t, "name")
			if rapid.Bool().Draw(t, "code") {
				opts, want, inCode = append(opts, With(name, fmt.Sprint(i))), i, true
				continue
			}
			opts = append(opts, Flag(name, fmt.Sprint(i)))
			if !inCode {
				want = i
			}
		}
		s, err := Load(opts...)
		require.NoError(t, err)
		require.Equal(t, want, limit.Get(s))
	})
}

func FuzzDecodeFlags(f *testing.F) {
	f.Add("a=b&c=%26+")
	f.Fuzz(func(t *testing.T, text string) {
		if flags, err := decodeFlags(text); err == nil {
			again, err := decodeFlags(encodeFlags(flags))
			require.NoError(t, err)
			require.Equal(t, flags, again)
		}
	})
}

func TestNilSetIsNotIsolated(t *testing.T) {
	assert.False(t, (*Set)(nil).Isolated())
}

func TestKoanfIsASourceAboveTheFiles(t *testing.T) {
	emptyMachine(t)
	k := koanf.New("/")
	require.NoError(t, k.Load(confmap.Provider(map[string]any{
		"other": "x", "app": map[string]any{"pool": map[string]any{"demo": map[string]any{"hosts": []any{"a", 2}, "size_limit": 4096.0}}},
		"app/pool_demo_label": "flat", "app/empty": map[string]any{},
	}, ""), nil))
	t.Setenv("GOMCA_POOL_DEMO_HOSTS", "c")
	s := load(t, Koanf(k, "app"), File(tempFile(t, "f.conf", "demo_limit = 1k")))
	assert.Equal(t, Value{Text: "4KiB", Origin: Origin{Source: SourceKoanf, Name: "app/pool/demo/size_limit"}}, limit.Value(s))
	assert.Equal(t, []string{"flat", "c"}, append([]string{label.Get(s)}, hosts.Get(s)...))
	assert.Empty(t, s.Unused())
	assert.Equal(t, []string{"a", "2"}, hosts.Get(load(t, Isolated(), Koanf(k.Cut("app"), ""))))

	require.NoError(t, k.Set("app/pool_demo_pin", "perhaps"))
	_, err := Load(Koanf(k, "app"))
	assert.ErrorContains(t, err, "koanf key app/pool_demo_pin: bad value")
}
