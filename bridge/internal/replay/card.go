package main

import (
	"encoding/binary"

	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/rings"
	"github.com/rdmatap/rdmatap/verbs"
)

// connectX5 is the card that is played.
var connectX5 = verbs.Capabilities{
	MaxRequests: 1 << 15, MaxPieces: 30, MaxCompletions: 1<<22 - 1, MaxTableSize: 2048, MaxLSO: 1 << 18,
	Checksum: true, MLX5: true, CQEVersion1: true, SoftwareParser: true, Compression: verbs.CompressHash | verbs.CompressStrideIndex,
	Striding: verbs.StridingLimits{MinLogSize: 6, MaxLogSize: 13, MinLogCount: 3, MaxLogCount: 16},
}

// queueOnMemory is what mlx5/memory_queue_test.go adds to a queue.
type queueOnMemory interface {
	OnMemory(verbs.Capabilities, []byte, func(rings.Layout, []byte, rings.CompletionMemory, rings.SendMemory, rings.CompletionMemory)) (mlx5.Features, error)
}

func (n *nic) openCard(buffers []byte) (*mlx5.Queue, mlx5.Features, error) {
	queue := new(mlx5.Queue)
	onMemory, ok := any(queue).(queueOnMemory)
	if !ok {
		return nil, mlx5.Features{}, errNotOverlaid
	}
	features, err := onMemory.OnMemory(connectX5, buffers, func(layout rings.Layout, buffers []byte, received rings.CompletionMemory, sends rings.SendMemory, sent rings.CompletionMemory) {
		n.card = &card{layout: layout, buffers: buffers, received: completions{CompletionMemory: received}, doorbell: sends.Register, sent: completions{CompletionMemory: sent}}
	})
	return queue, features, err
}

// Completions are struct mlx5_cqe64 in mlx5dv.h. Compressed runs are as Linux's
// mlx5e_decompress_cqes_start reads them.
const (
	cqeSize, minisPerSlot = 64, 8

	cqeVerdict, cqeHeaders, cqeByteCount, cqeCounter, cqeStatus = 28, 29, 44, 60, 63

	verdictGood, headersIPv4, headersTCP, headersUDP = 6, 2 << 2, 1 << 4, 2 << 4
	statusReceived, statusCompressed, statusInvalid  = 2 << 4, 3 << 2, 15 << 4
	filler                                           = 1 << 31
)

type completions struct {
	rings.CompletionMemory
	written int
}

// slot returns the entry that lies some way behind the next one.
func (c *completions) slot(i int) []byte {
	return c.Ring[(c.written+i)*cqeSize%len(c.Ring):][:cqeSize]
}

func (c *completions) owner() byte { return byte(c.written * cqeSize / len(c.Ring) & 1) }

// card writes what a ConnectX would, and takes that out of all caches, as DMA to memory does.
type card struct {
	layout         rings.Layout
	buffers        []byte
	received, sent completions
	doorbell       *rings.Register

	stride int // the next free one, counted through all entries
	// run is the completions that have not been written: each a stride index and a byte count.
	run     []uint64
	headers byte
}

// receive takes a frame whose payload is all ones.
func (c *card) receive(headers []byte, payload int) {
	length := len(headers) + payload
	strides := (length + c.layout.PieceSize - 1) / c.layout.PieceSize
	if left := c.layout.Pieces - c.stride%c.layout.Pieces; strides > left {
		c.use(left, filler)
	}
	frame := c.buffers[c.stride*c.layout.PieceSize:][:length]
	copy(frame[copy(frame, headers):], ones)
	evict(frame)
	if c.headers = headersIPv4 | headersTCP; headers[ipProtocol] == protocolUDP {
		c.headers = headersIPv4 | headersUDP
	}
	c.use(strides, uint64(length))
}

func (c *card) use(strides int, byteCount uint64) {
	c.run = append(c.run, uint64(c.stride%c.layout.Pieces)<<32|uint64(strides)<<16|byteCount)
	c.stride = (c.stride + strides) % (len(c.buffers) / c.layout.PieceSize)
	if c.stride%c.layout.Pieces == 0 { // a run stays in one entry
		c.completeReceives()
	}
}

func (c *card) completeReceives() {
	if len(c.run) == 0 {
		return
	}
	title, status := c.received.slot(0), statusReceived|c.received.owner()
	title[cqeVerdict], title[cqeHeaders] = verdictGood, c.headers
	if len(c.run) == 1 {
		binary.BigEndian.PutUint32(title[cqeByteCount:], uint32(c.run[0]))
		binary.BigEndian.PutUint16(title[cqeCounter:], uint16(c.run[0]>>32))
	} else {
		status |= statusCompressed
		binary.BigEndian.PutUint32(title[cqeByteCount:], uint32(len(c.run)))
		for i, mini := range c.run {
			binary.BigEndian.PutUint64(c.received.slot(max(i&^(minisPerSlot-1), 1))[i%minisPerSlot*8:], mini)
		}
		for i := 0; i < len(c.run); i += minisPerSlot {
			evict(c.received.slot(max(i, 1)))
		}
	}
	title[cqeStatus] = status
	evict(title)
	c.received.written, c.run = c.received.written+len(c.run), c.run[:0]
}

// endBatch completes what has been received. Another player may have left a completion behind that.
func (c *card) endBatch() {
	c.completeReceives()
	c.received.slot(0)[cqeStatus] = statusInvalid
}

// completeSends answers the latest doorbell, which starts with its request's index.
func (c *card) completeSends() {
	if *c.doorbell == 0 {
		return
	}
	entry := c.sent.slot(0)
	binary.LittleEndian.PutUint16(entry[cqeCounter:], uint16(*c.doorbell>>8))
	entry[cqeStatus] = c.sent.owner()
	evict(entry)
	*c.doorbell = 0
	c.sent.written++
}

// evict takes memory out of all caches, and waits for that.
//
//go:noescape
func evict(memory []byte)
