package rma

import (
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/pool"
)

const sampleRanks = 4

var sampleKey = key{access: pool.ReadWrite, rank: 3, job: 0x1122334455667788, window: 0x0a0b, size: 0x0c0d0e}

func TestKeyLayout(t *testing.T) {
	b := sampleKey.encode()
	require.Len(t, b, 36)
	require.Equal(t, "474b"+"01"+"03"+"03000000"+"8877665544332211"+"0b0a000000000000"+"0e0d0c0000000000", hex.EncodeToString(b[:32]))
	require.Equal(t, crc32.ChecksumIEEE(b[:32]), binary.LittleEndian.Uint32(b[32:]))
	got, err := parseKey(b, sampleKey.job, sampleRanks)
	require.NoError(t, err)
	require.Equal(t, sampleKey, got)
}

func FuzzParseKey(f *testing.F) {
	for _, k := range []key{sampleKey, {job: sampleKey.job}, {job: 1}, {job: sampleKey.job, rank: sampleRanks}, {job: sampleKey.job, size: -1}} {
		f.Add(k.encode(), false, 0, 1)
		f.Add(k.encode(), true, math.MaxInt, math.MaxInt)
	}
	f.Add([]byte{}, false, -1, 0)
	f.Fuzz(func(t *testing.T, b []byte, fixSum bool, offset, length int) {
		if fixSum && len(b) == keySize { // or no mutation would get past the checksum
			b = slices.Clone(b)
			binary.LittleEndian.PutUint32(b[keySumAt:], crc32.ChecksumIEEE(b[:keySumAt]))
		}
		k, err := parseKey(b, sampleKey.job, sampleRanks)
		if err != nil {
			require.ErrorIs(t, err, ErrKey)
			return
		}
		require.Equal(t, b, k.encode())
		require.True(t, 0 <= k.rank && k.rank < sampleRanks && k.size >= 0, "%+v", k)

		length &= math.MaxInt
		inside := offset >= 0 && uint64(offset)+uint64(length) <= uint64(k.size)
		if err := k.allows(pool.Read, offset, length); inside && k.access&pool.Read != 0 {
			require.NoError(t, err)
		} else {
			require.ErrorIs(t, err, ErrAccess)
		}
	})
}
