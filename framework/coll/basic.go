package coll

// This file and basic_scan.go use only what any component can, so that they can be copied.

// Basic returns a simple algorithm for every call. They are used for whatever
// no selected component supplies.
func Basic() Algorithms {
	block := func(g *Group) int { return 16 << 10 / g.Size() }
	whole := func(*Group) int { return 8 << 10 }
	return Algorithms{
		Bcast:         {Run: bcast, Inline: whole},
		Gather:        {Run: gather, Inline: block},
		Gatherv:       {Run: gather, Inline: block},
		Scatter:       {Run: scatter, Inline: block},
		Scatterv:      {Run: scatter, Inline: block},
		Allgather:     {Run: allgather, Inline: block},
		Allgatherv:    {Run: allgather, Inline: block},
		Alltoall:      {Run: alltoall, Inline: block},
		Alltoallv:     {Run: alltoall, Inline: block},
		Reduce:        {Run: reduce, Inline: whole},
		Allreduce:     {Run: allreduce, Inline: whole},
		ReduceScatter: {Run: reduceScatter, Inline: whole},
		Scan:          {Run: scan, Inline: whole},
		Exscan:        {Run: exscan, Inline: whole},
	}
}

// pieceSize bounds the scratch memory. What needs any goes one piece at a time.
const pieceSize = 256 << 10

func bcast(g *Group, a *Args) error { return bcastFrom(g, a.Root, a.Recv.Bytes) }

// bcastFrom doubles, in each round, the number of ranks that have the data.
func bcastFrom(g *Group, root int, buf []byte) (err error) {
	place := g.Wrap(g.Rank() - root)
	for have := 1; have < g.Size() && err == nil; have *= 2 {
		switch {
		case place < have && place+have < g.Size():
			err = g.Send(g.Wrap(g.Rank()+have), buf)
		case place >= have && place < 2*have:
			err = g.Recv(g.Wrap(g.Rank()-have), buf)
		}
	}
	return err
}

func gather(g *Group, a *Args) error {
	if g.Rank() != a.Root {
		return g.Send(a.Root, a.Send.Bytes)
	}
	for from := range g.Size() {
		if from != a.Root {
			g.StartRecv(from, a.Recv.Block(from))
		}
	}
	return g.Wait()
}

func scatter(g *Group, a *Args) error {
	if g.Rank() != a.Root {
		return g.Recv(a.Root, a.Recv.Bytes)
	}
	for to := range g.Size() {
		if to != a.Root {
			g.StartSend(to, a.Send.Block(to))
		}
	}
	return g.Wait()
}

// allgather passes round a ring, in each step, the block that came in the step before.
func allgather(g *Group, a *Args) error {
	next, previous := g.Wrap(g.Rank()+1), g.Wrap(g.Rank()-1)
	for step := range g.Size() - 1 {
		out, in := a.Recv.Block(g.Wrap(g.Rank()-step)), a.Recv.Block(g.Wrap(previous-step))
		if err := g.Exchange(next, out, previous, in); err != nil {
			return err
		}
	}
	return nil
}

// alltoall pairs off, in each step, the ranks whose sum is the step's number.
func alltoall(g *Group, a *Args) error {
	for step := range g.Size() {
		peer := g.Wrap(step - g.Rank())
		send, recv := a.Send.Block(peer), a.Recv.Block(peer)
		if peer == g.Rank() {
			Copy(recv, send)
			continue
		}
		for at := 0; at < max(len(send), len(recv)); at += pieceSize {
			out, in := Piece(send, at, pieceSize), Piece(recv, at, pieceSize)
			if len(out) > 0 && len(in) > 0 && &out[0] == &in[0] {
				out = append(g.Scratch(len(out))[:0], out...)
			}
			if err := g.Exchange(peer, out, peer, in); err != nil {
				return err
			}
		}
	}
	return nil
}

func reduce(g *Group, a *Args) error { return reduceTo(g, a, a.Root, a.Send.Bytes, a.Recv.Bytes) }

func allreduce(g *Group, a *Args) error {
	if err := reduceTo(g, a, 0, a.Send.Bytes, a.Recv.Bytes); err != nil {
		return err
	}
	return bcastFrom(g, 0, a.Recv.Bytes)
}

func reduceScatter(g *Group, a *Args) error {
	for root := range g.Size() {
		if err := reduceTo(g, a, root, a.Send.Block(root), a.Recv.Bytes); err != nil {
			return err
		}
	}
	return nil
}

// reduceTo combines each piece on rank 0, which passes it to the root.
func reduceTo(g *Group, a *Args, root int, send, recv []byte) error {
	step := a.Whole(pieceSize)
	for at := 0; at < len(send); at += step {
		mine := Piece(send, at, step)
		scratch := g.Scratch(2 * len(mine))
		acc, in := scratch[:len(mine)], scratch[len(mine):]
		copy(acc, mine)
		err := combineUpwards(g, a, acc, in)
		switch {
		case err != nil:
		case g.Rank() == 0 && root == 0:
			copy(recv[at:], acc)
		case g.Rank() == 0:
			err = g.Send(root, acc)
		case g.Rank() == root:
			err = g.Recv(0, Piece(recv, at, step))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// combineUpwards leaves the combination of every rank's acc in rank 0's. It goes up a
// binomial tree of the cube's corners, for each of which the first rank acts.
func combineUpwards(g *Group, a *Args, acc, in []byte) error {
	cube := g.Cube()
	absorb := func(from int) error {
		err := g.Recv(from, in)
		if err == nil {
			a.Combine(acc, in)
		}
		return err
	}
	if cube.HasExtra {
		return g.Send(g.Rank()-1, acc)
	}
	var err error
	if cube.Extra {
		err = absorb(g.Rank() + 1)
	}
	for bit := 1; bit < cube.Corners && err == nil; bit *= 2 {
		if cube.Corner&bit != 0 {
			return g.Send(cube.FirstRank(cube.Corner-bit), acc)
		}
		err = absorb(cube.FirstRank(cube.Corner + bit))
	}
	return err
}
