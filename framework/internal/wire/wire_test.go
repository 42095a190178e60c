package wire

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
)

const ranks = 8

type encoder interface{ Encode() Frame }

// These give the frames that are only a header the shape of the others.
type (
	eager Eager
	piece Piece
	data  struct {
		id     uint64
		credit int
	}
	signal struct {
		kind   Kind
		number uint64
	}
)

func (f eager) Encode() Frame  { return Frame{Header: EagerHeader(f.Envelope, f.Size, f.Credit)} }
func (f piece) Encode() Frame  { return Frame{Header: Piece(f).Header()} }
func (f data) Encode() Frame   { return Frame{Header: Data(f.id, f.credit)} }
func (f signal) Encode() Frame { return Signal(f.kind, f.number) }

// parse reads a frame of any kind.
func parse(h transport.Header, p []byte) (encoder, error) {
	switch KindOf(h) {
	case KindHello:
		return ParseHello(h, p, ranks)
	case KindBye:
		return ParseBye(h, p), nil
	case KindAnswer:
		return ParseAnswer(h, p), nil
	case KindEager:
		f, ok := ParseEager(h, len(p))
		if !ok {
			return nil, ErrViolation
		}
		return eager(f), nil
	case KindOffer:
		return ParseOffer(h, p)
	case KindData:
		id, credit := ParseData(h)
		return data{id, credit}, nil
	case KindGrant:
		return ParseGrant(h, p)
	case KindShare:
		return ParseShare(h, p)
	case KindBind:
		return ParseBind(h, p, ranks)
	case KindLeave:
		return ParseLeave(h), nil
	case KindNotice:
		return ParseNotice(h, p, ranks)
	case KindAccess:
		return ParseAccess(h, p)
	case KindPut, KindGot:
		return piece(ParsePiece(h)), nil
	case KindResult:
		return ParseResult(h, p)
	case KindRevoke:
		return ParseRevoke(h), nil
	default:
		return signal{KindOf(h), ParseSignal(h)}, nil
	}
}

func reparse(e encoder) (encoder, error) {
	f := e.Encode()
	return parse(f.Header, f.AppendPayload(nil))
}

var (
	envelope = Envelope{TagSpace: 0xabcdef, Tag: 0x12345678}
	region   = transport.Region{Size: 0x99, Mechanism: 2, Variant: 3, Preferred: true, Ref: [3]uint64{1, 2, 3}}
)

