package monitor

import (
	"context"

	"github.com/gomca/gomca/framework/internal/ranks"
)

// Terms are the words in which the errors of a job's start speak to the user. The launchers of
// several hosts form a job too, whose members are hosts and whose settings are flags.
type Terms struct {
	// Noun is what a member is called.
	Noun string
	// Rank, Size and Rendezvous name the settings.
	Rank, Size, Rendezvous string
	// IfLate ends the errors that a member would also get by coming after the others have met.
	IfLate string
}

var rankTerms = Terms{Noun: "rank", Rank: "GOMCA_RANK", Size: "GOMCA_SIZE", Rendezvous: "GOMCA_RENDEZVOUS"}

// Name puts members into words: "rank 3", or "hosts 0, 2, 5 to 9".
func (t Terms) Name(members ...int) string { return ranks.Named(t.Noun, members) }

// Ranks is [Terms.Name] for ranks.
func Ranks(list []int) string { return ranks.Text(list) }

type termsKey struct{}

// WithTerms returns a context under which comm's Init uses the terms.
func WithTerms(ctx context.Context, t Terms) context.Context {
	return context.WithValue(ctx, termsKey{}, t)
}

// TermsOf returns a context's terms, which by default are those of ranks.
func TermsOf(ctx context.Context) Terms {
	if t, ok := ctx.Value(termsKey{}).(Terms); ok {
		return t
	}
	return rankTerms
}
