package verbs

// #include "verbs.h"
import "C"

import (
	"fmt"
	"math/bits"
	"runtime"
	"slices"
	"syscall"
)

// Table is an indirection table: a frame's hash picks one of its work queues.
type Table struct {
	object[C.struct_ibv_rwq_ind_table]
}

// NewTable creates a table. The number of entries must be a power of two.
func (c *Context) NewTable(entries []*WQ) (*Table, error) {
	step := fmt.Sprintf("create an indirection table of %d", len(entries))
	if bits.OnesCount(uint(len(entries))) != 1 {
		return nil, failed(step, syscall.EINVAL)
	}
	if c.c == nil || slices.ContainsFunc(entries, (*WQ).closed) {
		return nil, errClosed(step)
	}
	queues := make([]*C.struct_ibv_wq, len(entries))
	for i, wq := range entries {
		queues[i] = wq.c
	}
	var pin runtime.Pinner
	defer pin.Unpin()
	pin.Pin(&queues[0])
	attr := C.struct_ibv_rwq_ind_table_init_attr{log_ind_tbl_size: log2(len(queues)), ind_tbl: &queues[0]}
	table, errno := C.ibv_create_rwq_ind_table(c.c, &attr)
	if table == nil {
		return nil, failed(step, errno)
	}
	return &Table{object[C.struct_ibv_rwq_ind_table]{table, c}}, nil
}

// Close destroys the table.
func (t *Table) Close() error {
	return t.destroy("destroy an indirection table", func(c *C.struct_ibv_rwq_ind_table) C.int { return C.ibv_destroy_rwq_ind_table(c) })
}

// IPVersion is 4 or 6, or 0 for neither.
type IPVersion uint8

// Protocol is an IP protocol number, or 0 for none.
type Protocol uint8

// The headers that can be hashed and matched.
const (
	IPv4 IPVersion = 4
	IPv6 IPVersion = 6

	TCP Protocol = syscall.IPPROTO_TCP
	UDP Protocol = syscall.IPPROTO_UDP
)

// Hash says what a queue pair hashes: the addresses of one IP version and the
// ports of one protocol, which is all that Linux allows in one
// (create_rss_raw_qp_tir). The zero value needs a table of one entry.
type Hash struct {
	IP       IPVersion
	Protocol Protocol
	Inner    bool // of the packet inside a tunnel
}

func (h Hash) fields() C.uint64_t {
	const inner = 1 << 31 // IBV_RX_HASH_INNER
	return C.uint64_t(flagIf(h.IP == IPv4, C.IBV_RX_HASH_SRC_IPV4|C.IBV_RX_HASH_DST_IPV4) |
		flagIf(h.IP == IPv6, C.IBV_RX_HASH_SRC_IPV6|C.IBV_RX_HASH_DST_IPV6) |
		flagIf(h.Protocol == TCP, C.IBV_RX_HASH_SRC_PORT_TCP|C.IBV_RX_HASH_DST_PORT_TCP) |
		flagIf(h.Protocol == UDP, C.IBV_RX_HASH_SRC_PORT_UDP|C.IBV_RX_HASH_DST_PORT_UDP) |
		flagIf(h.Inner, inner))
}

// HashQPConfig describes a queue pair that spreads frames over a table.
type HashQPConfig struct {
	Port  PortNumber
	Table *Table
	Hash  Hash
	Key   [40]byte // of the Toeplitz hash
	// SelfLoopback is as in [QPConfig].
	SelfLoopback bool
}

// NewHashQP creates a queue pair that has no rings and no states, and serves
// only as the target of flows.
func (p *PD) NewHashQP(config HashQPConfig) (*QP, error) {
	if p.closed() || config.Table.closed() {
		return nil, errClosed("create a hashing queue pair")
	}
	flags := flagIf(config.Hash.Inner, C.MLX5DV_QP_CREATE_TUNNEL_OFFLOADS) |
		flagIf(config.SelfLoopback, C.MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC)
	key := config.Key
	qp, errno := C.rt_create_hash_qp(p.c, config.Table.c, (*C.uint8_t)(&key[0]), C.uint8_t(len(key)), config.Hash.fields(), flags)
	if qp == nil {
		return nil, failed("create a hashing queue pair", errno)
	}
	return &QP{object[C.struct_ibv_qp]{qp, p.context}, config.Port}, nil
}