// The numbers are written out: changing one needs a new Version.
var layouts = []struct {
	frame encoder
	a, b  uint64
	words []uint64
	text  string
}{
	{Hello{7, 0x2000}, 0x7_01, 0x61636d6f67_0007, []uint64{0x2000}, ""},
	{Bye{Closed: "\x81", Final: true}, 0x1_02, 0, nil, "\x81"},
	{Bye{Cause: "why"}, 0x02, 1, nil, "why"},
	{signal{KindAsk, 9}, 0x03, 9, nil, ""},
	{Answer{5, RankDied, "why"}, 0x3_04, 5, nil, "why"},
	{signal{KindCut, 9}, 0x05, 9, nil, ""},
	{eager{envelope, 3, 9}, 0x12345678_abcdef_06, 0x9_00000003, nil, ""},
	{Offer{Envelope: envelope, ID: 9, Size: 5, Kind: Short}, 0x12345678_abcdef_07, 9, []uint64{1, 5}, ""},
	{Offer{envelope, 9, 0x99, Synchronous, region, 2}, 0x12345678_abcdef_07, 9, []uint64{0b10_1_10, 0x99_35, 1, 2, 3}, ""},
	{data{9, 5}, 0x5_08, 9, nil, ""},
	{Grant{9, 2, 3, true}, 0x1_09, 9, []uint64{2, 3}, ""},
	{Share{9, 0x40, region}, 0x40_0a, 9, []uint64{0x99_35, 1, 2, 3}, ""},
	{signal{KindCopied, 9}, 0x0b, 9, nil, ""},
	{signal{KindDeclined, 9}, 0x0c, 9, nil, ""},
	{signal{KindPulled, 9}, 0x0d, 9, nil, ""},
	{signal{KindConfirm, 9}, 0x0e, 9, nil, ""},
	{signal{KindTaken, 9}, 0x0f, 9, nil, ""},
	{signal{KindRefuse, 9}, 0x10, 9, nil, ""},
	{signal{KindCancel, 9}, 0x11, 9, nil, ""},
	{signal{KindCredit, 9}, 0x12, 9, nil, ""},
	{Bind{5, 1, 2, 3, 4}, 0x5_13, 1, []uint64{2, 3, 4}, ""},
	{Leave{9, 2, true}, 0x5_14, 9, nil, ""},
	{Notice{9, 2, true, 3, "why", false, true, [2]Election{{4, 5}, {6, 7}}}, 0x5_15, 9, []uint64{2, 3, 4, 5, 6, 7}, "why"},
	{Notice{Group: 9, Shrinking: true}, 0x2_15, 9, make([]uint64, 6), ""},
	{Access{9, OpSwap, 2, 3, 4, -1, 6}, 0x2_16, 9, []uint64{0x3_05, 4, 1<<64 - 1, 6}, ""},
	{piece{KindPut, 9, 5}, 0x5_17, 9, nil, ""},
	{piece{KindGot, 9, 5}, 0x5_18, 9, nil, ""},
	{Result{9, Indirect, 7, 3, region, "why"}, 0x3_04_19, 9, []uint64{7, 0x99_35, 1, 2, 3}, "why"},
	{signal{KindRelease, 9}, 0x1a, 9, nil, ""},
	{Revoke{9, 5}, 0x5_1b, 9, nil, ""},
}

func TestEachKindHasItsLayout(t *testing.T) {
	kinds := map[Kind]bool{}
	for _, l := range layouts {
		h, payload := transport.Header{A: l.a, B: l.b}, []byte(nil)
		for _, word := range l.words {
			payload = binary.LittleEndian.AppendUint64(payload, word)
		}
		payload = append(payload, l.text...)
		f := l.frame.Encode()
		require.Equal(t, h, f.Header, "%#v", l.frame)
		require.Equal(t, payload, f.AppendPayload(nil), "%#v", l.frame)

		got, err := parse(h, payload)
		require.NoError(t, err)
		require.Equal(t, l.frame, got)
		for n := range 8 * len(l.words) {
			_, err = parse(h, payload[:n])
			require.ErrorIs(t, err, ErrViolation, "%T cut to %d bytes", l.frame, n)
		}
		kinds[KindOf(h)] = true
	}
	require.Len(t, kinds, int(KindRevoke))
}

