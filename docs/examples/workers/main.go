// Workers prints the SHA-256 of each file, as sha256sum does, and loses none
// when workers are killed:
//
//	go build ./docs/examples/workers
//	gomca run -n 4 --keep-going ./workers /usr/bin/*
//
// Rank 0 is the manager. Each worker logs its pid as it takes a file: kill it,
// and the file goes to another. The launcher's exit status still reports the kill.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"sync/atomic"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/comm"
)

const manager = 0 // a rank

const (
	taskTag = iota
	stopTag
	doneTag
	failedTag
)

func main() {
	log.SetFlags(0)
	rank := func(ctx context.Context, c *comm.Comm) error { return run(ctx, c, os.Args[1:]) }
	if err := comm.Run(context.Background(), rank); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, c *comm.Comm, files []string) error {
	switch {
	case c.Size() < 2 || len(files) == 0:
		return errors.New("usage: gomca run -n 4 --keep-going workers FILE [FILE ...]")
	case c.Rank() == manager:
		return manage(ctx, c, files)
	default:
		return work(ctx, c)
	}
}

// manage feeds each worker from a goroutine of its own. The queue stays open
// until every file is answered, since a death may yet put one back.
func manage(ctx context.Context, c *comm.Comm, files []string) error {
	queue := make(chan string, len(files))
	for _, file := range files {
		queue <- file
	}
	var answered, failed atomic.Int64
	var feeders sync.WaitGroup
	for worker := 1; worker < c.Size(); worker++ {
		feeders.Go(func() {
			for file := range queue {
				answer, status, err := ask(ctx, c, worker, file)
				switch {
				case err != nil: // a death matches comm.ErrPeerGone
					log.Printf("requeued %s: %v", file, err)
					queue <- file
					return
				case status.Tag == failedTag:
					log.Printf("%s", answer)
					failed.Add(1)
				default:
					fmt.Printf("%x  %s\n", answer, file)
				}
				if answered.Add(1) == int64(len(files)) {
					close(queue)
				}
			}
			_ = c.Send(ctx, worker, stopTag, nil) // a death now loses nothing
		})
	}
	feeders.Wait()

	if len(queue) > 0 {
		return fmt.Errorf("every worker is gone, with %d of %d files left", len(queue), len(files))
	}
	if failed.Load() > 0 {
		return fmt.Errorf("%d of %d files could not be read", failed.Load(), len(files))
	}
	return nil
}

// ask gets a whole answer or an error, whenever the worker dies.
func ask(ctx context.Context, c *comm.Comm, worker int, file string) ([]byte, comm.Status, error) {
	if err := c.Send(ctx, worker, taskTag, []byte(file)); err != nil {
		return nil, comm.Status{}, err
	}
	return c.RecvBytes(ctx, worker, comm.AnyTag)
}

func work(ctx context.Context, c *comm.Comm) error {
	for {
		file, status, err := c.RecvBytes(ctx, manager, comm.AnyTag)
		if err != nil || status.Tag == stopTag {
			return err
		}
		log.Printf("pid %d takes %s", os.Getpid(), file)
		tag := doneTag
		answer, err := hash(string(file))
		if err != nil {
			tag, answer = failedTag, []byte(err.Error())
		}
		if err := c.Send(ctx, manager, tag, answer); err != nil {
			return err
		}
	}
}

func hash(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	h := sha256.New()
	if _, err := io.Copy(h, file); err != nil {
		return nil, err
	}
	return h.Sum(nil), nil
}
