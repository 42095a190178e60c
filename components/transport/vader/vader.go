// Package vader is the fast shared-memory transport. It needs Linux. Import it
// for its side effect, or through components/all.
//
// It is the machinery of sm and two things more. A peer that we send to often
// gets a fast box, a ring in which a short message and the word that publishes
// it share a cache line; long messages stream through the same ring while the
// receiver copies them out. And long messages can be copied once instead of
// twice: by attach, which maps the peer's Alloc memory, or by cma, in which the
// kernel copies between the two processes.
//
// The parameter single_copy_mechanism forces one of those, or none. Its default,
// auto, picks for each peer, size and kind of memory, and comm's Stats shows the
// choice as CopyPath. Mappings are kept in a bounded cache for each peer, so a
// buffer that is used again is not mapped again.
package vader

import (
	"encoding/binary"
	"fmt"
	"net"

	"github.com/gomca/gomca/components/transport/internal/smcore"
	"github.com/gomca/gomca/components/transport/vader/internal/attach"
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// The values of single_copy_mechanism.
const (
	useAuto   = "auto"
	useAttach = "attach"
	useCMA    = "cma"
	useNone   = "none"
)

var (
	settings = smcore.NewParams("vader")

	boxSize = params.Size("transport_vader_fbox_size", 256<<10, 4<<10, 1<<30,
		"size of a fast box")
	boxBudget = params.Size("transport_vader_fbox_budget", 1792<<10, 0, 1<<40,
		"bytes that a rank may spend on fast boxes, one per busy peer; 0 turns them off")
	boxThreshold = params.Int("transport_vader_fbox_threshold", 16, 0, 1<<30,
		"frames sent to a peer before it gets a fast box")
	chunkSize = params.Size("transport_vader_pipeline_chunk", 32<<10, 256, 4<<20,
		"largest of the pieces in which a long message streams")
	mechanism = params.Enum("transport_vader_single_copy_mechanism", useAuto,
		[]string{useAuto, useAttach, useCMA, useNone},
		"how long messages avoid a second copy; auto picks for each peer, size and kind of memory",
		params.Synonyms("single_copy_mechanism"))
	directMin = params.Size("transport_vader_single_copy_min", 64<<10, 1, 1<<40,
		"shortest message for which a single copy is considered")
	pullMin = params.Size("transport_vader_pull_min", 512<<10, 0, 1<<40,
		"from this length, the receiver copies a message by itself when it lies in Alloc memory, or when the receiver is sending a long one too")
	attachAlign = params.Int("transport_vader_log_attach_align", 21, 12, 30,
		"mappings of a peer's memory are rounded out to 2 to this power",
		params.Synonyms("log_attach_align"))
	attachCount = params.Int("transport_vader_attach_max_count", 64, 1, 1<<16,
		"most cached mappings of one peer's memory")
	attachBytes = params.Size("transport_vader_attach_max_bytes", 4<<30, 1<<12, 1<<46,
		"most bytes in cached mappings of one peer's memory")
	cacheName = params.String("transport_vader_rcache_name", "",
		"cache component that indexes those mappings; empty follows the parameter cache")
	allowPtracer = params.Bool("transport_vader_cma_ptracer", true,
		"under Yama's ptrace_scope 1, let our parent's descendants read our memory, as cma needs")
)

func init() {
	transport.Register(transport.Component{
		Name:     "vader",
		Priority: 50,
		Help:     "shared memory, with fast boxes and single copies",
		Params: append(settings.Decls(), boxSize, boxBudget, boxThreshold, chunkSize, mechanism, directMin, pullMin,
			attachAlign, attachCount, attachBytes, cacheName, allowPtracer),
		Abilities: []registry.Ability{transport.Processes, transport.PutGet, transport.Attach, transport.Latches, transport.Upgrade},
		Check:     smcore.Check,
		Notes:     notes,
		New:       open,
	})
}

func notes(set *params.Set) []string {
	if e := (&endpoint{mechanism: mechanism.Get(set)}); !e.uses(useCMA) {
		return nil // some filters kill a process that so much as tries
	}
	if err := probeCMA(); err != nil {
		return []string{fmt.Sprintf("cma is not used: %v", err)}
	}
	return nil
}

// An endpoint is what the connections of one transport share.
type endpoint struct {
	set       *params.Set
	memory    *pool.Pool
	mechanism string
}

func open(env transport.Env) (transport.Transport, error) {
	e := &endpoint{set: env.Params, memory: env.Memory, mechanism: mechanism.Get(env.Params)}
	ext := smcore.Extension{
		BoxSize: boxSize.Get(e.set) &^ 63, BoxBudget: boxBudget.Get(e.set), BoxThreshold: boxThreshold.Get(e.set),
		Finish: e.finish,
	}
	if env.Guests {
		// An untrusted peer gets no way into our memory. It has a budget to itself.
		e.mechanism, ext.BoxThreshold = useNone, 0
	} else {
		ext.Greeting, _ = binary.Append(nil, binary.LittleEndian, identity()) // its size is fixed
	}
	// A missing cache is reported now, not at the first connection.
	index, err := e.openIndex()
	if err != nil {
		return nil, err
	}
	if err := index.Close(); err != nil {
		return nil, fmt.Errorf("vader: %w", err)
	}
	if e.mechanism == useCMA {
		if err := probeCMA(); err != nil {
			return nil, forcedCMA(err)
		}
	}
	if e.uses(useCMA) && allowPtracer.Get(e.set) {
		admitSiblings()
	}
	return smcore.Open(env, settings, ext)
}

func forcedCMA(cause error) error {
	return fmt.Errorf("vader: single_copy_mechanism is cma, but %w; set it to auto, or allow process_vm_readv", cause)
}

func (e *endpoint) uses(name string) bool { return e.mechanism == useAuto || e.mechanism == name }

func (e *endpoint) openIndex() (*cache.Cache, error) {
	index, err := cache.Open(e.set, cacheName.Get(e.set))
	if err != nil {
		return nil, fmt.Errorf("vader: attach cache: %w", err)
	}
	return index, nil
}

// shortFrame is the shortest piece that a fast box moves at full speed. A message that
// begins and ends with one has its two copies overlap for longer.
const shortFrame = 16 << 10

func (e *endpoint) finish(base *smcore.Conn, sock *net.UnixConn, greeting []byte) (transport.Conn, error) {
	var peerIdentity [2]uint64
	_, _ = binary.Decode(greeting, binary.LittleEndian, &peerIdentity) // without one, cma finds no such process
	maxCount := attachCount.Get(e.set)
	if pool.Debugging(e.set) {
		maxCount = 0 // nothing is cached, so a use after release faults
	}
	mappings := attach.New(attach.Config{
		OpenIndex: e.openIndex, LogAlign: attachAlign.Get(e.set), MaxCount: maxCount, MaxBytes: attachBytes.Get(e.set),
	})
	limits := &base.FrameLimits
	limits.Chunk, limits.ShortFrame = min(limits.MaxFrame, chunkSize.Get(e.set)), shortFrame
	limits.DirectMin = directMin.Get(e.set)
	if e.mechanism == useAuto {
		limits.PullMin = pullMin.Get(e.set)
	}
	return &conn{Conn: base, endpoint: e, mappings: mappings, process: newProcess(sock, peerIdentity)}, nil
}
