// Frames is a camera and its consumers, which share 8 MiB frames with no copy.
// They are independent programs. Start them in any order:
//
//	go run ./docs/examples/frames recorder /tmp/camera.sock &
//	go run ./docs/examples/frames viewer /tmp/camera.sock &
//	go run ./docs/examples/frames -consumers 2 camera /tmp/camera.sock
//
// A recorder gets every frame, and the camera waits for it if it must. A viewer
// gets only the newest, and never holds up the camera. Both print each frame's
// CRC, and end when the camera closes. If it is killed, they wait for the next.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"time"

	"github.com/gomca/gomca/framework/topic"
)

const frameSize = 8 << 20

var (
	frames    = flag.Int("frames", 90, "how many frames the camera takes")
	interval  = flag.Duration("interval", time.Second/30, "the camera's pause after each frame")
	consumers = flag.Int("consumers", 0, "how many consumers the camera waits for before its first frame")
)

func main() {
	flag.Parse()
	if err := run(context.Background(), flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) == 2 {
		switch role, address := args[0], args[1]; role {
		case "camera":
			return film(ctx, address)
		case "recorder":
			return watch(ctx, address)
		case "viewer":
			return watch(ctx, address, topic.WithDepth(1))
		}
	}
	return errors.New("usage: frames [flags] camera|recorder|viewer ADDRESS")
}

func film(ctx context.Context, address string) (err error) {
	camera, err := topic.Listen(address)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, camera.Close()) }()
	for len(camera.Subscribers()) < *consumers {
		time.Sleep(10 * time.Millisecond)
	}
	for n := range *frames {
		loan, err := camera.Loan(ctx, frameSize)
		if err != nil {
			return err
		}
		draw(loan.Bytes(), n) // straight into shared memory
		if err := loan.Publish(frameSize); err != nil {
			return err
		}
		time.Sleep(*interval)
	}
	return nil
}

// draw paints a ramp that moves by one pixel a frame.
func draw(frame []byte, n int) {
	for i := range frame {
		frame[i] = byte(i + n)
	}
}

func watch(ctx context.Context, address string, opts ...topic.Option) error {
	feed, err := topic.Subscribe(ctx, address, opts...) // waits for a publisher
	if err != nil {
		return err
	}
	defer feed.Close()
	for {
		frame, err := feed.Receive(ctx)
		if errors.Is(err, io.EOF) {
			return nil // the publisher has closed
		} else if err != nil {
			return err
		}
		fmt.Printf("crc %08x, after %d lost\n", crc32.ChecksumIEEE(frame.Bytes), frame.Lost)
		frame.Release()
	}
}
