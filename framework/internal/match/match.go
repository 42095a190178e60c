// Package match pairs receives with messages in constant time, however many wait.
//
// A message has a source and a tag. A receive has a pattern: a source and a tag,
// either of which may be [Any]. So there are four kinds of pattern, and a message
// matches exactly one pattern of each kind.
//
// A table keeps its items in a list, oldest first. Most programs match in order, so a search
// tries the first item. Each item that a search passes over is filed in a hash index, where
// later searches look first. [Receives] files each receive under its pattern, and an arriving
// message looks under its four. [Messages] has an index for each kind of pattern, which only
// the searches of that kind fill. So a program without wildcards pays for one lookup.
//
// Nothing here locks: the caller guards each table.
package match

// Any is the wildcard for a source or a tag.
const Any = -1

// A Pattern is a source and a tag, each below 2^31 or [Any].
type Pattern uint64

// NewPattern returns the pattern of a source and a tag.
func NewPattern(source, tag int) Pattern { return Pattern(uint32(source))<<32 | Pattern(uint32(tag)) }

// Source returns the source, or Any.
func (p Pattern) Source() int { return int(int32(p >> 32)) }

// Tag returns the tag, or Any.
func (p Pattern) Tag() int { return int(int32(p)) }

// matches reports whether the pattern matches a message's source and tag.
func (p Pattern) matches(message Pattern) bool {
	return message == p || message|wildcards[p.kind()] == p
}

// wildcards has, for each kind of pattern, the bits that turn a message's source
// and tag into the pattern of that kind which matches it.
var wildcards = [kinds]Pattern{0, 1<<32 - 1, 1<<64 - 1<<32, 1<<64 - 1}

const (
	kinds   = 4
	anyBoth = 3
)

// kind has bit 1 set for any source, and bit 0 for any tag.
func (p Pattern) kind() int { return int(p>>62&2 | p>>31&1) }
