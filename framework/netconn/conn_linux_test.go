package netconn_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func timedOut(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.Implements(t, (*net.Error)(nil), err)
	timeout, _ := errors.AsType[net.Error](err)
	require.True(t, timeout.Timeout())
}

// fill writes until there is no room, and returns how much was taken.
func fill(t *testing.T, c net.Conn) int {
	t.Helper()
	var n int
	done := blocked(t, func() (err error) {
		n, err = c.Write(noise)
		return err
	})
	require.NoError(t, c.SetWriteDeadline(time.Now()))
	timedOut(t, <-done)
	require.NoError(t, c.SetWriteDeadline(time.Time{}))
	require.Positive(t, n)
	return n
}

func TestBytesArriveInOrderWhateverTheSizeOfWrites(t *testing.T) {
	eachCarrier(t, func(t *testing.T, carrier string) {
		a, b := pair(t, carrier)
		write := func(c net.Conn) error {
			sizes := []int{1, 0, 47, 48, 49, 64, 4095, 4096, 4097, 16383, 16384, 16385, 32769, 300_000}
			for i, rest := 0, noise; len(rest) > 0; i++ {
				n, err := c.Write(rest[:min(len(rest), sizes[i%len(sizes)])])
				if err != nil {
					return err
				}
				rest = rest[n:]
			}
			return nil
		}
		for _, done := range []<-chan error{
			background(func() error { return write(a) }), background(func() error { return receive(a, overfull) }),
			background(func() error { return write(b) }), background(func() error { return receive(b, overfull) }),
		} {
			require.NoError(t, <-done)
		}
		n, err := a.Read(nil)
		require.NoError(t, err, "an empty Read does not wait")
		require.Zero(t, n)
	})
}

func TestConcurrentWritesDoNotInterleave(t *testing.T) {
	eachCarrier(t, func(t *testing.T, carrier string) {
		const writers, size = 8, 300_000
		a, b := pair(t, carrier)
		var results []<-chan error
		for i := range byte(writers) {
			results = append(results, background(func() error {
				_, err := a.Write(bytes.Repeat([]byte{i}, size))
				return err
			}))
		}
		seen, buf := map[byte]bool{}, make([]byte, size)
		for range writers {
			_, err := io.ReadFull(b, buf)
			require.NoError(t, err)
			require.Equal(t, size, bytes.Count(buf, buf[:1]))
			seen[buf[0]] = true
		}
		require.Len(t, seen, writers)
		for _, done := range results {
			require.NoError(t, <-done)
		}
	})
}

func TestConcurrentReadsGetEachByteOnce(t *testing.T) {
	eachCarrier(t, func(t *testing.T, carrier string) {
		a, b := pair(t, carrier)
		var parts [4][]byte
		var results []<-chan error
		for i := range parts {
			results = append(results, background(func() (err error) {
				parts[i], err = io.ReadAll(b)
				return err
			}))
		}
		require.NoError(t, errors.Join(send(a, 500_000), a.Close()))
		for _, done := range results {
			require.NoError(t, <-done)
		}
		count := func(data []byte) (counts [256]int) {
			for _, value := range data {
				counts[value]++
			}
			return counts
		}
		require.Equal(t, count(noise[:500_000]), count(slices.Concat(parts[:]...)))
	})
}

func TestDeadlines(t *testing.T) {
	eachCarrier(t, func(t *testing.T, carrier string) {
		a, b := pair(t, carrier)

		// One that has passed stops calls that need not wait, and loses nothing.
		require.NoError(t, errors.Join(send(b, 10), a.SetDeadline(time.Unix(1, 0))))
		timedOut(t, readByte(a))
		timedOut(t, send(a, 1))
		require.NoError(t, a.SetDeadline(time.Time{}))
		require.NoError(t, receive(a, 10))

		// One ahead fires no sooner than it says, and only in its own direction.
		deadline := time.Now().Add(10 * time.Millisecond)
		require.NoError(t, a.SetReadDeadline(deadline))
		timedOut(t, readByte(a))
		require.False(t, time.Now().Before(deadline))
		require.NoError(t, errors.Join(send(a, 10), receive(b, 10)))

		// A blocked call follows changes, to the far future too.
		require.NoError(t, a.SetReadDeadline(time.Now().Add(time.Hour)))
		done := blocked(t, func() error { return readByte(a) })
		require.NoError(t, a.SetReadDeadline(time.Now().Add(time.Millisecond)))
		timedOut(t, <-done)
		require.NoError(t, a.SetReadDeadline(time.Now().AddDate(1000, 0, 0)))
		done = blocked(t, func() error { return readByte(a) })
		require.NoError(t, errors.Join(send(b, 1), <-done))

		// A Write that is cut short has sent just what it counts.
		require.NoError(t, receive(b, fill(t, a)))
		converse(t, a, b)
	})
}

