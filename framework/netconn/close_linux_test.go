package netconn_test

import (
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

// The reader is still taking bytes from the socket, one at a time, while later ones wait in the ring.
func TestReadBesideCloseSkipsNothing(t *testing.T) {
	t.Parallel()
	const onSocket, inRing = 8000, 1000
	path := newPath(t)
	l := listen(t, path)
	for range 30 {
		writer, reader := dial(t, path, "later"), accept(t, l)
		require.NoError(t, send(writer, onSocket))
		keepBusy(t, func() { require.NoError(t, errors.Join(send(reader, 10), receive(writer, 10))) }, writer, reader)
		carriedBy(t, "vader", writer, reader)
		_, err := writer.Write(noise[onSocket:][:inRing])
		require.NoError(t, err)

		reading := make(chan struct{})
		done := background(func() error {
			got := make([]byte, 1)
			for at := 0; ; at++ {
				_, err := reader.Read(got)
				if at == 0 {
					close(reading)
				}
				if err != nil {
					return err
				}
				if got[0] != noise[at] {
					return fmt.Errorf("a wrong byte at offset %d", at)
				}
			}
		})
		<-reading
		require.NoError(t, reader.Close())
		require.ErrorIs(t, <-done, net.ErrClosed)
		require.NoError(t, writer.Close())
	}
}
