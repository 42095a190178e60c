// Package secret lets the two ends of a socket prove to each other that they hold the
// same secret, without sending it:
//
//	listener                             dialer
//	challenge: nonce, note          ->
//	                                <-   response: proof, nonce, claim
//	welcome: proof; or refusal      ->
//
// A proof is HMAC-SHA256 over the prover's role, the challenge, the dialer's nonce and
// claim, and the listener's name. So it is of no use on any other connection, and the
// listener shows none to a stranger. A refusal may also come in place of the challenge.
package secret

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/gomca/gomca/framework/handshake"
)

const (
	kindChallenge handshake.Kind = iota + 1
	kindResponse
	kindWelcome
	kindRefusal
	// FirstKind is the lowest kind of message that the protocol may use for its own.
	FirstKind

	nonceSize = 32
	maxBody   = 256
)

// ErrWrong means that the other end holds another secret.
var ErrWrong = errors.New("the other end does not hold this job's secret")

// Sign returns the HMAC of some parts. A signature for one purpose is useless for another.
func Sign(secret []byte, purpose string, parts ...[]byte) []byte {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(purpose))
	for _, part := range parts {
		fmt.Fprintf(mac, "\x00%d\x00%s", len(part), part)
	}
	return mac.Sum(nil)
}

// Nonce returns random bytes.
func Nonce() []byte {
	nonce := make([]byte, nonceSize)
	_, _ = rand.Read(nonce) // never fails
	return nonce
}

// Refusal returns the message that tells a dialer why it is not even challenged.
func Refusal(p handshake.Protocol, why string) []byte { return p.Encode(kindRefusal, []byte(why)) }

// Challenge is the listener's side. The note goes to anyone who connects. It returns the
// claim of a dialer that holds the secret, and calls proven before it welcomes that one.
func Challenge(sock io.ReadWriter, p handshake.Protocol, secret, name, note []byte, proven func()) (claim []byte, err error) {
	challenge := append(Nonce(), note...)
	if err := p.Write(sock, kindChallenge, challenge); err != nil {
		return nil, err
	}
	response, err := read(sock, p, kindResponse, sha256.Size+nonceSize)
	if err != nil {
		return nil, err
	}
	proof, signed := response[:sha256.Size], response[sha256.Size:]
	if !hmac.Equal(proof, Sign(secret, "dialer", challenge, signed, name)) {
		_ = p.Write(sock, kindRefusal, nil)
		return nil, ErrWrong
	}
	proven()
	// If the dialer has just died, whoever uses the socket finds that out.
	_ = p.Write(sock, kindWelcome, Sign(secret, "listener", challenge, signed, name))
	return signed[nonceSize:], nil
}

// Respond is the dialer's side. It gets the secret from a function of the listener's note.
func Respond(sock io.ReadWriter, p handshake.Protocol, secretFor func(note []byte) ([]byte, error), name, claim []byte) error {
	challenge, err := read(sock, p, kindChallenge, nonceSize)
	if err != nil {
		return err
	}
	secret, err := secretFor(challenge[nonceSize:])
	if err != nil {
		return err
	}
	signed := append(Nonce(), claim...)
	if err := p.Write(sock, kindResponse, slices.Concat(Sign(secret, "dialer", challenge, signed, name), signed)); err != nil {
		return err
	}
	proof, err := read(sock, p, kindWelcome, sha256.Size)
	if err == nil && !hmac.Equal(proof, Sign(secret, "listener", challenge, signed, name)) {
		return ErrWrong
	}
	return err
}

func read(r io.Reader, p handshake.Protocol, want handshake.Kind, minSize int) ([]byte, error) {
	switch kind, body, err := p.Read(r, maxBody); {
	case err != nil:
		return nil, err
	case kind == kindRefusal && len(body) == 0:
		return nil, ErrWrong
	case kind == kindRefusal:
		return nil, fmt.Errorf("the other end refuses: %q", body)
	case kind != want || len(body) < minSize:
		return nil, fmt.Errorf("%w %s: it sent message %d out of turn", handshake.ErrForeign, p.Name, kind)
	default:
		return body, nil
	}
}
