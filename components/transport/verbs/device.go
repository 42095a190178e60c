//go:build verbs && linux

package verbs

// This file holds every call of libibverbs, and all use of unsafe.

/*
#cgo LDFLAGS: -libverbs
#include <arpa/inet.h>
#include <infiniband/verbs.h>

typedef struct { uint64_t id; uint32_t status, length, immediate; } completion;

static int query_port(struct ibv_context *c, uint8_t port, struct ibv_port_attr *a) {
	return ibv_query_port(c, port, a);
}

static int post_send(struct ibv_qp *qp, uint64_t id, int opcode, int inlined, uint64_t addr, uint32_t length,
		uint32_t lkey, uint32_t immediate, uint64_t remote, uint32_t rkey) {
	struct ibv_sge sge = {addr, length, lkey};
	struct ibv_send_wr *bad, wr = {
		.wr_id = id, .sg_list = &sge, .num_sge = length > 0, .opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED | (inlined ? IBV_SEND_INLINE : 0),
		.imm_data = htonl(immediate), .wr.rdma = {remote, rkey},
	};
	return ibv_post_send(qp, &wr, &bad);
}

static int post_recv(struct ibv_qp *qp, uint64_t id, uint64_t addr, uint32_t length, uint32_t lkey) {
	struct ibv_sge sge = {addr, length, lkey};
	struct ibv_recv_wr *bad, wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1};
	return ibv_post_recv(qp, &wr, &bad);
}

enum { batch = 16 };

static int poll_cq(struct ibv_cq *cq, completion *out) {
	struct ibv_wc wc[batch];
	int n = ibv_poll_cq(cq, batch, wc);
	for (int i = 0; i < n; i++)
		out[i] = (completion){wc[i].wr_id, wc[i].status, wc[i].byte_len, ntohl(wc[i].imm_data)};
	return n;
}

static void take_events(struct ibv_comp_channel *channel) {
	struct ibv_cq *cq;
	void *context;
	while (ibv_get_cq_event(channel, &cq, &context) == 0)
		ibv_ack_cq_events(cq, 1);
}
*/
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/components/internal/verbsdecl"
	"github.com/gomca/gomca/components/registrar/ibv"
	"github.com/gomca/gomca/params"
)

func failure(call string, code C.int) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", call, syscall.Errno(max(code, -code)))
}

// addressOf is for memory that is registered, and so does not move.
func addressOf(buf []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(buf)))) }

// A port is where this process is on the fabric.
type port struct {
	pd         *C.struct_ibv_pd
	number     uint8
	ethernet   bool
	global     bool // packets carry GIDs
	gidIndex   uint8
	gid        [16]byte
	lid        uint16
	mtu        uint8 // an enum ibv_mtu
	maxMessage int
	speed      int

	pkeyIndex                  uint16
	serviceLevel, trafficClass uint8
}

// findPort returns the fastest active port that the parameters allow.
func findPort(r *ibv.Registrar, set *params.Set) (best port, reasons error) {
	number, gid := verbsdecl.Port.Get(set), verbsdecl.GIDIndex.Get(set)
	pd := (*C.struct_ibv_pd)(r.Domain())
	if pd.context.device.transport_type != C.IBV_TRANSPORT_IB {
		return port{}, errors.New("the device is neither InfiniBand nor RoCE")
	}
	var device C.struct_ibv_device_attr
	if err := failure("ibv_query_device", C.ibv_query_device(pd.context, &device)); err != nil {
		return port{}, err
	}
	for n := 1; n <= int(device.phys_port_cnt); n++ {
		var a C.struct_ibv_port_attr
		if number != 0 && n != number || C.query_port(pd.context, C.uint8_t(n), &a) != 0 || a.state != C.IBV_PORT_ACTIVE {
			continue
		}
		p := port{
			pd: pd, number: uint8(n), ethernet: a.link_layer == C.IBV_LINK_LAYER_ETHERNET,
			lid: uint16(a.lid), mtu: uint8(a.active_mtu), maxMessage: int(a.max_msg_sz),
			speed:        verbsdecl.Speed(uint8(a.active_speed), uint8(a.active_width)),
			serviceLevel: uint8(verbsdecl.ServiceLevel.Get(set)), trafficClass: uint8(verbsdecl.TrafficClass.Get(set)),
		}
		p.global = p.ethernet || gid >= 0 || a.flags&C.IBV_QPF_GRH_REQUIRED != 0
		err := errors.Join(p.chooseGID(gid, min(int(a.gid_tbl_len), 256)), p.choosePartition(verbsdecl.PartitionKey.Get(set), int(a.pkey_tbl_len)))
		reasons = errors.Join(reasons, err)
		if err == nil && (best.pd == nil || p.speed > best.speed) {
			best = p
		}
	}
	switch {
	case best.pd != nil:
		return best, nil
	case reasons != nil:
		return best, reasons
	case number != 0:
		return best, fmt.Errorf("port %d of %d is not active", number, device.phys_port_cnt)
	}
	return best, errors.New("no port is active")
}

