package rma

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/pool"
)

// A key names a window to the other ranks:
//
//	0       2         3        4      8       16       24     32      36
//	+-------+---------+--------+------+-------+--------+------+-------+
//	| magic | version | access | rank |  job  | window | size | CRC32 |
//	+-------+---------+--------+------+-------+--------+------+-------+
//
// Window numbers are never reused, so they serve as generations. A key guards
// against mistakes, not against ranks, which trust each other.
type key struct {
	access      pool.Access
	rank        int
	job, window uint64
	size        int
}

const (
	keyMagic   = 0x4b47 // "GK"
	keyVersion = 1

	keyVersionAt = 2
	keyAccessAt  = 3
	keyRankAt    = 4
	keyJobAt     = 8
	keyWindowAt  = 16
	keySizeAt    = 24
	keySumAt     = 32
	keySize      = 36
)

func (k *key) encode() []byte {
	le := binary.LittleEndian
	b := append(le.AppendUint16(make([]byte, 0, keySize), keyMagic), keyVersion, byte(k.access))
	b = le.AppendUint64(le.AppendUint32(b, uint32(k.rank)), k.job)
	b = le.AppendUint64(le.AppendUint64(b, k.window), uint64(k.size))
	return le.AppendUint32(b, crc32.ChecksumIEEE(b))
}

// parseKey reads a key of the job that has this identity and number of ranks.
func parseKey(b []byte, job uint64, ranks int) (key, error) {
	le := binary.LittleEndian
	if len(b) != keySize {
		return key{}, fmt.Errorf("comm: %w: it has %d bytes, not %d; pass exactly what Window.Key returned", ErrKey, len(b), keySize)
	}
	rank, window, size := le.Uint32(b[keyRankAt:]), le.Uint64(b[keyWindowAt:]), le.Uint64(b[keySizeAt:])
	switch {
	case le.Uint16(b) != keyMagic || le.Uint32(b[keySumAt:]) != crc32.ChecksumIEEE(b[:keySumAt]):
		return key{}, errCorruptKey
	case b[keyVersionAt] != keyVersion || le.Uint64(b[keyJobAt:]) != job:
		return key{}, fmt.Errorf("comm: %w: it belongs to another job", ErrKey)
	case uint64(rank) >= uint64(ranks) || window > wire.MaxSize || size > wire.MaxSize:
		return key{}, errCorruptKey
	}
	return key{pool.Access(b[keyAccessAt]), int(rank), job, window, int(size)}, nil
}

var errCorruptKey = fmt.Errorf("comm: %w: it is corrupt", ErrKey)

// allows checks a use of the window against what the key says of it.
func (k *key) allows(need pool.Access, offset, length int) error {
	switch {
	case k.access&need != need:
		return fmt.Errorf("comm: %w: rank %d exposed it for %v, and this needs %v", ErrAccess, k.rank, k.access, need)
	case offset < 0 || length > k.size-offset:
		return fmt.Errorf("comm: %w: %d bytes at offset %d lie outside its %d", ErrAccess, length, offset, k.size)
	}
	return nil
}
