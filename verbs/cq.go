package verbs

// #include "verbs.h"
// #cgo noescape rt_next_notice
// #cgo nocallback rt_next_notice
import "C"

import (
	"fmt"
	"syscall"
	"time"
)

// Channel delivers the events of armed completion queues.
type Channel struct {
	object[C.struct_ibv_comp_channel]
	queues map[*C.struct_ibv_cq]*CQ
}

// NewChannel creates a channel that never blocks.
func (c *Context) NewChannel() (*Channel, error) {
	if c.c == nil {
		return nil, errClosed("create a completion channel")
	}
	channel, errno := C.ibv_create_comp_channel(c.c)
	if channel == nil {
		return nil, failed("create a completion channel", errno)
	}
	if err := syscall.SetNonblock(int(channel.fd), true); err != nil {
		C.ibv_destroy_comp_channel(channel)
		return nil, fmt.Errorf("prepare a completion channel: %w", err)
	}
	return &Channel{object: object[C.struct_ibv_comp_channel]{channel, c}, queues: map[*C.struct_ibv_cq]*CQ{}}, nil
}

// FD is readable when [Channel.Next] has something to say. It is -1 after
// [Channel.Close].
func (ch *Channel) FD() int {
	if ch.closed() {
		return -1
	}
	return int(ch.c.fd)
}

// Next reads and acknowledges one event and returns its queue, or nil if there
// is none. An error means that the device is gone.
func (ch *Channel) Next() (*CQ, error) {
	if ch.closed() {
		return nil, errClosed("read a completion event")
	}
	var cq *C.struct_ibv_cq
	status := C.rt_next_notice(ch.c, &cq)
	if status == C.EAGAIN || status == C.EINTR {
		return nil, nil
	}
	return ch.queues[cq], check("read a completion event", status)
}

// Close destroys the channel.
func (ch *Channel) Close() error {
	return ch.destroy("destroy a completion channel", func(c *C.struct_ibv_comp_channel) C.int { return C.ibv_destroy_comp_channel(c) })
}

// Compression is a format of compressed completions, or a set of them.
type Compression uint8

// The formats that package rings reads.
const (
	CompressHash        Compression = C.MLX5DV_CQE_RES_FORMAT_HASH
	CompressStrideIndex Compression = C.MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX
)

// CQConfig describes a completion queue.
type CQConfig struct {
	// Entries is the least number of completions it must hold.
	Entries int
	// Channel gets its events; may be nil.
	Channel *Channel
	// Vector picks the interrupt, modulo the number that the device has.
	Vector int
	// Direct makes a queue for [CQ.Direct] instead of [CQ.Poll].
	Direct bool
	// Compression needs Direct: libmlx5 cannot read compressed completions.
	Compression Compression
}

// CQ is a completion queue.
type CQ struct {
	object[C.struct_ibv_cq]
	channel *Channel
}

// Vectors is the number of interrupts that completion queues can choose from.
func (c *Context) Vectors() int {
	if c.c == nil {
		return 1
	}
	return max(int(c.c.num_comp_vectors), 1)
}

// NewCQ creates a completion queue.
func (c *Context) NewCQ(config CQConfig) (*CQ, error) {
	if c.c == nil || config.Channel != nil && config.Channel.closed() {
		return nil, errClosed("create a completion queue")
	}
	var channel *C.struct_ibv_comp_channel
	if config.Channel != nil {
		channel = config.Channel.c
	}
	vector := config.Vector % c.Vectors()

	var created *C.struct_ibv_cq
	var errno error
	if config.Direct {
		attr := C.struct_ibv_cq_init_attr_ex{cqe: C.uint32_t(config.Entries), channel: channel, comp_vector: C.uint32_t(vector)}
		// The size is otherwise taken from MLX5_CQE_SIZE in the environment.
		mlx5 := C.struct_mlx5dv_cq_init_attr{comp_mask: C.MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, cqe_size: cqeSize}
		if config.Compression != 0 {
			mlx5.comp_mask |= C.MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE
			mlx5.cqe_comp_res_format = C.uint8_t(config.Compression)
		}
		var extended *C.struct_ibv_cq_ex
		extended, errno = C.mlx5dv_create_cq(c.c, &attr, &mlx5)
		created = C.ibv_cq_ex_to_cq(extended)
	} else {
		created, errno = C.ibv_create_cq(c.c, C.int(config.Entries), nil, channel, C.int(vector))
	}
	if created == nil {
		return nil, failed(fmt.Sprintf("create a completion queue of %d", config.Entries), errno)
	}
	cq := &CQ{object: object[C.struct_ibv_cq]{created, c}, channel: config.Channel}
	if cq.channel != nil {
		cq.channel.queues[created] = cq
	}
	return cq, nil
}

// Moderate holds an event back until count completions or the period have
// passed. The completions themselves are never delayed.
func (q *CQ) Moderate(count int, period time.Duration) error {
	if q.closed() {
		return errClosed("moderate a completion queue")
	}
	attr := C.struct_ibv_modify_cq_attr{attr_mask: C.IBV_CQ_ATTR_MODERATE}
	attr.moderate.cq_count = C.uint16_t(count)
	attr.moderate.cq_period = C.uint16_t(period.Microseconds())
	return check("moderate a completion queue", C.ibv_modify_cq(q.c, &attr))
}

// Arm asks for one event at the next completion. It must not be used on a
// direct queue, whose position libmlx5 does not know.
func (q *CQ) Arm() error {
	if q.closed() {
		return errClosed("arm a completion queue")
	}
	return check("arm a completion queue", C.ibv_req_notify_cq(q.c, 0))
}

// Close destroys the queue.
func (q *CQ) Close() error {
	created := q.c
	if err := q.destroy("destroy a completion queue", func(c *C.struct_ibv_cq) C.int { return C.ibv_destroy_cq(c) }); err != nil {
		return err
	}
	if q.channel != nil {
		delete(q.channel.queues, created)
	}
	return nil
}
