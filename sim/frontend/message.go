package frontend

import (
	"encoding/binary"
	"fmt"
)

// Messages are in the machine's byte order, and rings little-endian. On amd64 and arm64 that is the same.
var le = binary.LittleEndian

// Request is the kind of a message.
type Request uint32

// The numbers are those of "Front-end message types" in vhost-user.rst.
const (
	GetFeatures         Request = 1
	SetFeatures         Request = 2
	SetOwner            Request = 3
	ResetOwner          Request = 4
	SetMemTable         Request = 5
	SetLogBase          Request = 6
	SetLogFD            Request = 7
	SetVringNum         Request = 8
	SetVringAddr        Request = 9
	SetVringBase        Request = 10
	GetVringBase        Request = 11
	SetVringKick        Request = 12
	SetVringCall        Request = 13
	SetVringErr         Request = 14
	GetProtocolFeatures Request = 15
	SetProtocolFeatures Request = 16
	GetQueueNum         Request = 17
	SetVringEnable      Request = 18
	SendRARP            Request = 19
	NetSetMTU           Request = 20
)

var requestNames = [...]string{
	1: "GET_FEATURES", "SET_FEATURES", "SET_OWNER", "RESET_OWNER", "SET_MEM_TABLE", "SET_LOG_BASE", "SET_LOG_FD",
	"SET_VRING_NUM", "SET_VRING_ADDR", "SET_VRING_BASE", "GET_VRING_BASE", "SET_VRING_KICK", "SET_VRING_CALL", "SET_VRING_ERR",
	"GET_PROTOCOL_FEATURES", "SET_PROTOCOL_FEATURES", "GET_QUEUE_NUM", "SET_VRING_ENABLE", "SEND_RARP", "NET_SET_MTU",
}

func (r Request) String() string {
	if r == 0 || r >= Request(len(requestNames)) {
		return fmt.Sprintf("request %d", uint32(r))
	}
	return requestNames[r]
}

// Flags are the second word of a message.
type Flags uint32

// Every message carries FlagVersion.
const (
	FlagVersion   Flags = 1
	FlagReply     Flags = 1 << 2
	FlagNeedReply Flags = 1 << 3
)

// NoDescriptor, beside a ring's index, says that no kick, call or error descriptor comes.
const NoDescriptor = 1 << 8

const messageHeaderBytes = 12

// Message is a message as it is sent, right or wrong.
type Message struct {
	Request Request
	Flags   Flags
	Payload []byte
	FDs     []int
}

// Bytes returns the header and the payload.
func (m Message) Bytes() []byte {
	b := le.AppendUint32(nil, uint32(m.Request))
	b = le.AppendUint32(b, uint32(m.Flags))
	b = le.AppendUint32(b, uint32(len(m.Payload)))
	return append(b, m.Payload...)
}

// Words is a payload of 64-bit numbers.
func Words(values ...uint64) (payload []byte) {
	for _, value := range values {
		payload = le.AppendUint64(payload, value)
	}
	return payload
}

// RingState is the payload that gives a ring a number: its size, its base, or whether it is enabled.
func RingState(ring int, number uint32) []byte {
	return le.AppendUint32(le.AppendUint32(nil, uint32(ring)), number)
}

// RingAddresses is the payload of SET_VRING_ADDR.
type RingAddresses struct {
	Ring                         int
	Descriptors, Used, Available VirtualAddress
	// Logged asks for writes to the used ring to be logged, as if that lay at LogAt.
	Logged bool
	LogAt  GuestAddress
}

// Bytes returns the payload.
func (a RingAddresses) Bytes() []byte {
	return append(RingState(a.Ring, bit(a.Logged)), Words(uint64(a.Descriptors), uint64(a.Used), uint64(a.Available), uint64(a.LogAt))...)
}

// MemoryTable is the payload of SET_MEM_TABLE.
func MemoryTable(regions ...Placement) []byte {
	payload := Words(uint64(len(regions))) // The count has 32 bits, and padding follows.
	for _, r := range regions {
		payload = append(payload, Words(uint64(r.Guest), r.Size, uint64(r.Virtual), r.Offset)...)
	}
	return payload
}

func bit(on bool) uint32 {
	if on {
		return 1
	}
	return 0
}
