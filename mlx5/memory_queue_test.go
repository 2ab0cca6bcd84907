package mlx5

import (
	"github.com/rdmatap/rdmatap/rings"
	"github.com/rdmatap/rdmatap/verbs"
)

// OnMemory makes q the default queue of a card with some capabilities, but on rings in plain
// memory, which it shows to whoever plays that card. The buffers and the receive ring's completions
// lie in the memory that it is given. It is no part of the product: test/replay lays this file
// over the package when it builds its player.
func (q *Queue) OnMemory(caps verbs.Capabilities, memory []byte, play func(rings.Layout, []byte, rings.CompletionMemory, rings.SendMemory, rings.CompletionMemory)) (Features, error) {
	const blockSize, stridingEntrySize, key = 64, 32, 1
	plan, err := newPlan(request{Config: Config{Mode: ModeDirect, Queues: 1, MaxFrame: LargestFrame(1500)}, port: 1}, caps, hopedRingLimit(caps))
	if err != nil {
		return Features{}, err
	}
	p := &Port{plan: plan, buffers: memory}
	var buffers []byte
	buffers, q.payload.memory, q.headers.memory = p.share(0)

	layout, entries := plan.receive.Layout, plan.receive.Entries
	received := completionsOn(memory[plan.queueBytes():][:completionBytes(layout.Completions(entries))])
	sent := completionsOn(make([]byte, completionBytes(plan.TxQueueSize)))
	receiveMemory := rings.ReceiveMemory{Ring: make([]byte, entries*stridingEntrySize), EntrySize: stridingEntrySize, Record: new(rings.Record)}
	receive, err := rings.NewReceive(receiveMemory, received, layout, buffers, key)
	if err != nil {
		return Features{}, err
	}
	sendMemory := rings.SendMemory{Ring: make([]byte, plan.TxQueueSize*blockSize), Record: new(rings.Record), Register: new(rings.Register)}
	send, err := rings.NewSend(sendMemory, sent, key)
	if err != nil {
		return Features{}, err
	}
	q.receiver = &directReceiver{ring: receive}
	q.receiveAlarm.ring = q.receiver
	q.batches, q.maxLSO, q.tunnels = make([]batch, plan.TxQueueSize), plan.MaxLSOPayload, plan.TunnelLSO
	q.useSender(&directSender{ring: send})
	play(layout, buffers, received, sendMemory, sent)
	return plan.Features, q.Release()
}

const completionSize = 64

// completionBytes sizes a ring as libmlx5 does.
func completionBytes(entries int) int { return nextPowerOfTwo(entries+1) * completionSize }

func completionsOn(ring []byte) rings.CompletionMemory {
	const invalid = 0xf0
	for status := completionSize - 1; status < len(ring); status += completionSize {
		ring[status] = invalid
	}
	return rings.CompletionMemory{Ring: ring, Record: new(rings.Record), Register: new(rings.Register)}
}
