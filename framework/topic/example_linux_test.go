package topic_test

import (
	"context"
	"fmt"
	"os"

	"github.com/gomca/gomca/framework/topic"
)

// The two ends are usually in different programs, and the address is usually a path.
func Example() {
	ctx, address := context.Background(), fmt.Sprint("@example-news-", os.Getpid())
	publisher, err := topic.Listen(address)
	check(err)
	subscriber, err := topic.Subscribe(ctx, address)
	check(err)
	defer subscriber.Close()

	for _, text := range []string{"one", "two"} {
		check(publisher.Send(ctx, []byte(text)))
	}
	check(publisher.Close())

	for {
		message, err := subscriber.Receive(ctx)
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Println(message.Seq, string(message.Bytes))
		message.Release()
	}
	// Output:
	// 1 one
	// 2 two
	// EOF
}

// A message is built where the subscribers will read it, and history brings it to one that comes later.
func ExamplePublisher_Loan() {
	ctx, address := context.Background(), fmt.Sprint("@example-camera-", os.Getpid())
	publisher, err := topic.Listen(address, topic.WithHistory(1))
	check(err)
	defer publisher.Close()

	loan, err := publisher.Loan(ctx, 4<<20)
	check(err)
	defer loan.Discard()
	n := copy(loan.Bytes(), "a frame")
	check(loan.Publish(n))

	subscriber, err := topic.Subscribe(ctx, address, topic.WithHistory(1))
	check(err)
	defer subscriber.Close()
	message, err := subscriber.Receive(ctx)
	check(err)
	defer message.Release()
	fmt.Println(string(message.Bytes))
	// Output: a frame
}

// A display wants only the newest price, and must never hold the feed up.
func ExampleWithDepth() {
	ctx, address := context.Background(), fmt.Sprint("@example-prices-", os.Getpid())
	publisher, err := topic.Listen(address)
	check(err)
	defer publisher.Close()
	subscriber, err := topic.Subscribe(ctx, address, topic.WithDepth(1))
	check(err)
	defer subscriber.Close()

	for _, price := range []string{"101", "102", "99"} {
		check(publisher.Send(ctx, []byte(price)))
	}
	message, err := subscriber.Receive(ctx)
	check(err)
	defer message.Release()
	fmt.Println(string(message.Bytes), "after", message.Lost, "lost")
	// Output: 99 after 2 lost
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
