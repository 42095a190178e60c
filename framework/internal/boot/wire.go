package boot

// The rendezvous protocol. Integers are little-endian. First the two ends prove the
// secret. Rank 0's note says whether that is in a file, and the other rank's claim is
// rank[4] size[4]. Then, for each allgather:
//
//	rank 0                                       any other rank
//	                                      <----  entry: up to MaxEntry bytes
//	                                      <----  expired, if it can wait no longer
//	                                      <----  or, for the entry, failure: why it gives up
//	table: size x (length[4] entry)        ---->
//	or failure: cause[4] rank[4] text     ---->
//
// The entry of the first allgather is a place: host[32] network[32] nonce[32].

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/internal/secret"
)

var protocol = handshake.Protocol{Name: "gomca's rendezvous protocol", Magic: "GMBT", Version: 2}

const (
	kindEntry = secret.FirstKind + iota
	kindExpired
	kindTable
	kindFailure
)

const (
	nonceSize = 32

	offFailureRank = 4
	offFailureText = 8
	maxFailure     = 4096

	offPlaceNetwork = sha256.Size
	offPlaceNonce   = 2 * sha256.Size
	placeSize       = offPlaceNonce + nonceSize
)

// Causes in a failure message.
const (
	causeOther = iota
	causeGone
	causeTimeout
)

var (
	le = binary.LittleEndian

	secretInFile = []byte{1}

	errProtocol = fmt.Errorf("%w %s", handshake.ErrForeign, protocol.Name)
)

func encodeClaim(rank, size int) []byte {
	return le.AppendUint32(le.AppendUint32(nil, uint32(rank)), uint32(size))
}

func decodeClaim(b []byte) (rank, size int64, err error) {
	if len(b) != 8 {
		return 0, 0, errProtocol
	}
	return int64(le.Uint32(b)), int64(le.Uint32(b[4:])), nil
}

func encodeTable(entries [][]byte) []byte {
	var b []byte
	for _, entry := range entries {
		b = append(le.AppendUint32(b, uint32(len(entry))), entry...)
	}
	return b
}

// maxReply bounds the body of a table or failure in a job of size ranks.
func maxReply(size int) int { return max(size*(4+MaxEntry), maxFailure) }

// decodeTable returns size entries, which point into b.
func decodeTable(b []byte, size int) ([][]byte, error) {
	entries := make([][]byte, size)
	for rank := range entries {
		if len(b) < 4 {
			return nil, fmt.Errorf("%w: the table ends before rank %d", errProtocol, rank)
		}
		n := le.Uint32(b)
		b = b[4:]
		if n > MaxEntry || int(n) > len(b) {
			return nil, fmt.Errorf("%w: rank %d has an entry of %d bytes", errProtocol, rank, n)
		}
		entries[rank], b = b[:n:n], b[n:]
	}
	if len(b) != 0 {
		return nil, fmt.Errorf("%w: %d bytes follow the table", errProtocol, len(b))
	}
	return entries, nil
}

func encodeFailure(err error) []byte {
	cause, rank, text := causeOther, 0, err.Error()
	if gone, ok := errors.AsType[*GoneError](err); ok {
		cause, rank, text = causeGone, gone.Rank, gone.Cause
	} else if errors.Is(err, context.DeadlineExceeded) {
		cause = causeTimeout
	}
	b := append(le.AppendUint32(le.AppendUint32(nil, uint32(cause)), uint32(rank)), text...)
	return b[:min(len(b), maxFailure)]
}

// decodeFailure returns the error that b reports in a job of size ranks.
func decodeFailure(b []byte, size int) error {
	if len(b) < offFailureText || len(b) > maxFailure || le.Uint32(b[offFailureRank:]) >= uint32(size) {
		return fmt.Errorf("%w: a malformed failure report", errProtocol)
	}
	switch le.Uint32(b) {
	case causeGone:
		return &GoneError{Rank: int(le.Uint32(b[offFailureRank:])), Cause: string(b[offFailureText:])}
	case causeTimeout:
		return timeoutError(b[offFailureText:])
	default:
		return errors.New(string(b[offFailureText:]))
	}
}

// A place tells where a rank runs, as hashes of its identities. Rank 0's nonce
// makes the job's secret new.
type place struct {
	host, network [sha256.Size]byte
	nonce         nonce
}

func (p *place) encode() []byte {
	b := make([]byte, placeSize)
	copy(b, p.host[:])
	copy(b[offPlaceNetwork:], p.network[:])
	copy(b[offPlaceNonce:], p.nonce[:])
	return b
}

func decodePlace(b []byte) (place, error) {
	if len(b) != placeSize {
		return place{}, fmt.Errorf("%w: a place of %d bytes", errProtocol, len(b))
	}
	return place{
		host:    [sha256.Size]byte(b),
		network: [sha256.Size]byte(b[offPlaceNetwork:]),
		nonce:   nonce(b[offPlaceNonce:]),
	}, nil
}
