package wire

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
)

const ranks = 8

type encoder interface{ Encode() Frame }

// parse reads a control frame of any kind.
func parse(h transport.Header, p []byte) (encoder, error) {
	switch KindOf(h) {
	case KindHello:
		return ParseHello(h, p, ranks)
	case KindBye:
		return ParseBye(h, p), nil
	case KindAnswer:
		return ParseAnswer(h, p), nil
	case KindOffer:
		return ParseOffer(h, p)
	case KindGrant:
		return ParseGrant(h, p)
	case KindShare:
		return ParseShare(h, p)
	case KindRefuse:
		return ParseRefuse(h, p), nil
	case KindHeld:
		return ParseHeld(nil, p)
	case KindWant:
		return ParseWant(h)
	case KindTurn:
		return ParseTurn(h), nil
	case KindBind:
		return ParseBind(h, p, ranks)
	case KindLeave:
		return ParseLeave(h), nil
	case KindNotice:
		return ParseNotice(h, p, ranks)
	case KindAccess:
		return ParseAccess(h, p)
	case KindResult:
		return ParseResult(h, p)
	}
	return ParseSignal(h), nil
}

var (
	envelope = Envelope{Context: 1<<24 - 1, Tag: 1<<31 - 1}
	region   = transport.Region{Size: MaxSize, Mechanism: transport.Kernel, Variant: transport.MaxVariants - 1, Preferred: true, Ref: [3]uint64{1, 2, 3}}
	samples  = []encoder{
		Hello{7, MaxCredit}, Bye{"", "\x81", true}, Bye{Cause: "why"}, Answer{3, RankDied, "why"}, Signal{KindTaken, 1 << 63},
		Offer{Envelope: envelope, ID: 1, Size: 5}, Offer{envelope, 2, MaxSize, 9, region, 4096, true},
		Grant{1, 2, 3, true}, Share{1, 64, region}, Refuse{1, "why"},
		Held{envelope, {0, -1}}, Want{9, Envelope{2, -1}}, Turn{5, 6}, Bind{MaxGroups - 1, 1, 2, 3, 4}, Leave{1, 2, true},
		Notice{1, 2, true, 3, "why", true, 4, Decision{5, 6, 7}}, Access{1, OpSwap, 2, 3, 4, -5, -6}, Result{1, Indirect, -2, 3, region, "why"},
	}
)

func TestEachFrameComesBackWhole(t *testing.T) {
	for _, want := range samples {
		f := want.Encode()
		payload := f.AppendPayload(nil)
		got, err := parse(f.Header, payload)
		require.NoError(t, err)
		require.Equal(t, want, got)
		if f.count > 0 {
			_, err = parse(f.Header, payload[:8*f.count-1])
			require.ErrorIs(t, err, ErrViolation, "%T cut short", want)
		}
	}
}

// The numbers are written out: changing one needs a new Version.
func TestEagerLayout(t *testing.T) {
	h := EagerHeader(0xabcdef, 0x12345678, 3, 9)
	require.Equal(t, transport.Header{A: 0x12345678_abcdef_06, B: 9<<32 | 3}, h)
	f, ok := ParseEager(h, make([]byte, 2))
	require.True(t, ok)
	require.Equal(t, Eager{Envelope{0xabcdef, 0x12345678}, 3, 9}, f)
	require.Equal(t, []int{0x12345678, 9}, []int{EagerTag(h), EagerCredit(h)})
	require.True(t, IsWhole(h, make([]byte, 3)))
	require.False(t, IsWhole(h, make([]byte, 2)))
	require.False(t, IsWhole(EagerHeader(0, -1, 0, 0), nil))
}

func TestHelloNamesBothVersions(t *testing.T) {
	f := Hello{1, MinCredit}.Encode()
	f.Header.B++
	_, err := ParseHello(f.Header, f.AppendPayload(nil), ranks)
	require.ErrorContains(t, err, fmt.Sprintf("version %d of the protocol and we speak %d", Version+1, Version))
}

func FuzzParse(f *testing.F) {
	for _, sample := range samples {
		frame := sample.Encode()
		f.Add(frame.Header.A, frame.Header.B, frame.AppendPayload(nil))
	}
	f.Fuzz(func(t *testing.T, a, b uint64, payload []byte) {
		h := transport.Header{A: a, B: b}
		if eager, ok := ParseEager(h, payload); ok {
			require.Equal(t, eager.Size == len(payload), IsWhole(h, payload))
		}
		first, err := parse(h, payload)
		if err != nil {
			return
		}
		frame := first.Encode()
		require.LessOrEqual(t, len(frame.AppendPayload(nil)), transport.MinFrame)
		_, err = parse(frame.Header, frame.AppendPayload(nil))
		require.NoError(t, err, "%+v", first)
	})
}