func TestTheLargestValuesComeBackWhole(t *testing.T) {
	const id, word = 1<<64 - 1, 1<<16 - 1
	envelope := Envelope{TagSpace: 1<<24 - 1, Tag: 1<<31 - 1}
	region := transport.Region{Size: MaxSize, Mechanism: transport.Device, Variant: transport.MaxVariants - 1, Ref: [3]uint64{id, id, id}}
	text := strings.Repeat("x", maxText)
	for _, want := range []encoder{
		Hello{ranks - 1, MaxCredit}, Hello{0, MinCredit}, Bye{Cause: text, Final: true}, Answer{id, RankDied, text},
		Bye{Closed: strings.Repeat("\xff", transport.MinFrame)}, signal{KindTaken, id},
		eager{envelope, MaxEager, MaxCredit}, data{id, MaxCredit},
		Offer{Envelope: envelope, ID: id, Size: MaxSize}, Offer{Envelope: envelope, ID: id, Size: MaxEager, Kind: Short},
		Offer{envelope, id, MaxSize, Long, region, word}, Grant{id, MaxSize, MaxSize, false}, Share{id, MaxSize - 1, region},
		Bind{MaxGroups - 1, id, id, ranks - 1, ranks - 1}, Leave{id, 1<<31 - 1, false},
		Notice{id, id, true, ranks - 1, text, true, true, [2]Election{{id, id}}},
		Access{id, OpSwap, MaxSize, MaxSize, MaxSize, -1 << 63, 1<<63 - 1}, piece{KindPut, id, MaxSize},
		Result{id, Full, -1 << 63, word, region, text}, Revoke{id, word},
	} {
		got, err := reparse(want)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestLongTextIsCutToFitAnyTransport(t *testing.T) {
	text := strings.Repeat("x", 2*transport.MinFrame)
	for _, e := range []encoder{Bye{Cause: text}, Answer{Cause: text}, Notice{Cause: text}, Result{Cause: text}} {
		f := e.Encode()
		payload := string(f.AppendPayload(nil))
		require.LessOrEqual(t, len(payload), transport.MinFrame, "%T", e)
		require.Equal(t, maxText, strings.Count(payload, "x"), "%T", e)
	}
}

func TestMalformedFramesAreViolations(t *testing.T) {
	for _, bad := range []encoder{
		Hello{ranks, MinCredit}, Hello{0, MinCredit - 1}, Hello{0, MaxCredit + 1},
		eager{Envelope: Envelope{Tag: -1}}, eager{Size: MaxEager + 1},
		Offer{}, Offer{ID: 1, Envelope: Envelope{Tag: -1}}, Offer{ID: 1, Kind: Synchronous + 1}, Offer{ID: 1, Size: MaxSize + 1},
		Offer{ID: 1, Kind: Short, Size: MaxEager + 1}, Offer{ID: 1, Kind: Short, Region: region}, Offer{ID: 1, Kind: Short, Word: 1},
		Grant{From: 1}, Grant{To: -1}, Share{From: region.Size, Region: region},
		Bind{ID: MaxGroups}, Bind{SenderRank: ranks}, Bind{ReceiverRank: ranks}, Notice{Rank: ranks}, Notice{Rank: ranks + 1},
		Access{}, Access{ID: 1, Op: OpSwap + 1}, Access{ID: 1, Length: -1}, Result{Outcome: Full + 1},
	} {
		_, err := reparse(bad)
		require.ErrorIs(t, err, ErrViolation, "%#v", bad)
	}
	for length, valid := range []bool{true, true, true, false} {
		_, ok := ParseEager(EagerHeader(envelope, 2, 0), length)
		require.Equal(t, valid, ok, "a piece of %d bytes of a message of 2", length)
	}
}

func TestOnlyOurHelloIsAccepted(t *testing.T) {
	f := Hello{1, MinCredit}.Encode()
	refusal := func(a, b uint64) error {
		_, err := ParseHello(transport.Header{A: a, B: b}, f.AppendPayload(nil), ranks)
		return err
	}
	a, b := f.Header.A, f.Header.B
	require.ErrorContains(t, refusal(a, b+1), fmt.Sprintf("version %d of the protocol and we speak %d", Version+1, Version))
	require.ErrorIs(t, refusal(a+1, b), ErrViolation, "another kind")
	require.ErrorIs(t, refusal(a, b^1<<16), ErrViolation, "another magic number")
}

// Whatever is accepted encodes to a frame that fits any transport, and that parses and encodes
// to itself.
func FuzzParse(f *testing.F) {
	for _, l := range layouts {
		frame := l.frame.Encode()
		f.Add(l.a, l.b, frame.AppendPayload(nil))
	}
	f.Fuzz(func(t *testing.T, a, b uint64, payload []byte) {
		first, err := parse(transport.Header{A: a, B: b}, payload)
		if err != nil {
			return
		}
		frame := first.Encode()
		require.LessOrEqual(t, len(frame.AppendPayload(nil)), transport.MinFrame)
		second, err := reparse(first)
		require.NoError(t, err, "%#v", first)
		require.Equal(t, frame, second.Encode())
	})
}