func TestCloseWriteEndsOneDirection(t *testing.T) {
	eachCarrier(t, func(t *testing.T, carrier string) {
		a, b := pair(t, carrier)
		require.NoError(t, errors.Join(send(a, 1000), a.CloseWrite(), a.CloseWrite()))
		require.ErrorIs(t, send(a, 1), syscall.EPIPE)
		require.NoError(t, receive(b, 1000))
		atEOF(t, b)

		require.NoError(t, errors.Join(send(b, 1000), receive(a, 1000)))
		done := blocked(t, func() error { return readByte(a) })
		require.NoError(t, b.CloseWrite())
		require.Same(t, io.EOF, <-done)
	})
}

func TestCloseWriteWithAFullRing(t *testing.T) {
	eachCarrier(t, func(t *testing.T, carrier string) {
		for _, thenClose := range []bool{false, true} {
			a, b := pair(t, carrier)
			// Single bytes leave no room even for the mark of the end.
			n := 0
			done := blocked(t, func() error {
				for ; ; n++ {
					if _, err := a.Write(noise[n : n+1]); err != nil {
						return err
					}
				}
			})
			require.NoError(t, a.CloseWrite())
			require.NoError(t, a.SetWriteDeadline(time.Time{})) // which must not put the writer back to sleep
			require.ErrorIs(t, <-done, syscall.EPIPE)
			require.ErrorIs(t, send(a, 1), syscall.EPIPE)
			if thenClose {
				require.NoError(t, a.Close())
			}
			require.NoError(t, receive(b, n))
			atEOF(t, b)
		}
	})
}

func TestCloseEndsBlockedAndLaterCalls(t *testing.T) {
	eachCarrier(t, func(t *testing.T, carrier string) {
		a, b := pair(t, carrier)
		var n int
		read := blocked(t, func() error { return readByte(a) })
		write := blocked(t, func() (err error) {
			n, err = a.Write(noise)
			return err
		})
		require.NoError(t, a.Close())
		for i, err := range []error{
			<-read, <-write, readByte(a), send(a, 1), a.CloseWrite(), a.Close(),
			a.SetDeadline(time.Now()), a.SetReadDeadline(time.Now()), a.SetWriteDeadline(time.Now()),
		} {
			require.ErrorIs(t, err, net.ErrClosed, "call %d", i)
			require.ErrorAs(t, err, new(*net.OpError), "call %d", i)
		}
		require.NoError(t, receive(b, n))
		atEOF(t, b)
	})
}

func TestCloseDuringCopies(t *testing.T) {
	eachCarrier(t, func(t *testing.T, carrier string) {
		for round := range 10 {
			a, b := pair(t, carrier)
			write := background(func() error {
				for {
					if err := send(a, overfull); err != nil {
						return err
					}
				}
			})
			require.NoError(t, receive(b, 1+round*30_000))
			read := background(func() error {
				_, err := io.Copy(io.Discard, b)
				return err
			})
			if round%2 == 0 {
				require.NoError(t, a.Close())
				require.ErrorIs(t, <-write, net.ErrClosed)
				require.NoError(t, <-read)
			} else {
				require.NoError(t, b.Close())
				require.ErrorIs(t, <-read, net.ErrClosed)
				require.ErrorAs(t, <-write, new(syscall.Errno))
			}
		}
	})
}

func TestBytesOutliveTheirWriter(t *testing.T) {
	eachCarrier(t, func(t *testing.T, carrier string) {
		for _, end := range []func(*child){(*child).Exit, (*child).Kill} {
			path := newPath(t)
			l, writer := listen(t, path), startChild(t)
			writer.Do(order{Verb: "dial", Path: path, Transports: carrier})
			writer.Do(order{Verb: "send", N: 30_000})
			end(writer)
			c := accept(t, l)
			carriedBy(t, carrier, c)
			require.NoError(t, receive(c, 30_000))
			atEOF(t, c)
		}
	})
}

func TestDeathOfThePeerEndsBlockedCalls(t *testing.T) {
	eachCarrier(t, func(t *testing.T, carrier string) {
		path, server := newPath(t), startChild(t)
		server.Do(order{Verb: "listen", Path: path})
		reader, writer := dial(t, path, carrier), dial(t, path, carrier)
		server.Do(order{Verb: "accept", N: 2})
		read := blocked(t, func() error { return readByte(reader) })
		write := blocked(t, func() error { return send(writer, overfull) })
		server.Kill()
		require.Same(t, io.EOF, <-read)
		if err := <-write; !errors.Is(err, syscall.ECONNRESET) {
			require.ErrorIs(t, err, syscall.EPIPE)
		}
		require.NoError(t, errors.Join(reader.Close(), writer.Close()))
	})
}
