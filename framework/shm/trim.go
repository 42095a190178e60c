package shm

// Trim returns the ring's free pages to the system. It is for a ring that has
// fallen idle: the next frames will have to fault them in again.
func (p *Producer) Trim() {
	p.findRoom()
	punchAround(p.records, p.offset, p.room)
}

// Trim is the consumer's part of [Producer.Trim]: it gives back what it has read
// since it last told the producer, which may then need waking.
func (c *Consumer) Trim() {
	c.scrub(c.position)
	read := int(c.position - c.published)
	punchAround(c.records, (c.offset-read+len(c.records))%len(c.records), read)
	c.publish()
}

// punchAround punches length bytes from an offset, going on at the start of the
// ring. Zeros suit any free line, and so does what it holds now: a failure or a
// part of a page left over changes nothing.
func punchAround(records []byte, offset, length int) {
	first := min(length, len(records)-offset)
	_ = Punch(records[offset : offset+first])
	_ = Punch(records[:length-first])
}
