package engine

// A message has arrived, or begun to, before its receive.
type message struct {
	peer  *peer
	tag   int
	size  int
	cost  int
	order uint64
	data  []byte // what has come of it
	offer offer  // if its id is not 0, the bytes are still at the sender

	queue          *queue
	link, peerLink link[message]
}

// A queue holds the receives posted for one source and tag, either of which may
// be Any, and the messages that came from that source with that tag.
type queue struct {
	source, tag int
	posted      list[request]
	unexpected  list[message]
	next        *queue // in its bucket, or among the spare ones
}

// A matcher pairs messages with receives in constant time, however many wait
// for other sources and tags. It is a hash table of queues.
type matcher struct {
	buckets []*queue
	queues  int
	// idle is the queue that emptied last. It stays in the table, since the next
	// receive is likely to want it again.
	idle   *queue
	recent *queue // the one last added to
	spare  *queue

	clock                 uint64
	anySource, anyTag     int // posted receives with that wildcard
	receives, unexpecteds int
}

// noTag marks a queue that is not in the table.
const noTag = Any - 1

func (m *matcher) init() { m.buckets, m.recent = make([]*queue, 64), &queue{tag: noTag} }

func (m *matcher) bucket(source, tag int) **queue {
	hash := (uint64(tag)<<13 + uint64(source)) * 0x9e3779b97f4a7c15 >> 32
	return &m.buckets[hash&uint64(len(m.buckets)-1)]
}

func (m *matcher) find(source, tag int) *queue {
	q := *m.bucket(source, tag)
	for q != nil && (q.tag != tag || q.source != source) {
		q = q.next
	}
	return q
}

// ensure returns the queue, for a caller that is about to add to it.
func (m *matcher) ensure(source, tag int) *queue {
	q := m.recent
	if q.tag != tag || q.source != source {
		if q = m.find(source, tag); q == nil {
			q = m.add(source, tag)
		}
		m.recent = q
	}
	if q == m.idle {
		m.idle = nil
	}
	return q
}

func (m *matcher) add(source, tag int) *queue {
	if m.queues++; m.queues > len(m.buckets) {
		m.grow()
	}
	q := m.spare
	if q == nil {
		q = &queue{}
	} else {
		m.spare = q.next
	}
	bucket := m.bucket(source, tag)
	q.source, q.tag, q.next = source, tag, *bucket
	*bucket = q
	return q
}

func (m *matcher) grow() {
	old := m.buckets
	m.buckets = make([]*queue, 4*len(old))
	for _, q := range old {
		for q != nil {
			bucket, next := m.bucket(q.source, q.tag), q.next
			q.next, *bucket = *bucket, q
			q = next
		}
	}
}

// tidy is called after something has left a queue.
func (m *matcher) tidy(q *queue) {
	if q.posted.empty() && q.unexpected.empty() {
		m.retire(q)
	}
}

func (m *matcher) retire(q *queue) {
	if q, m.idle = m.idle, q; q == nil {
		return
	}
	at := m.bucket(q.source, q.tag)
	for *at != q {
		at = &(*at).next
	}
	*at, q.next, m.spare = q.next, m.spare, q
	q.tag = noTag
	m.queues--
}

func (m *matcher) count(q *queue, n int) {
	m.receives += n
	if q.source == Any {
		m.anySource += n
	}
	if q.tag == Any {
		m.anyTag += n
	}
}

func (m *matcher) post(r *request, source int) {
	q := m.ensure(source, r.tag)
	m.clock++
	r.stage, r.queue, r.order = posted, q, m.clock
	q.posted.push(&r.link)
	m.count(q, 1)
}

func (m *matcher) unpost(r *request) {
	q := r.queue
	r.queue = nil
	r.link.unlink()
	m.count(q, -1)
	m.tidy(q)
}

// firstPosted returns the oldest receive that a message would match, or nil.
func (m *matcher) firstPosted(source, tag int) *request {
	if m.receives == 0 {
		return nil
	}
	r := m.older(nil, source, tag)
	if m.anySource|m.anyTag == 0 || tag >= internalTag {
		return r
	}
	return m.older(m.older(m.older(r, Any, tag), source, Any), Any, Any)
}

// older returns r or the first receive of a queue, whichever was posted first.
func (m *matcher) older(r *request, source, tag int) *request {
	if q := m.find(source, tag); q != nil {
		if first := q.posted.first(); first != nil && (r == nil || first.order < r.order) {
			return first
		}
	}
	return r
}

func (m *matcher) appendPosted(all []*request) []*request {
	if m.receives == 0 {
		return all
	}
	for _, q := range m.buckets {
		for ; q != nil; q = q.next {
			all = q.posted.appendTo(all)
		}
	}
	return all
}

func (m *matcher) keep(msg *message) {
	p := msg.peer
	m.clock++
	m.unexpecteds++
	msg.queue, msg.order = m.ensure(p.rank, msg.tag), m.clock
	msg.queue.unexpected.push(&msg.link)
	if msg.tag >= internalTag {
		p.internal.push(&msg.peerLink)
		p.ahead++
	} else {
		p.unexpected.push(&msg.peerLink)
	}
}

func (m *matcher) remove(msg *message) {
	m.unexpecteds--
	if msg.tag >= internalTag {
		msg.peer.ahead--
	}
	msg.link.unlink()
	msg.peerLink.unlink()
	m.tidy(msg.queue)
}

// firstFrom returns a peer's oldest message that a tag matches, or nil.
func (m *matcher) firstFrom(p *peer, tag int) *message {
	if m.unexpecteds == 0 {
		return nil
	}
	if tag == Any {
		return p.unexpected.first()
	}
	if q := m.find(p.rank, tag); q != nil {
		return q.unexpected.first()
	}
	return nil
}

// firstUnexpected returns the oldest message that a receive matches, or nil.
func (e *Engine) firstUnexpected(r *request) *message {
	if r.peer != nil {
		return e.matches.firstFrom(r.peer, r.tag)
	}
	var oldest *message
	if e.matches.unexpecteds > 0 {
		for _, p := range e.poller.known {
			if p.unexpected.empty() {
				continue
			}
			if msg := e.matches.firstFrom(p, r.tag); msg != nil && (oldest == nil || msg.order < oldest.order) {
				oldest = msg
			}
		}
	}
	return oldest
}
