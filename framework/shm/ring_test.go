package shm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/transport"
)

var le = binary.LittleEndian

// loop returns a connection that receives what it sends, and its one ring.
func loop(capacity int) (*Conn, []byte) {
	mem := make([]byte, RingSize(capacity))
	bell, _ := newLocalDoorbells()
	return &Conn{
		Out: NewProducer(mem), In: NewConsumer(mem), Bell: bell, Name: "test", FrameLimits: transport.Limits{MaxFrame: MaxPayload(capacity)},
	}, mem
}

// The numbers are written out: changing one needs a new RingVersion.
func TestRingLayout(t *testing.T) {
	require.Equal(t, 2, RingVersion)
	c, mem := loop(1024)
	require.Len(t, mem, 128+1024)
	at := 128
	for _, r := range []struct{ length, payloadAt, size int }{{40, 24, 64}, {41, 24, 128}, {232, 24, 256}, {233, 64, 320}, {0, 24, 64}} {
		payload := bytes.Repeat([]byte{0xab}, r.length)
		require.NoError(t, c.Send(transport.Header{A: 11, B: 22}, payload))
		require.EqualValues(t, r.length, le.Uint32(mem[at:]))
		require.EqualValues(t, 1<<31|(at-128)/64, le.Uint32(mem[at+4:]))
		require.EqualValues(t, 11, le.Uint64(mem[at+8:]))
		require.EqualValues(t, 22, le.Uint64(mem[at+16:]))
		require.Equal(t, payload, mem[at+r.payloadAt:][:r.length])
		_, _, ok, err := c.Poll()
		require.True(t, ok, err)
		c.Release()
		at += r.size
	}
	require.EqualValues(t, 768, le.Uint64(mem), "the last line is less than an eighth, so it is not reported")
	require.NoError(t, c.SendNote(transport.Header{}, make([]byte, 256)))
	require.EqualValues(t, 0xffffffff, le.Uint32(mem[at:]), "the skip")
	require.EqualValues(t, 1<<31|256, le.Uint32(mem[128:]), "the note")
	require.EqualValues(t, 1<<31|16, le.Uint32(mem[128+4:]))
}

func TestRingRefusesMisuse(t *testing.T) {
	for _, capacity := range []int{0, 960, 1032} {
		require.Panics(t, func() { loop(capacity) }, capacity)
	}
	require.Panics(t, func() { NewConsumer(make([]byte, RingSize(1024)+1)[1:]) })
	c, _ := loop(1024)
	require.ErrorContains(t, c.Send(transport.Header{}, make([]byte, 2000)), "over the limit of 256")
}

// mimic returns a payload each of whose lines would pass for a record a lap later.
func mimic(p *Producer, length int) []byte {
	payload := bytes.Repeat([]byte{0xee}, length)
	at, size := place(length)
	position := p.position
	if skip := len(p.records) - p.offset; size > skip {
		position += uint64(skip)
	}
	for line := lineSize; line-at+8 <= length; line += lineSize {
		le.PutUint64(payload[line-at:], stamp(position+uint64(line+len(p.records)))<<32|8)
	}
	return payload
}

func TestRingAgreesWithAQueue(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	defer func(was bool) { lines.SlowToReclaim = was }(lines.SlowToReclaim)
	rapid.Check(t, func(t *rapid.T) {
		capacity := 64 * rapid.SampledFrom([]int{16, 17, 33, 64, 65, 200, 800, 1555}).Draw(t, "lines")
		lines.SlowToReclaim = rapid.Bool().Draw(t, "slow to reclaim")
		c, mem := loop(capacity)
		if rapid.Bool().Draw(t, "stamps wrap") {
			start := uint64(lineSize<<32 - 2*capacity)
			c.Out.position, c.In.position, c.In.zeroed, c.In.publishAt = start, start, start, start
			le.PutUint64(mem, start)
		}
		var queue [][]byte
		var sent, received uint64
		for range 400 {
			if rapid.Bool().Draw(t, "send") {
				most := MaxPayload(capacity)
				lengths := rapid.OneOf(rapid.IntRange(0, 2*lineSize-shortPayloadAt+1), rapid.IntRange(0, most), rapid.IntRange(most-64, most))
				payload := mimic(c.Out, lengths.Draw(t, "length"))
				if err := c.Send(transport.Header{A: sent, B: ^sent}, payload); err == nil {
					queue, sent = append(queue, payload), sent+1
					require.Zero(t, le.Uint64(c.Out.records[c.Out.offset:]), "the line after the newest record")
				} else {
					require.ErrorIs(t, err, transport.ErrFull)
					require.NotEmpty(t, queue, "an empty ring refused a frame")
					require.False(t, c.Ready(transport.Writable))
				}
				continue
			}
			require.Equal(t, len(queue) > 0, c.Ready(transport.Readable))
			h, payload, ok, err := c.Poll()
			require.NoError(t, err)
			require.Equal(t, len(queue) > 0, ok)
			if !ok {
				continue
			}
			require.Equal(t, transport.Header{A: received, B: ^received}, h)
			require.Equal(t, queue[0], payload)
			require.Equal(t, len(payload), cap(payload))
			if rapid.Bool().Draw(t, "extract") {
				dst := make([]byte, max(0, len(payload)-rapid.IntRange(0, 1).Draw(t, "short by")))
				if rapid.Bool().Draw(t, "from a copy") {
					payload = bytes.Clone(payload)
				}
				require.Equal(t, len(dst), c.Extract(dst, payload))
				require.Equal(t, queue[0][:len(dst)], dst)
			}
			wasFull := !c.Arm(transport.Writable, func() {})
			c.Bell.theirs = c.Bell.ours // so that Release finds our wait flag
			c.Release()
			if wasFull && c.Bell.ours.waiting.Load() != 0 {
				require.False(t, c.Ready(transport.Writable), "room appeared without a ring")
			}
			queue, received = queue[1:], received+1
		}
	})
}

