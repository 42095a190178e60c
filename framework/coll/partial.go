package coll

// A partial is the payload of a reduction: the result over the ranks that this one has
// heard from so far. Its buffers lie in the workspace, or are the caller's and only read.
type partial struct {
	*Driver
	total []byte

	// A scan also keeps the result over the lower corners, and its extra rank's operands.
	// Each is empty if there are none.
	scans        bool
	lower, extra []byte
}

func (p *partial) pack(message []byte, s step) []byte {
	if s.bit == 0 && p.cube.HasExtra && p.scans {
		return append(message, p.lower...)
	}
	message = append(message, p.total...)
	p.total = message[signatureSize:] // we may write to this copy once it has gone
	return message
}

func (p *partial) unpack(data []byte, s step) error {
	switch {
	case p.cube.Extra && p.scans && (len(data) == 0 || len(data) == len(p.total)):
		p.lower = data
	case len(data) != len(p.total):
		if p.args.Send.offsets == nil { // otherwise the counts differ, as the balance will show
			return malformed(s.peer)
		}
	case p.cube.Extra:
		p.total = data
	case s.peer > p.rank:
		p.args.Combine(p.total, data)
	default:
		if p.scans && s.bit == 0 {
			p.extra = p.space.clone(data)
		} else if p.scans {
			p.lower = join(&p.args, p.space.clone(data), p.lower)
		}
		p.total = join(&p.args, data, p.total)
	}
	return nil
}

func (p *partial) deliver(kind Kind) {
	a, result := &p.args, p.total
	switch kind {
	case ReduceScatter:
		result = result[a.Send.Offset(p.rank):]
	case Exscan:
		result = join(a, p.lower, p.extra)
	case Scan:
		result = join(a, join(a, p.lower, p.extra), a.Send.Bytes)
	}
	Copy(a.Recv.Bytes, result)
}
