// Package topic carries messages from one publisher to subscribers that come and go, on one Linux
// host. The publisher writes each message once, into shared memory, and every subscriber reads it in
// place. There is no daemon, and the memory vanishes with the last process that uses it.
//
//	publisher, err := topic.Listen("/run/camera.sock")
//	err = publisher.Send(ctx, frame)
//
//	subscriber, err := topic.Subscribe(ctx, "/run/camera.sock")
//	message, err := subscriber.Receive(ctx)
//	show(message.Bytes)
//	message.Release()
//
// [Publisher.Loan] saves even the copy that Send makes.
//
// By default nothing is lost. A subscriber gets every message that is published after [Subscribe] has
// returned, in order, and a publisher whose memory is full waits for the slowest one. [WithDepth]
// drops old messages instead, and [WithHistory] keeps some for subscribers that come late.
//
// A subscriber outlives its publisher. It receives what was published, and then [io.EOF] if the
// publisher closed. If the publisher died, it waits for the next one at the same address.
//
// Subscribers may be other users, or in other containers: the socket file's permissions decide who
// gets in. They cannot write the messages, and a corrupt peer costs only its own connection.
//
// All calls are safe from any goroutine. One that must wait polls for a moment, and then sleeps.
package topic

// Start with layout.go, which has the shared memory, and reclaim.go, which has the protocol for reusing
// it. The publisher is in publisher.go, loan.go, log.go, arena.go, member.go and supply.go, and the
// subscriber in subscriber.go and connection.go.