func TestRingCarriesEverySizeBetweenGoroutines(t *testing.T) {
	const frames = 20000
	a, b := NewPipe("test", 4096)
	source := make([]byte, 2048)
	for i := range source {
		source[i] = byte(i * 7)
	}
	frame := func(i int) []byte { return source[i%251:][:i%1025] }
	go func() {
		for i := range frames {
			for a.Send(transport.Header{A: uint64(i)}, frame(i)) != nil && t.Context().Err() == nil {
				runtime.Gosched()
			}
		}
	}()
	for i := range frames {
		h, payload, ok, err := b.Poll()
		for ; !ok && err == nil; h, payload, ok, err = b.Poll() {
			runtime.Gosched()
		}
		if err != nil || h.A != uint64(i) || !bytes.Equal(payload, frame(i)) {
			t.Fatalf("frame %d: header %v, %d bytes, error %v", i, h, len(payload), err)
		}
		b.Release()
	}
}

func TestNotesGoToTheTransportInOrder(t *testing.T) {
	c, _ := loop(1024)
	var silent int
	c.OnNote = func(note []byte) ([]byte, bool, error) {
		if string(note) == "frame" {
			return []byte("elsewhere"), true, nil
		}
		silent++
		c.Release()
		return nil, false, nil
	}
	require.NoError(t, c.SendNote(transport.Header{}, []byte("silent")))
	require.NoError(t, c.SendNote(transport.Header{A: 1}, []byte("frame")))
	h, payload, ok, err := c.Poll()
	require.True(t, ok, err)
	require.Equal(t, []any{1, transport.Header{A: 1}, "elsewhere"}, []any{silent, h, string(payload)})
	c.Release()
	require.Equal(t, c.Out.Written(), c.Out.Consumed(), "a note's release is reported at once")
}

func TestConsumerReportsCorruption(t *testing.T) {
	for name, word := range map[string]uint64{
		"a stranger's stamp": 5 << 32, "a length past the end": stamp(0)<<32 | 1000,
		"a skip at the start": stamp(0)<<32 | skipLength, "a note that nobody reads": stamp(0)<<32 | noteFlag,
	} {
		c, mem := loop(1024)
		le.PutUint64(mem[controlSize:], word)
		_, _, _, err := c.Poll()
		require.ErrorIs(t, err, ErrCorrupt, name)
		require.ErrorIs(t, c.Send(transport.Header{}, nil), ErrCorrupt, name)
	}
}

func FuzzPoll(f *testing.F) {
	c, mem := loop(1024)
	for c.Send(transport.Header{A: 1}, make([]byte, 100)) == nil {
		f.Add(bytes.Clone(mem[controlSize:]), []byte{0, 255, 4, 128})
	}
	f.Fuzz(func(t *testing.T, records, scribbles []byte) {
		c, mem := loop(1024)
		copy(mem[controlSize:], records)
		for range 64 {
			before := c.In.position
			_, payload, ok, err := c.Poll()
			if !ok {
				require.True(t, err == nil || errors.Is(err, ErrCorrupt), err)
				return
			}
			c.Extract(make([]byte, 1024), payload)
			c.Release()
			require.Greater(t, c.In.position-before, uint64(len(payload)))
			require.Less(t, c.In.offset, 1024)
			if len(scribbles) >= 2 {
				mem[controlSize+c.In.offset+int(scribbles[0]%8)], scribbles = scribbles[1], scribbles[2:]
			}
		}
	})
}

// FuzzSend gives the producer any claim of what has been consumed.
func FuzzSend(f *testing.F) {
	f.Add(bytes.Repeat([]byte{255, 0, 1}, 20), uint64(0))
	f.Add(bytes.Repeat([]byte{20, 3, 0}, 20), ^uint64(0))
	f.Fuzz(func(t *testing.T, steps []byte, base uint64) {
		c, mem := loop(1024)
		for p := c.Out; len(steps) >= 3; steps = steps[3:] {
			copy(mem[controlSize+int(steps[1])*4:], steps)
			le.PutUint64(mem, p.position+base+uint64(int16(le.Uint16(steps[1:]))))
			_ = c.Send(transport.Header{}, make([]byte, steps[0]))
			require.True(t, 0 < p.room && p.room <= 1024, "room %d", p.room)
			require.EqualValues(t, p.position%1024, p.offset)
		}
	})
}
