package boot

// The rendezvous protocol. Integers are little-endian. Every frame is
//
//	0       4         6      8        12
//	+-------+---------+------+--------+-----------------+
//	| magic | version | kind | length | length bytes ...|
//	+-------+---------+------+--------+-----------------+
//
// and a conversation goes
//
//	rank 0                                       any other rank
//	challenge: nonce[32] secretInFile[1]  ---->
//	                                      <----  hello: nonce[32] rank[4] size[4] proof[32]
//	welcome: proof[32], or denied         ---->
//	then, for each allgather:
//	                                      <----  card: up to MaxCard bytes
//	                                      <----  expired, if it can wait no longer
//	                                      <----  or, for the card, failure: why it gives up
//	table: size x (length[4] card)        ---->
//	or failure: cause[4] rank[4] text     ---->
//
// Each proof is an HMAC of the challenge and of the hello up to its proof. The
// card of the first allgather is a place: host[32] network[32] nonce[32].

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
)

const (
	magic   = 0x54424d47 // "GMBT"
	version = 1

	offMagic   = 0
	offVersion = 4
	offKind    = 6
	offLength  = 8
	headerSize = 12

	nonceSize     = 32
	proofSize     = sha256.Size
	challengeSize = nonceSize + 1

	offHelloRank  = nonceSize
	offHelloSize  = offHelloRank + 4
	offHelloProof = offHelloSize + 4
	helloSize     = offHelloProof + proofSize

	offFailureRank = 4
	offFailureText = 8
	maxFailure     = 4096

	offPlaceNetwork = sha256.Size
	offPlaceNonce   = 2 * sha256.Size
	placeSize       = offPlaceNonce + nonceSize
)

type kind uint16

const (
	kindChallenge kind = iota + 1
	kindHello
	kindWelcome
	kindDenied
	kindCard
	kindExpired
	kindTable
	kindFailure
)

// Causes in a failure frame.
const (
	causeOther = iota
	causeGone
	causeTimeout
)

var (
	le = binary.LittleEndian

	errProtocol = errors.New("not gomca's rendezvous protocol")
)

func frame(k kind, body []byte) []byte {
	b := make([]byte, headerSize, headerSize+len(body))
	le.PutUint32(b[offMagic:], magic)
	le.PutUint16(b[offVersion:], version)
	le.PutUint16(b[offKind:], uint16(k))
	le.PutUint32(b[offLength:], uint32(len(body)))
	return append(b, body...)
}

func writeFrame(w io.Writer, k kind, body []byte) error {
	_, err := w.Write(frame(k, body))
	return err
}

// readFrame reads one frame whose body has at most limit bytes.
func readFrame(r io.Reader, limit int) (kind, []byte, error) {
	var h [headerSize]byte
	if _, err := io.ReadFull(r, h[:]); err != nil {
		return 0, nil, err
	}
	length := le.Uint32(h[offLength:])
	switch v := le.Uint16(h[offVersion:]); {
	case le.Uint32(h[offMagic:]) != magic:
		return 0, nil, errProtocol
	case v != version:
		return 0, nil, fmt.Errorf("%w version %d but version %d; build all ranks with one version of gomca", errProtocol, version, v)
	case int64(length) > int64(limit):
		return 0, nil, fmt.Errorf("%w: a frame of %d bytes where %d is the limit", errProtocol, length, limit)
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(r, body); err != nil {
		return 0, nil, err
	}
	return kind(le.Uint16(h[offKind:])), body, nil
}

func encodeChallenge(secretInFile bool) []byte {
	n := newNonce()
	if secretInFile {
		return append(n[:], 1)
	}
	return append(n[:], 0)
}

func secretIsInFile(challenge []byte) bool { return challenge[nonceSize] != 0 }

func encodeHello(secret, challenge []byte, rank, size int) []byte {
	n := newNonce()
	b := le.AppendUint32(le.AppendUint32(n[:], uint32(rank)), uint32(size))
	return append(b, helloProof(secret, challenge, b)...)
}

func helloProof(secret, challenge, hello []byte) []byte {
	return sign(secret, "hello", challenge, hello[:offHelloProof])
}

func welcomeProof(secret, challenge, hello []byte) []byte {
	return sign(secret, "welcome", challenge, hello[:offHelloProof])
}

func encodeTable(cards [][]byte) []byte {
	var b []byte
	for _, card := range cards {
		b = append(le.AppendUint32(b, uint32(len(card))), card...)
	}
	return b
}

// maxReply bounds the body of a table or failure in a job of size ranks.
func maxReply(size int) int { return max(size*(4+MaxCard), maxFailure) }

// decodeTable returns size cards, which point into b.
func decodeTable(b []byte, size int) ([][]byte, error) {
	cards := make([][]byte, size)
	for rank := range cards {
		if len(b) < 4 {
			return nil, fmt.Errorf("%w: the table ends before rank %d", errProtocol, rank)
		}
		n := le.Uint32(b)
		if b = b[4:]; n > MaxCard || int(n) > len(b) {
			return nil, fmt.Errorf("%w: rank %d has a card of %d bytes", errProtocol, rank, n)
		}
		cards[rank], b = b[:n:n], b[n:]
	}
	if len(b) != 0 {
		return nil, fmt.Errorf("%w: %d bytes follow the table", errProtocol, len(b))
	}
	return cards, nil
}

func encodeFailure(err error) []byte {
	cause, rank := causeOther, 0
	if gone, ok := errors.AsType[*GoneError](err); ok {
		cause, rank = causeGone, gone.Rank
	} else if errors.Is(err, context.DeadlineExceeded) {
		cause = causeTimeout
	}
	b := append(le.AppendUint32(le.AppendUint32(nil, uint32(cause)), uint32(rank)), err.Error()...)
	return b[:min(len(b), maxFailure)]
}

// decodeFailure returns the error that b reports in a job of size ranks.
func decodeFailure(b []byte, size int) error {
	if len(b) < offFailureText || len(b) > maxFailure || le.Uint32(b[offFailureRank:]) >= uint32(size) {
		return fmt.Errorf("%w: a malformed failure report", errProtocol)
	}
	switch le.Uint32(b) {
	case causeGone:
		gone := &GoneError{Rank: int(le.Uint32(b[offFailureRank:]))}
		if cause, ok := strings.CutPrefix(string(b[offFailureText:]), gaveUp(gone.Rank)); ok {
			gone.Cause = cause
		}
		return gone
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
