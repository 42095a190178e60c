package shm

import (
	"bytes"
	"encoding/binary"
	"flag"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gomca/gomca/framework/internal/lines"
)

var le = binary.LittleEndian

func newRing(capacity int) ([]byte, *Producer, *Consumer) {
	mem := make([]byte, RingSize(capacity))
	return mem, NewProducer(mem), NewConsumer(mem)
}

// The numbers are written out: changing one needs a new RingVersion.
func TestRingLayout(t *testing.T) {
	require.Equal(t, 1, RingVersion)
	mem, p, c := newRing(1024)
	require.Len(t, mem, 128+1024)
	at := 128
	for _, r := range []struct{ length, payloadAt, size int }{{40, 24, 64}, {41, 24, 128}, {232, 24, 256}, {233, 64, 320}, {0, 24, 64}} {
		payload := bytes.Repeat([]byte{0xab}, r.length)
		require.True(t, p.Write(Header{A: 11, B: 22}, payload))
		require.EqualValues(t, r.length, le.Uint32(mem[at:]))
		require.EqualValues(t, 1<<31|(at-128)/64, le.Uint32(mem[at+4:]))
		require.EqualValues(t, 11, le.Uint64(mem[at+8:]))
		require.EqualValues(t, 22, le.Uint64(mem[at+16:]))
		require.Equal(t, payload, mem[at+r.payloadAt:][:r.length])
		_, _, ok, err := c.Read()
		require.True(t, ok, err)
		if at += r.size; c.Release() {
			require.EqualValues(t, at-128, le.Uint64(mem))
		}
	}
	require.EqualValues(t, 768, le.Uint64(mem), "the last line is less than an eighth, so it is not reported")
	require.True(t, p.Write(Header{}, make([]byte, 256)))
	require.EqualValues(t, 0xffffffff, le.Uint32(mem[at:]), "the skip")
	require.EqualValues(t, 1<<31|16, le.Uint32(mem[128+4:]))
}

func TestRingRefusesMisuse(t *testing.T) {
	for _, capacity := range []int{0, 960, 1032} {
		require.Panics(t, func() { newRing(capacity) }, capacity)
	}
	require.Panics(t, func() { NewConsumer(make([]byte, RingSize(1024)+1)[1:]) })
	_, p, _ := newRing(1024)
	require.Panics(t, func() { p.Write(Header{}, make([]byte, 2000)) })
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
		mem, p, c := newRing(capacity)
		if rapid.Bool().Draw(t, "stamps wrap") {
			start := uint64(lineSize<<32 - 2*capacity)
			p.position, c.position, c.published, c.scrubbed = start, start, start, start
			le.PutUint64(mem, start)
		}
		lane := Lane{Out: p, In: c, Bell: &Doorbell{theirs: new(atomic.Uint64)}}
		var queue [][]byte
		var sent, received uint64
		for range 400 {
			if rapid.Bool().Draw(t, "write") {
				most := MaxPayload(capacity)
				lengths := rapid.OneOf(rapid.IntRange(0, twoLines+1), rapid.IntRange(0, most), rapid.IntRange(most-64, most))
				h, payload := Header{A: sent, B: ^sent}, mimic(p, lengths.Draw(t, "length"))
				ways := []func(Header, []byte) bool{lane.Post, lane.Send, p.Write}
				if ways[rapid.IntRange(0, 2).Draw(t, "way")](h, payload) || p.Write(h, payload) {
					queue, sent = append(queue, payload), sent+1
					require.Zero(t, le.Uint64(p.records[p.offset:]), "the line after the newest record")
				} else {
					require.NotEmpty(t, queue, "an empty ring refused a frame")
					require.False(t, p.Ready())
				}
				p.Expect(rapid.IntRange(-1, capacity).Draw(t, "expected"))
				continue
			}
			require.Equal(t, len(queue) > 0, c.Ready())
			require.Equal(t, len(queue) > 0, c.Watch())
			if len(queue) > 0 && rapid.Bool().Draw(t, "by the lane") {
				dst := make([]byte, len(queue[0]))
				n, b := lane.Receive(received, dst)
				require.Equal(t, len(dst), n)
				require.Equal(t, ^received, b)
				require.Equal(t, queue[0], dst)
				queue, received = queue[1:], received+1
				continue
			}
			h, payload, ok, err := c.Read()
			require.NoError(t, err)
			require.Equal(t, len(queue) > 0, ok)
			if ok {
				require.Equal(t, Header{A: received, B: ^received}, h)
				require.Equal(t, queue[0], payload)
				require.Equal(t, len(payload), cap(payload))
				if way := rapid.IntRange(0, 2).Draw(t, "take"); way < 2 {
					dst := make([]byte, max(0, len(payload)-rapid.IntRange(0, 1).Draw(t, "short by")))
					if rapid.Bool().Draw(t, "from a copy") {
						payload = bytes.Clone(payload)
					}
					require.Equal(t, len(dst), []func(dst, payload []byte) int{c.Take, c.TakePast}[way](dst, payload))
					require.Equal(t, queue[0][:len(dst)], dst)
				}
				wasReady := p.Ready()
				if told := c.Release(); !told {
					require.Equal(t, wasReady, p.Ready(), "room appeared without a reason to ring")
				}
				queue, received = queue[1:], received+1
			}
		}
	})
}

