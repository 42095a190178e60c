package transport

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// Before anything else crosses a socket, each end proves that it holds the
// secret, without revealing it:
//
//	dialer                                listener
//	greeting{accept, nonce, zeros}   ->
//	                                 <-   greeting{accept, nonce, proof}
//	proof                            ->
//
// A proof is HMAC-SHA256 over the role, both nonces and the listener's address,
// so it is of no use on any other connection. A greeting is
//
//	0        4         6         8          24         56
//	+--------+---------+---------+----------+----------+
//	| magic  | version | verdict |  nonce   |  proof   |
//	+--------+---------+---------+----------+----------+
const (
	greetingMagic   = 0x54434d47 // "GMCT"
	greetingVersion = 1

	greetingVersionAt = 4
	greetingVerdictAt = 6
	greetingNonceAt   = 8
	greetingProofAt   = 24
	greetingSize      = 56
)

type verdict uint16

const (
	verdictAccept verdict = iota
	verdictNoDescriptors
)

type greeting struct {
	verdict verdict
	nonce   [greetingProofAt - greetingNonceAt]byte
	proof   [sha256.Size]byte
}

var errWrongSecret = errors.New("the other end does not hold this job's secret")

func newGreeting() greeting {
	var g greeting
	rand.Read(g.nonce[:])
	return g
}

func (g *greeting) write(w io.Writer) error {
	var b [greetingSize]byte
	binary.LittleEndian.PutUint32(b[:], greetingMagic)
	binary.LittleEndian.PutUint16(b[greetingVersionAt:], greetingVersion)
	binary.LittleEndian.PutUint16(b[greetingVerdictAt:], uint16(g.verdict))
	copy(b[greetingNonceAt:], g.nonce[:])
	copy(b[greetingProofAt:], g.proof[:])
	_, err := w.Write(b[:])
	return err
}

func readGreeting(r io.Reader) (g greeting, err error) {
	var b [greetingSize]byte
	if _, err := io.ReadFull(r, b[:]); err != nil {
		return g, err
	}
	if binary.LittleEndian.Uint32(b[:]) != greetingMagic {
		return g, errors.New("the other end is not a gomca transport")
	}
	if v := binary.LittleEndian.Uint16(b[greetingVersionAt:]); v != greetingVersion {
		return g, fmt.Errorf("the other end speaks version %d and we speak %d: build all ranks with one gomca", v, greetingVersion)
	}
	g.verdict = verdict(binary.LittleEndian.Uint16(b[greetingVerdictAt:]))
	copy(g.nonce[:], b[greetingNonceAt:])
	copy(g.proof[:], b[greetingProofAt:])
	return g, nil
}

func proof(secret, addr []byte, role byte, dialer, listener *greeting) (sum [sha256.Size]byte) {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte{role})
	mac.Write(dialer.nonce[:])
	mac.Write(listener.nonce[:])
	mac.Write(addr)
	mac.Sum(sum[:0])
	return sum
}

func proveAsDialer(sock io.ReadWriter, secret, addr []byte) error {
	ours := newGreeting()
	// A listener that refuses at once may close first, so its answer matters
	// more than the fate of this write.
	_ = ours.write(sock)
	theirs, err := readGreeting(sock)
	if err != nil {
		return err
	}
	if theirs.verdict == verdictNoDescriptors {
		return errors.New("the peer is out of file descriptors (raise its RLIMIT_NOFILE, ulimit -n)")
	}
	if want := proof(secret, addr, 'L', &ours, &theirs); !hmac.Equal(want[:], theirs.proof[:]) {
		return errWrongSecret
	}
	answer := proof(secret, addr, 'D', &ours, &theirs)
	_, err = sock.Write(answer[:])
	return err
}

func proveAsListener(sock io.ReadWriter, secret, addr []byte) error {
	theirs, err := readGreeting(sock)
	if err != nil {
		return err
	}
	ours := newGreeting()
	ours.proof = proof(secret, addr, 'L', &theirs, &ours)
	if err := ours.write(sock); err != nil {
		return err
	}
	var answer [sha256.Size]byte
	if _, err := io.ReadFull(sock, answer[:]); err != nil {
		return err
	}
	if want := proof(secret, addr, 'D', &theirs, &ours); !hmac.Equal(want[:], answer[:]) {
		return errWrongSecret
	}
	return nil
}
