package boot

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/params"
)

// variables makes an environment of "NAME=value" words.
func variables(words string) environment {
	fields := parsePMIReply(words)
	return func(name string) string { return fields[name] }
}

// loadSet is an ordinary set, in which no file or variable places the process.
func loadSet(t *testing.T, words string) *params.Set {
	var opts []params.Option
	for name, value := range parsePMIReply("rank= size= rendezvous= secret= " + words) {
		opts = append(opts, params.With(name, value))
	}
	set, err := params.Load(opts...)
	require.NoError(t, err)
	return set
}

const (
	batch  = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4 "
	srun   = batch + "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=2 "
	pmi    = "PMI_RANK=1 PMI_SIZE=3 PMI_FD=9 "
	mpirun = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_RANK=1 PMIX_SERVER_TMPDIR=/job "
	meet   = "rendezvous=h:1 secret=s"
)

func TestLauncherPlacesRank(t *testing.T) {
	for name, c := range map[string]struct {
		env, set   string
		rank, size int
		pmi        bool
	}{
		"batch script":          {env: batch, size: 1},
		"allocation's shell":    {env: srun + "SLURM_STEP_ID=4294967290", size: 1},
		"srun of one task":      {env: srun + "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", size: 1},
		"srun with rendezvous":  {env: srun, set: meet, rank: 2, size: 4},
		"PMI within srun":       {env: srun + pmi, rank: 1, size: 3, pmi: true},
		"PMI with rendezvous":   {env: pmi, set: meet, rank: 1, size: 3},
		"mpirun within srun":    {env: srun + pmi + mpirun, rank: 1, size: 2},
		"mpirun across hosts":   {env: mpirun + "OMPI_COMM_WORLD_LOCAL_SIZE=1", set: meet, rank: 1, size: 2},
		"explicit settings win": {env: srun + pmi, set: "rank=5 size=6 rendezvous=/s", rank: 5, size: 6},
		"size 1 opts out":       {env: "PMIX_RANK=3", set: "size=1", size: 1},
	} {
		s, err := readSettings(loadSet(t, c.set), variables(c.env))
		require.NoError(t, err, name)
		assert.Equal(t, []int{c.rank, c.size}, []int{s.rank, s.size}, name)
		assert.Equal(t, c.pmi, s.pmi != nil, name)
	}
}

func TestIsolatedSetIgnoresLaunchers(t *testing.T) {
	set, err := params.Load(params.Isolated())
	require.NoError(t, err)
	for _, env := range []string{srun, pmi, mpirun} {
		s, err := readSettings(set, variables(env))
		require.NoError(t, err, env)
		assert.Equal(t, 1, s.size, env)
	}
}

func TestLauncherThatCannotBeJoined(t *testing.T) {
	for env, want := range map[string]string{
		srun:                                    "srun --mpi=pmi2",
		srun + "PMIX_RANK=2":                    "srun --mpi=pmi2",
		"PMIX_RANK=0":                           "GOMCA_RANK (from PMIX_RANK)",
		srun + "PMI_PORT=h:1 PMI_ID=0":          "drop -pmi-port",
		"PMI_RANK=0 PMI_SIZE=2":                 "no PMI_FD",
		pmi + "PMI_RANK=3":                      `PMI_RANK is "3"`,
		pmi + "PMI_SIZE=4097":                   "from 1 to 4096",
		pmi + "PMI_FD=x":                        `PMI_FD is "x"`,
		mpirun + "OMPI_COMM_WORLD_LOCAL_SIZE=1": "GOMCA_RENDEZVOUS=host:port",
		mpirun + "PMIX_SERVER_TMPDIR=":          "names no folder",
	} {
		_, err := readSettings(loadSet(t, ""), variables(env))
		assert.ErrorContains(t, err, want, env)
	}
	_, err := readSettings(loadSet(t, "rendezvous=h:1"), variables(srun))
	require.ErrorContains(t, err, "GOMCA_SECRET")
}

func TestNeighbours(t *testing.T) {
	assert.Equal(t, []int{0, 1, 2}, neighbours(3, variables("MPI_LOCALNRANKS=3 SLURM_GTIDS=0")))
	assert.Nil(t, neighbours(3, variables("MPI_LOCALNRANKS=2 SLURM_GTIDS=0")))
	assert.Equal(t, []int{0, 2}, neighbours(3, variables("SLURM_GTIDS=0,2")))
	assert.Nil(t, neighbours(3, variables("SLURM_GTIDS=0,3")))
	assert.Nil(t, neighbours(3, variables("")))
}

func TestTwoJobsShareMpirunsFolder(t *testing.T) {
	folder, set := filepath.Dir(socketPath(t)), loadSet(t, "")
	require.NoError(t, errors.Join(together(4, func(i int) error {
		env := fmt.Sprintf("%s PMIX_SERVER_TMPDIR=%s PMIX_NAMESPACE=job@%d OMPI_COMM_WORLD_RANK=%d", mpirun, folder, i/2, i%2)
		j, err := joinIn(t.Context(), set, variables(env))
		if err != nil {
			return err
		}
		entries, err := j.Exchange(t.Context(), []byte{byte(i)})
		assert.Equal(t, [][]byte{{byte(i &^ 1)}, {byte(i | 1)}}, entries)
		return err
	})...))
}

func FuzzLauncherVariables(f *testing.F) {
	for _, env := range []string{batch, srun + "SLURM_GTIDS=0,1", pmi, mpirun} {
		f.Add(env)
	}
	f.Fuzz(func(t *testing.T, env string) {
		s, err := readSettings(&params.Set{}, variables(env))
		if err != nil {
			return
		}
		require.True(t, 0 <= s.rank && s.rank < s.size && s.size <= MaxRanks)
		require.True(t, s.size == 1 || s.pmi != nil || strings.HasPrefix(s.address, "/"))
	})
}

func TestBadPMIDescriptorAndSecondStart(t *testing.T) {
	t.Cleanup(func() { pmiTaken.Store(false) })
	env := variables(pmi + "PMI_FD=1000000")
	_, err := joinIn(context.Background(), loadSet(t, ""), env)
	require.ErrorContains(t, err, "PMI_FD 1000000: not a connected socket")
	_, err = joinIn(context.Background(), loadSet(t, ""), env)
	require.ErrorContains(t, err, "already used PMI")
}

func TestAnOuterJobOfOneRankIsNotTakenForTheInnerOne(t *testing.T) {
	_, err := readSettings(loadSet(t, ""), variables("PMI_RANK=0 PMI_SIZE=1 PMI_FD=5 SLURM_PROCID=2 SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=3"))
	require.ErrorContains(t, err, "1 rank (PMI_SIZE), and srun without PMI-1 that it has 3")
}
