// Frames is two services that pass 8 MiB frames with no copy. Rank 0 is a
// camera, and rank 1 is a viewer that prints each frame's CRC. Start them
// separately, in either order:
//
//	export GOMCA_SIZE=2 GOMCA_RENDEZVOUS=$(mktemp -d)/frames
//	GOMCA_RANK=1 go run ./docs/examples/frames &
//	GOMCA_RANK=0 go run ./docs/examples/frames
//
// The camera exposes a ring of frames, and the viewer attaches it once. After
// that only empty messages travel: "the next frame is drawn" one way, and "the
// oldest is free again" the other.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"log"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
)

const (
	camera, viewer = 0, 1 // ranks

	frameSize = 8 << 20
	slots     = 3 // how far the camera may run ahead
)

const (
	keyTag = iota
	drawnTag
	freeTag
	endTag
)

func main() {
	count := flag.Int("frames", 30, "how many frames the camera sends")
	flag.Parse()
	if *count < 1 {
		log.Fatal("-frames must be positive")
	}
	rank := func(ctx context.Context, c *comm.Comm) error { return run(ctx, c, *count) }
	if err := comm.Run(context.Background(), rank); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, c *comm.Comm, count int) error {
	switch {
	case c.Size() != 2:
		return fmt.Errorf("frames needs 2 ranks, not %d: set GOMCA_RANK, GOMCA_SIZE and GOMCA_RENDEZVOUS", c.Size())
	case c.Rank() == camera:
		return film(ctx, c, count)
	default:
		return watch(ctx, c)
	}
}

// slot returns the part of the ring that holds frame n.
func slot(ring []byte, n int) []byte { return ring[n%slots*frameSize:][:frameSize] }

func film(ctx context.Context, c *comm.Comm, count int) (err error) {
	ring, err := c.Alloc(slots * frameSize) // only Alloc memory can be attached
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Free(ring)) }()
	window, err := c.Expose(ring, pool.Read)
	if err != nil {
		return err
	}
	defer window.Close()
	if err := c.Send(ctx, viewer, keyTag, window.Key()); err != nil {
		return err
	}

	// Frame n waits until frame n-slots is free. The last turns only wait.
	for n := range count + slots {
		if n >= slots {
			if _, err := c.Recv(ctx, viewer, freeTag, nil); err != nil {
				return err
			}
		}
		if n < count {
			draw(slot(ring, n), n)
			if err := c.Send(ctx, viewer, drawnTag, nil); err != nil {
				return err
			}
		}
	}
	return c.Send(ctx, viewer, endTag, nil)
}

// draw paints a ramp that moves by one pixel a frame.
func draw(frame []byte, n int) {
	for i := range frame {
		frame[i] = byte(i + n)
	}
}

func watch(ctx context.Context, c *comm.Comm) error {
	key, _, err := c.RecvBytes(ctx, camera, keyTag)
	if err != nil {
		return err
	}
	view, err := c.Attach(ctx, key) // the camera's own pages, read-only
	if err != nil {
		return err
	}
	defer view.Close()

	for n := 0; ; n++ {
		status, err := c.Recv(ctx, camera, comm.AnyTag, nil)
		if err != nil {
			return err
		}
		if status.Tag == endTag {
			fmt.Printf("%d frames, %d bytes in messages\n", n, c.Stats().Peers[camera].BytesReceived)
			return nil
		}
		fmt.Printf("frame %d: crc %08x\n", n, crc32.ChecksumIEEE(slot(view.Bytes(), n)))
		if err := c.Send(ctx, camera, freeTag, nil); err != nil {
			return err
		}
	}
}
