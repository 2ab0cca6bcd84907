package vhostuser

import (
	"encoding/binary"
	"fmt"

	"github.com/rdmatap/rdmatap/internal/endpoint/vhostuser/virtq"
)

// These are as in QEMU's docs/interop/vhost-user.rst.

type request uint32

const (
	getFeatures         request = 1
	setFeatures         request = 2
	setOwner            request = 3
	resetOwner          request = 4
	setMemoryTable      request = 5
	setLogBase          request = 6
	setLogFile          request = 7
	setRingSize         request = 8
	setRingAddresses    request = 9
	setRingBase         request = 10
	getRingBase         request = 11
	setRingKick         request = 12
	setRingCall         request = 13
	setRingErrors       request = 14
	getProtocolFeatures request = 15
	setProtocolFeatures request = 16
	getQueueCount       request = 17
	setRingEnabled      request = 18
	sendRARP            request = 19
	setMTU              request = 20
)

type messageFlags uint32

const (
	protocolVersion messageFlags = 1
	versionMask     messageFlags = 3
	isReply         messageFlags = 4
	needsReply      messageFlags = 8
)

type messageHeader struct {
	Request request
	Flags   messageFlags
	Size    uint32
}

const (
	messageHeaderLen = 12
	// maxRegions is VHOST_MEMORY_BASELINE_NREGIONS. A full table of them is the longest message, and has the most files.
	maxRegions = 8
	maxPayload = 8 + maxRegions*32
)

// The payloads.
type (
	ringState struct{ Index, Value uint32 }

	ringAddresses struct {
		Index, Flags                 uint32
		Descriptors, Used, Available virtq.UserAddress
		UsedInLog                    virtq.GuestAddress
	}

	// ringFile has a ring's number, and says whether a file comes with it.
	ringFile uint64

	tableHeader struct{ Regions, _ uint32 }

	region struct {
		Guest  virtq.GuestAddress `json:"guest"`
		Size   uint64             `json:"size"`
		User   virtq.UserAddress  `json:"user"`
		Offset uint64             `json:"offset"`
	}

	logArea struct {
		Size   uint64 `json:"size"`
		Offset uint64 `json:"offset"`
	}
)

const (
	logsUsedRing = 1 // in the flags of ringAddresses

	ringNumberMask ringFile = 0xff
	lacksFile      ringFile = 0x100
)

// message is one from the front end. Whoever keeps one of its files removes it from there.
type message struct {
	messageHeader
	payload []byte
	files   []*file
}

// decode reads the start of a payload. Front ends differ in how much they pad.
func decode[T any](payload []byte) (value T, err error) {
	if _, err := binary.Decode(payload, binary.LittleEndian, &value); err != nil {
		return value, fmt.Errorf("its %d bytes are too few", len(payload))
	}
	return value, nil
}

// takeFiles returns all of the message's files, if they are so many and of that kind.
func (m *message) takeFiles(count int, kind fileKind) ([]*file, error) {
	if len(m.files) != count {
		return nil, fmt.Errorf("%d descriptors came with it, and not %d", len(m.files), count)
	}
	for _, f := range m.files {
		if f.kind != kind {
			return nil, fmt.Errorf("a descriptor that came with it is no %s", kind)
		}
	}
	files := m.files
	m.files = nil
	return files, nil
}

// reply is the payload of all our replies.
type reply uint64

const refused reply = 1

func (r reply) to(m messageHeader) []byte {
	out, _ := binary.Append(nil, binary.LittleEndian, messageHeader{m.Request, protocolVersion | isReply, 8}) // its size is fixed
	return binary.LittleEndian.AppendUint64(out, uint64(r))
}
