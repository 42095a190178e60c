//go:build verbs && linux

package verbs

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gomca/gomca/components/internal/verbsdecl"
	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/transport"
)

// Integers are little-endian. On the socket each end sends a hello:
//
//	0    1       2    4    20      24         28      32        36     40        44
//	MTU  global  LID  GID  frames  initiator  target  sequence  slots  max frame
//
// and then single bytes, the signals below. On the queue pair for frames, every
// send has the number of credits that it returns as its immediate data. It is
// empty, a note, or else a frame:
//
//	0         8         16
//	header A  header B  payload
const (
	helloSize  = 44
	headerSize = 16

	signalReady    = 'r' // from the listener: receives are posted; then from the dialer: the fabric works
	signalRepair   = 'x' // our initiator failed, so reconnect your target
	signalRepaired = 'y'
)

var protocol = handshake.Protocol{Name: "gomca's verbs protocol", Magic: "VERB", Version: 2}

type hello struct {
	MTU                       uint8
	Global                    bool
	LID                       uint16
	GID                       [16]byte
	Frames, Initiator, Target uint32 // numbers of queue pairs
	Sequence                  uint32
	Slots, MaxFrame           uint32
}

func (h *hello) encode() []byte {
	b, _ := binary.Append(nil, binary.LittleEndian, h) // its size is fixed
	return b
}

func parseHello(b []byte) (h hello, err error) {
	_, err = binary.Decode(b, binary.LittleEndian, &h)
	switch {
	case err != nil:
		return h, errors.New("the peer's hello is too short")
	case h.Slots < verbsdecl.MinSlots, h.Slots > verbsdecl.MaxSlots, h.MaxFrame < transport.MinFrame, h.MaxFrame > verbsdecl.MaxFrame, h.MTU < 1, h.MTU > 5:
		return h, fmt.Errorf("the peer offers %d buffers of %d bytes with MTU code %d, which is out of range", h.Slots, h.MaxFrame, h.MTU)
	}
	return h, nil
}