func TestRingCarriesEverySizeBetweenGoroutines(t *testing.T) {
	const frames = 20000
	_, p, c := newRing(4096)
	source := make([]byte, 2048)
	for i := range source {
		source[i] = byte(i * 7)
	}
	frame := func(i int) []byte { return source[i%251:][:i%1025] }
	go func() {
		for i := range frames {
			for !p.Write(Header{A: uint64(i)}, frame(i)) && t.Context().Err() == nil {
				runtime.Gosched()
			}
		}
	}()
	for i := range frames {
		for !c.Ready() {
			runtime.Gosched()
		}
		h, payload, ok, err := c.Read()
		for ; !ok && err == nil; h, payload, ok, err = c.Read() { // a skip came first
			runtime.Gosched()
		}
		if err != nil || h.A != uint64(i) || !bytes.Equal(payload, frame(i)) {
			t.Fatalf("frame %d: header %v, %d bytes, error %v", i, h, len(payload), err)
		}
		c.Release()
	}
}

func TestConsumerReportsCorruption(t *testing.T) {
	for name, word := range map[string]uint64{
		"a stranger's stamp": 5 << 32, "a length past the end": stamp(0)<<32 | 1000, "a skip at the start": stamp(0)<<32 | skipLength,
	} {
		mem, _, c := newRing(1024)
		le.PutUint64(mem[controlSize:], word)
		_, _, _, err := c.Read()
		require.ErrorIs(t, err, ErrCorrupt, name)
	}
}

func TestForgedSkipAtAnyOffsetLeavesTrimInBounds(t *testing.T) {
	const capacity = 4096
	for trimmed := range 2 * capacity / lineSize {
		for after := range 9 {
			_, p, c := newRing(capacity)
			for i := range trimmed + after {
				if i == trimmed {
					c.publish()
				}
				require.True(t, p.Write(Header{}, nil))
				_, _, ok, err := c.Read()
				require.True(t, ok, err)
				c.Release()
			}
			le.PutUint64(c.records[c.offset:], stamp(c.position)<<32|skipLength)
			_, _, _, _ = c.Read() // an error or not, as the skip is possible or not
			require.Less(t, c.position-c.published, uint64(capacity))
			c.Trim()
		}
	}
}

func FuzzConsumerRead(f *testing.F) {
	mem, p, _ := newRing(1024)
	for p.Write(Header{A: 1}, make([]byte, 100)) {
		f.Add(bytes.Clone(mem[controlSize:]), []byte{0, 255, 4, 128})
	}
	f.Fuzz(func(t *testing.T, records, scribbles []byte) {
		mem, _, c := newRing(1024)
		copy(mem[controlSize:], records)
		for range 64 {
			// The lane's ways must stay within the ring too.
			if len(scribbles)%3 == 1 && c.Watch() {
				lane := Lane{In: c, Bell: &Doorbell{theirs: new(atomic.Uint64)}}
				lane.Receive(le.Uint64(c.records[c.offset+8:]), make([]byte, 1024))
			}
			before := c.position
			_, payload, ok, err := c.Read()
			if !ok {
				require.True(t, err == nil || err == ErrCorrupt) //nolint:errorlint // the only error, unwrapped
				return
			}
			c.Release()
			require.Greater(t, c.position-before, uint64(len(payload)))
			require.Less(t, c.offset, 1024)
			if len(scribbles) >= 2 {
				mem[controlSize+c.offset+int(scribbles[0]%8)], scribbles = scribbles[1], scribbles[2:]
			}
		}
	})
}

// FuzzProducerWrite gives the producer any claim of what has been consumed.
func FuzzProducerWrite(f *testing.F) {
	f.Add(bytes.Repeat([]byte{255, 0, 1}, 20), uint64(0))
	f.Add(bytes.Repeat([]byte{200, 3, 0}, 20), ^uint64(0))
	f.Fuzz(func(t *testing.T, steps []byte, base uint64) {
		mem, p, _ := newRing(1024)
		for ; len(steps) >= 3; steps = steps[3:] {
			copy(mem[controlSize+int(steps[1])*4:], steps)
			le.PutUint64(mem, p.position+base+uint64(int16(le.Uint16(steps[1:]))))
			p.Write(Header{}, make([]byte, steps[0]))
			require.True(t, 0 < p.room && p.room <= 1024, "room %d", p.room)
			require.EqualValues(t, p.position%1024, p.offset)
		}
	})
}
