package singlecopy

import (
	"math"
	"strings"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/params"
)

var (
	mechanism = params.String("singlecopy_mechanism", "auto",
		"the one singlecopy component to use, such as attach, xpmem or cma, which is an error if it cannot work; auto picks for each peer, size and kind of memory, and none or emulated uses none",
		params.Synonyms("single_copy_mechanism", "transport_vader_single_copy_mechanism"),
		// Open MPI also numbers its mechanisms, and has knem.
		params.Accepts(map[string]string{"0": "xpmem", "1": "cma", "2": "auto", "knem": "auto", "3": "none", "4": "none"}))
	cacheName = cache.NameParam("singlecopy_rcache_name", "the cache component that finds mappings of a peer's memory",
		params.Synonyms("transport_vader_rcache_name"))
	sizeLimit = params.Size("singlecopy_size_limit", 4<<30, 0, math.MaxInt,
		"the most bytes of one peer's memory that stay mapped between uses; 0 means no limit",
		params.Shared("size_limit"), params.Synonyms("transport_vader_attach_max_bytes"))
	maxEntries = params.Int("singlecopy_max_entries", 64, 1, 1<<16,
		"the most mappings of one peer's memory that stay between uses",
		params.Synonyms("transport_vader_attach_max_count"))
	leavePinned = cache.LeavePinnedParam("singlecopy_leave_pinned", "keep a peer's memory mapped after its use, so that the next use is fast")
	logAlign    = params.Int("singlecopy_log_attach_align", 21, 12, 30,
		"a peer's memory is mapped in aligned pieces of 2 to this power bytes",
		params.Synonyms("log_attach_align", "transport_vader_log_attach_align", "transport_vader_log_align", "singlecopy_xpmem_log_align"))
)

func mechanismName(set *params.Set) string {
	return strings.ToLower(strings.TrimSpace(mechanism.Get(set)))
}

// Allowed reports whether single_copy_mechanism lets the named mechanism be used. A component's
// Notes should probe the system only if so, since some filters kill a process for trying.
func Allowed(set *params.Set, name string) bool {
	setting := mechanismName(set)
	return setting == "auto" || setting == name
}