// choosePartition ignores a key's top bit, which says only whether membership is full.
func (p *port) choosePartition(wanted, entries int) error {
	for i := 0; wanted != 0; i++ {
		if i == entries {
			return fmt.Errorf("port %d is not in partition %#x", p.number, wanted)
		}
		var key [2]byte
		if C.ibv_query_pkey(p.pd.context, C.uint8_t(p.number), C.int(i), (*C.__be16)(unsafe.Pointer(&key))) == 0 &&
			(int(binary.BigEndian.Uint16(key[:]))^wanted)&0x7fff == 0 {
			p.pkeyIndex = uint16(i)
			break
		}
	}
	return nil
}

// chooseGID takes the wanted entry, or else the first of those that route furthest.
func (p *port) chooseGID(wanted, entries int) error {
	best := 0
	for i := range entries {
		var e C.struct_ibv_gid_entry
		if wanted >= 0 && i != wanted || C.ibv_query_gid_ex(p.pd.context, C.uint32_t(p.number), C.uint32_t(i), &e, 0) != 0 {
			continue
		}
		score, ip := 1, netip.AddrFrom16(e.gid)
		if e.gid_type == C.IBV_GID_TYPE_ROCE_V2 {
			score++
			if ip.Is4In6() {
				score++
			}
			if !ip.Unmap().IsLinkLocalUnicast() {
				score += 2
			}
		}
		if score > best {
			best, p.gidIndex, p.gid = score, uint8(i), e.gid
		}
	}
	if best == 0 {
		return fmt.Errorf("port %d has no GID for index %d; on Ethernet its interface needs an address", p.number, wanted)
	}
	return nil
}

// A completion is the outcome of a work request. After a failure only id and
// status mean anything.
type completion struct {
	id                uint64
	status            status
	length, immediate uint32
}

type status uint32

const (
	succeeded  status = C.IBV_WC_SUCCESS
	unanswered status = C.IBV_WC_RETRY_EXC_ERR
)

func (s status) String() string { return C.GoString(C.ibv_wc_status_str(uint32(s))) }

// A completionQueue comes with a channel that Go's poller can wait on.
type completionQueue struct {
	channel *C.struct_ibv_comp_channel
	cq      *C.struct_ibv_cq
	file    *os.File // a copy of the channel's descriptor
	batch   []C.completion
}

// open leaves the rest to destroy if it fails.
func (q *completionQueue) open(p *port, depth int) (err error) {
	if q.channel == nil { // an earlier try may have left one
		q.channel, err = C.ibv_create_comp_channel(p.pd.context)
		if q.channel == nil {
			return fmt.Errorf("ibv_create_comp_channel: %w", err)
		}
	}
	q.cq, err = C.ibv_create_cq(p.pd.context, C.int(depth), nil, q.channel, 0)
	if q.cq == nil {
		return fmt.Errorf("ibv_create_cq of %d entries: %w", depth, err)
	}
	if err := unix.SetNonblock(int(q.channel.fd), true); err != nil {
		return fmt.Errorf("the completion channel: %w", err)
	}
	fd, err := unix.FcntlInt(uintptr(q.channel.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("the completion channel: %w", err)
	}
	q.file, q.batch = os.NewFile(uintptr(fd), "completion channel"), make([]C.completion, C.batch)
	return nil
}

// drain handles completions until there are none.
func (q *completionQueue) drain(handle func(completion)) error {
	for {
		n := C.poll_cq(q.cq, &q.batch[0])
		if n < 0 {
			return errors.New("ibv_poll_cq failed")
		}
		for _, c := range q.batch[:n] {
			handle(completion{uint64(c.id), status(c.status), uint32(c.length), uint32(c.immediate)})
		}
		if n < C.batch {
			return nil
		}
	}
}

// notify asks for one event, at the next completion.
func (q *completionQueue) notify() error {
	return failure("ibv_req_notify_cq", C.ibv_req_notify_cq(q.cq, 0))
}

// watch calls fired after each event, and spuriously, until the file is closed.
func (q *completionQueue) watch(fired func()) error {
	raw, err := q.file.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(uintptr) bool {
		C.take_events(q.channel)
		fired()
		return false
	})
}

func (q *completionQueue) destroy() (err error) {
	if q.cq != nil {
		err = failure("ibv_destroy_cq", C.ibv_destroy_cq(q.cq))
	}
	if q.channel != nil {
		err = errors.Join(err, failure("ibv_destroy_comp_channel", C.ibv_destroy_comp_channel(q.channel)))
	}
	return err
}

// A queuePair is reliable-connected.
type queuePair struct {
	qp     *C.struct_ibv_qp
	inline int // the longest send that travels inside its work request
}

