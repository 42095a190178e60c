package interop

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"math/big"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const serverName = "localhost"

// tlsConfig serves either end. Every process derives the same key, and so
// trusts the others' certificates.
func tlsConfig() (*tls.Config, error) {
	key := ed25519.NewKeyFromSeed(noise(ed25519.SeedSize))
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		DNSNames:     []string{serverName},
		NotBefore:    time.Unix(0, 0),
		NotAfter:     time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(certificate)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		ServerName:   serverName,
		RootCAs:      trusted,
		ClientCAs:    trusted,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}, nil
}

// serveTLS echoes each connection until the client has finished writing.
func serveTLS(listener net.Listener) error {
	config, err := tlsConfig()
	if err != nil {
		return err
	}
	for {
		raw, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			conn := tls.Server(raw, config)
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}()
	}
}

func (l *link) dialTLS(version uint16) *tls.Conn {
	l.t.Helper()
	config, err := tlsConfig()
	require.NoError(l.t, err)
	config.MinVersion, config.MaxVersion = version, version
	raw, err := l.dial(l.ctx, l.socket)
	require.NoError(l.t, err)
	conn := tls.Client(raw, config)
	l.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(l.t, conn.HandshakeContext(l.ctx))
	return conn
}

func ping(t *testing.T, conn net.Conn) {
	t.Helper()
	require.NoError(t, conn.SetDeadline(time.Now().Add(timeout)))
	data, got := noise(64), make([]byte, 64)
	_, err := conn.Write(data)
	require.NoError(t, err)
	_, err = io.ReadFull(conn, got)
	require.NoError(t, err)
	same(t, data, got)
}

func TestTLS(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *link) {
		l.start("tls")
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			conn := l.dialTLS(version)

			// crypto/tls survives only those errors that say they are temporary.
			require.NoError(t, conn.SetReadDeadline(time.Now().Add(time.Millisecond)))
			_, err := conn.Read(make([]byte, 1))
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			ping(t, conn)

			data, sent := noise(4<<20+1), make(chan error, 1)
			go func() {
				_, err := conn.Write(data)
				sent <- errors.Join(err, conn.CloseWrite())
			}()
			got, err := io.ReadAll(conn)
			require.NoError(t, err)
			require.NoError(t, <-sent)
			same(t, data, got)
		}
	})
}

func TestTLSRecoversFromAKilledServer(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *link) {
		for range 2 {
			kill := l.start("tls")
			conn := l.dialTLS(tls.VersionTLS13)
			ping(t, conn)
			kill()
			_, err := conn.Read(make([]byte, 1))
			require.ErrorIs(t, err, io.EOF)
			_, err = conn.Write(noise(4 << 20))
			require.Error(t, err)
			require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
		}
	})
}
