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
	"github.com/gomca/gomca/framework/value"
)

const manager = 0 // a rank

const tag = 0

// A task is a file to hash. A nil *task tells a worker to stop.
type task struct{ File string }

// A result has the file's hash, or the reason why there is none.
type result struct {
	Sum     []byte
	Failure string
}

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
				answer, err := ask(ctx, c, worker, file)
				switch {
				case err != nil: // a death matches comm.ErrPeerGone
					log.Printf("requeued %s: %v", file, err)
					queue <- file
					return
				case answer.Failure != "":
					log.Print(answer.Failure)
					failed.Add(1)
				default:
					fmt.Printf("%x  %s\n", answer.Sum, file)
				}
				if count := answered.Add(1); count == int64(len(files)) {
					close(queue)
				}
			}
			_ = value.Send[*task](ctx, c, worker, tag, nil) // a death now loses nothing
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
func ask(ctx context.Context, c *comm.Comm, worker int, file string) (result, error) {
	if err := value.Send(ctx, c, worker, tag, &task{file}); err != nil {
		return result{}, err
	}
	answer, _, err := value.Recv[result](ctx, c, worker, tag)
	return answer, err
}

func work(ctx context.Context, c *comm.Comm) error {
	for {
		next, _, err := value.Recv[*task](ctx, c, manager, tag)
		if err != nil || next == nil {
			return err
		}
		log.Printf("pid %d takes %s", os.Getpid(), next.File)
		var answer result
		if answer.Sum, err = hash(next.File); err != nil {
			answer.Failure = err.Error()
		}
		if err := value.Send(ctx, c, manager, tag, answer); err != nil {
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