func (q *queuePair) open(p *port, cq *completionQueue, sends, receives int) (err error) {
	for _, inline := range []C.uint32_t{128, 0} {
		a := C.struct_ibv_qp_init_attr{send_cq: cq.cq, recv_cq: cq.cq, qp_type: C.IBV_QPT_RC, cap: C.struct_ibv_qp_cap{
			max_send_wr: C.uint32_t(sends), max_recv_wr: C.uint32_t(receives), max_send_sge: 1, max_recv_sge: 1, max_inline_data: inline,
		}}
		q.qp, err = C.ibv_create_qp(p.pd, &a) //nolint:gocritic // it objects to what cgo generates
		if q.qp != nil {
			q.inline = int(inline)
			return nil
		}
	}
	return fmt.Errorf("ibv_create_qp: %w", err)
}

func (q *queuePair) number() uint32 { return uint32(q.qp.qp_num) }

func (q *queuePair) modify(state string, a C.struct_ibv_qp_attr, mask C.int) error {
	return failure("ibv_modify_qp to "+state, C.ibv_modify_qp(q.qp, &a, mask|C.IBV_QP_STATE))
}

// reset drops all work: afterwards the device touches none of its memory.
func (q *queuePair) reset() error {
	return q.modify("RESET", C.struct_ibv_qp_attr{qp_state: C.IBV_QPS_RESET}, 0)
}

// connect joins a new or reset pair to the peer's pair with the given number.
// Both directions start at the same packet sequence number.
func (q *queuePair) connect(p *port, peer *hello, number, sequence uint32, ackTimeout int) error {
	a := C.struct_ibv_qp_attr{
		qp_state: C.IBV_QPS_INIT, port_num: C.uint8_t(p.number), pkey_index: C.uint16_t(p.pkeyIndex),
		qp_access_flags: C.IBV_ACCESS_REMOTE_READ | C.IBV_ACCESS_REMOTE_WRITE,
		path_mtu:        uint32(min(p.mtu, peer.MTU)), dest_qp_num: C.uint32_t(number),
		rq_psn: C.uint32_t(sequence & 0xffffff), sq_psn: C.uint32_t(sequence & 0xffffff),
		max_dest_rd_atomic: 1, max_rd_atomic: 1, min_rnr_timer: 12,
		timeout: C.uint8_t(ackTimeout), retry_cnt: 7, rnr_retry: 6,
	}
	a.ah_attr.dlid, a.ah_attr.port_num, a.ah_attr.sl = C.uint16_t(peer.LID), a.port_num, C.uint8_t(p.serviceLevel)
	if p.global || peer.Global {
		a.ah_attr.is_global = 1
		a.ah_attr.grh = C.struct_ibv_global_route{dgid: peer.GID, sgid_index: C.uint8_t(p.gidIndex), hop_limit: 64, traffic_class: C.uint8_t(p.trafficClass)}
	}
	if err := q.modify("INIT", a, C.IBV_QP_PKEY_INDEX|C.IBV_QP_PORT|C.IBV_QP_ACCESS_FLAGS); err != nil {
		return err
	}
	a.qp_state = C.IBV_QPS_RTR
	if err := q.modify("RTR", a, C.IBV_QP_AV|C.IBV_QP_PATH_MTU|C.IBV_QP_DEST_QPN|C.IBV_QP_RQ_PSN|C.IBV_QP_MAX_DEST_RD_ATOMIC|C.IBV_QP_MIN_RNR_TIMER); err != nil {
		return err
	}
	a.qp_state = C.IBV_QPS_RTS
	return q.modify("RTS", a, C.IBV_QP_TIMEOUT|C.IBV_QP_RETRY_CNT|C.IBV_QP_RNR_RETRY|C.IBV_QP_SQ_PSN|C.IBV_QP_MAX_QP_RD_ATOMIC)
}

func (q *queuePair) send(id uint64, buf []byte, lkey, immediate uint32) error {
	var inlined C.int
	if len(buf) > 0 && len(buf) <= q.inline {
		inlined = 1
	}
	return failure("ibv_post_send", C.post_send(q.qp, C.uint64_t(id), C.IBV_WR_SEND_WITH_IMM, inlined,
		C.uint64_t(addressOf(buf)), C.uint32_t(len(buf)), C.uint32_t(lkey), C.uint32_t(immediate), 0, 0))
}

func (q *queuePair) receive(id uint64, buf []byte, lkey uint32) error {
	return failure("ibv_post_recv", C.post_recv(q.qp, C.uint64_t(id), C.uint64_t(addressOf(buf)), C.uint32_t(len(buf)), C.uint32_t(lkey)))
}

func (q *queuePair) rdma(id uint64, write bool, buf []byte, lkey uint32, remote uint64, rkey uint32) error {
	opcode := C.int(C.IBV_WR_RDMA_READ)
	if write {
		opcode = C.IBV_WR_RDMA_WRITE
	}
	return failure("ibv_post_send", C.post_send(q.qp, C.uint64_t(id), opcode, 0,
		C.uint64_t(addressOf(buf)), C.uint32_t(len(buf)), C.uint32_t(lkey), 0, C.uint64_t(remote), C.uint32_t(rkey)))
}

func (q *queuePair) destroy() error {
	if q.qp == nil {
		return nil
	}
	return failure("ibv_destroy_qp", C.ibv_destroy_qp(q.qp))
}
