package value

import (
	"context"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/commtest"
)

type link struct{ Next *link }

type record struct {
	Time       time.Time
	Text       string `json:"-" cbor:"text,omitempty"`
	Nil, Empty []int  `json:",omitzero"`
	Keys       map[string]string
	Bytes      []byte
	ToEmpty    *[]int
	Map        map[[2]int8]*record
	Times      []time.Time
	Addr       netip.Addr
	Big        *big.Int
	Set        []struct{}
	List       *link
}

func sample(size int) record {
	r := record{
		Time: time.Date(9999, 1, 2, 3, 4, 5, 6, time.FixedZone("", 3660)), Text: "\xff\x00", Empty: []int{},
		Bytes: make([]byte, size), ToEmpty: &[]int{}, Map: map[[2]int8]*record{{1, -128}: {Text: "in"}, {}: nil},
		Keys: map[string]string{"\xfe": "\xff"}, Times: []time.Time{{}, time.Unix(-1, 999999999).UTC()},
		Addr: netip.MustParseAddr("::1"), Big: big.NewInt(-7), Set: make([]struct{}, 3),
	}
	for range size / 100 {
		r.List = &link{r.List}
	}
	return r
}

func TestCallsBetweenProcesses(t *testing.T) {
	for _, transport := range []string{"vader", "sm", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			commtest.Spawn(t, 3, func(ctx context.Context, c *comm.Comm) error {
				refusalsLeaveNobodyWaiting(ctx, t, c)
				all := []record{sample(0), sample(200_000), sample(100)}
				own := all[c.Rank()]
				if c.Rank() == 1 {
					require.NoError(t, Send(ctx, c, 0, 4, own))
				} else if c.Rank() == 0 {
					got, status, err := Recv[record](ctx, c, comm.AnySource, 4)
					require.NoError(t, err)
					require.Equal(t, 1, status.Source)
					require.Equal(t, all[1], got)
				}
				got, err := Bcast(ctx, c, 1, own)
				require.NoError(t, err)
				require.Equal(t, all[1], got)
				got, err = Scatter(ctx, c, 2, all)
				require.NoError(t, err)
				require.Equal(t, own, got)
				everyones, err := Allgather(ctx, c, own)
				require.NoError(t, err)
				require.Equal(t, all, everyones)
				if c.Rank() != 2 {
					all = nil
				}
				everyones, err = Gather(ctx, c, 2, own)
				require.Equal(t, all, everyones)
				return err
			}, commtest.WithParam("transport", transport))
		})
	}
}

func refusalsLeaveNobodyWaiting(ctx context.Context, t *testing.T, c *comm.Comm) {
	refused := func(_ any, err error) {
		require.ErrorIs(t, err, ErrUnsupported)
		require.ErrorContains(t, err, ".Next cannot be sent: it is part of a cycle")
	}
	v := &link{}
	if c.Rank() == 1 {
		v.Next = v
		refused(nil, Send(ctx, c, 0, 4, v))
	}
	refused(Bcast(ctx, c, 1, v))
	refused(Scatter(ctx, c, 1, []*link{nil, nil, v}))
	refused(Allgather(ctx, c, v))
	if _, err := Gather(ctx, c, 0, v); c.Rank() == 2 {
		require.NoError(t, err)
	} else {
		refused(nil, err)
	}
	_, err := Scatter(ctx, c, 0, []int{1})
	require.ErrorContains(t, err, "1 values for 3 ranks")
}

func pass[R, S any](ctx context.Context, c *comm.Comm, v S) (got R, err error) {
	if err = Send(ctx, c, 0, 0, v); err == nil {
		got, _, err = Recv[R](ctx, c, 0, 0)
	}
	return got, err
}

func TestNothingIsLostInSilence(t *testing.T) {
	commtest.Run(t, 1, func(ctx context.Context, c *comm.Comm) error {
		says := func(text string) func(any, error) {
			return func(_ any, err error) { require.ErrorContains(t, err, text) }
		}
		type pair struct{ A, B int }
		says(".hidden cannot")(pass[int](ctx, c, struct{ hidden int }{}))
		says(".E cannot")(pass[int](ctx, c, struct{ E error }{}))
		says(".C[] cannot")(pass[int](ctx, c, struct{ C []chan int }{}))
		says(".F cannot")(pass[int](ctx, c, struct{ F func() }{}))
		says(`receiver has ".B int"`)(pass[pair](ctx, c, struct{ A int }{}))
		says(`sender has ".B int"`)(pass[struct{ A int }](ctx, c, pair{}))
		says(".A int8")(pass[struct{ A, B int8 }](ctx, c, pair{300, 0}))
		says("[3] int")(pass[[2]int](ctx, c, [3]int{}))
		says("nested more than")(pass[record](ctx, c, sample(100*maxDepth+100)))

		singles := comm.AsBytes([]uint32{0x7fc00001, 1 << 31})
		floats, _ := comm.AsSlice[float32](singles)
		floats, err := pass[[]float32](ctx, c, floats)
		require.NoError(t, err)
		require.Equal(t, singles, comm.AsBytes(floats))
		doubles := []float64{math.Float64frombits(0x7ff0000000000123), math.Copysign(0, -1)}
		got, err := pass[[]float64](ctx, c, doubles)
		require.Equal(t, comm.AsBytes(doubles), comm.AsBytes(got))
		return err
	})
}

func FuzzDecode(f *testing.F) {
	seed, err := appendMessage(nil, new(sample(200)))
	require.NoError(f, err)
	f.Add(seed)
	f.Add(seed[:len(seed)-9])
	f.Add([]byte{valueMark, 1, '\n'})
	f.Fuzz(func(t *testing.T, message []byte) {
		v, err := decodeMessage[record](message)
		if err != nil {
			require.Zero(t, v)
			return
		}
		again, err := appendMessage(nil, &v)
		require.NoError(t, err)
		w, err := decodeMessage[record](again)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint(v.Time, v.Text, v.Nil, string(v.Bytes)), fmt.Sprint(w.Time, w.Text, w.Nil, string(w.Bytes)))
	})
}
