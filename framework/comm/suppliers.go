package comm

import (
	"bytes"
	"crypto/sha256"
	"log/slog"
	"slices"

	"github.com/gomca/gomca/framework/coll"
)

// Ranks that ran different algorithms would wait for each other for ever. But they may be
// different programs, or read different files. So each publishes its coll suppliers, and the
// job uses those that all have with equal settings, in rank 0's order.

// suppliersField is where an address list has them. No transport has such a name.
const suppliersField = "/coll"

// A supplier is published as the start of a digest of its name, and of one of its settings.
const digestSize = 8

func digest(text string) []byte {
	sum := sha256.Sum256([]byte(text))
	return sum[:digestSize]
}

func describeSuppliers(suppliers []coll.Supplier) (digests []byte) {
	for _, s := range suppliers {
		digests = slices.Concat(digests, digest(s.Name), digest(s.Settings))
	}
	return digests
}

// commonSuppliers returns those of ours that a rank has too. Rank 0 gives them their order.
func commonSuppliers(ours []coll.Supplier, rank int, digests []byte) []coll.Supplier {
	theirs := slices.Collect(slices.Chunk(digests, 2*digestSize))
	position := func(s coll.Supplier) int {
		name := digest(s.Name)
		return slices.IndexFunc(theirs, func(d []byte) bool { return bytes.HasPrefix(d, name) })
	}
	ours = slices.DeleteFunc(ours, func(s coll.Supplier) bool {
		i := position(s)
		differs := i >= 0 && !bytes.HasSuffix(theirs[i], digest(s.Settings))
		if differs {
			slog.Warn("gomca: a coll component is not used, since another rank has other values for its parameters",
				"component", s.Name, "rank", rank)
		}
		return i < 0 || differs
	})
	if rank == 0 {
		slices.SortFunc(ours, func(a, b coll.Supplier) int { return position(a) - position(b) })
	}
	return ours
}
