package uverbs

// #include <infiniband/verbs.h>
// #include <rdma/ib_user_ioctl_cmds.h>
// #include <rdma/mlx5-abi.h>
import "C"

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// This file follows core/uverbs_std_types_counters.c and hw/mlx5/counters.c in
// Linux's drivers/infiniband.

// counters is a verbs counters object. Its counts outlast the flows that use it.
type counters struct {
	nic.FlowCounter
	flows int
	// points come with the first flow, and go with the last.
	points []counterPoint
}

// counterPoint says that packets, or bytes, are added at an index of what is read.
type counterPoint = C.struct_mlx5_ib_flow_counters_desc

// createCounters asks nothing of the firmware, so it succeeds on any card.
func (d *Device) createCounters(r *request) unix.Errno {
	result := r.attribute(C.UVERBS_ATTR_CREATE_COUNTERS_HANDLE)
	if result == nil {
		return unix.EINVAL
	}
	h := handle(d.nextSerial())
	r.counters[h] = &counters{}
	setValue(result, uint64(h))
	return 0
}

func (d *Device) destroyCounters(r *request) unix.Errno {
	h := r.handleIn(C.UVERBS_ATTR_DESTROY_COUNTERS_HANDLE)
	switch c := r.counters[h]; {
	case c == nil:
		return d.unknownHandle(r)
	case c.flows > 0:
		return d.refuse(r, unix.EBUSY, simctl.DestroyOrder, "%d rules use the counters", c.flows)
	}
	delete(r.counters, h)
	return 0
}

// readCounters always asks the card: mlx5_ib ignores IBV_READ_COUNTERS_ATTR_PREFER_CACHED.
func (d *Device) readCounters(r *request) unix.Errno {
	c := r.counters[r.handleIn(C.UVERBS_ATTR_READ_COUNTERS_HANDLE)]
	buffer, flags := r.attribute(C.UVERBS_ATTR_READ_COUNTERS_BUFF), r.attribute(C.UVERBS_ATTR_READ_COUNTERS_FLAGS)
	switch {
	case c == nil:
		return d.unknownHandle(r)
	case buffer == nil, flags != nil && uint32(valueOf(flags))&^C.IBV_READ_COUNTERS_ATTR_PREFER_CACHED != 0:
		return d.refuse(r, unix.EINVAL, simctl.BadCommand, "it has no buffer, or unknown flags")
	case len(c.points) == 0:
		return d.refuse(r, unix.EINVAL, simctl.BadState, "no rule uses the counters")
	}
	values := make([]uint64, int(buffer.len)/sizeOf[uint64]())
	for _, point := range c.points {
		switch {
		case int(point.index) >= len(values):
			return d.refuse(r, unix.EINVAL, simctl.BadCommand, "a point has index %d, and the buffer %d values", point.index, len(values))
		case point.description == C.IBV_COUNTER_PACKETS:
			values[point.index] += c.Packets
		default:
			values[point.index] += c.Octets
		}
	}
	encoded, _ := binary.Append(nil, binary.NativeEndian, values)
	if !addressSpace(r.PID).Write(valueOf(buffer), encoded) {
		return unix.EFAULT
	}
	return 0
}

// pointsFor returns the points that counters will have once a new flow uses them,
// as mlx5_ib_flow_counters_set_data does.
func (d *Device) pointsFor(r *request, c *counters) ([]counterPoint, unix.Errno) {
	const maxPoints = 8191 // MAX_COUNTERS_NUM
	var points []counterPoint
	if decode[C.struct_mlx5_ib_create_flow](r.driver).ncounters_data != 0 {
		data := r.driver[min(len(r.driver), C.sizeof_struct_mlx5_ib_create_flow):]
		count := int(decode[C.struct_mlx5_ib_flow_counters_data](data).ncounters)
		if count == 0 || count > maxPoints {
			return nil, d.refuse(r, unix.EINVAL, simctl.BadRule, "the counters have %d points", count)
		}
		encoded := make([]byte, count*sizeOf[counterPoint]())
		if !addressSpace(r.PID).Read(*decode[uint64](data), encoded) {
			return nil, unix.EFAULT
		}
		for point := range slices.Chunk(encoded, sizeOf[counterPoint]()) {
			points = append(points, *decode[counterPoint](point))
		}
	}
	switch {
	case !d.card.Features.FlowCounters:
		// The firmware refuses ALLOC_FLOW_COUNTER (cmd_status_to_err).
		return nil, unix.EINVAL
	case (points == nil) == (c.points == nil):
		return nil, d.refuse(r, unix.EINVAL, simctl.BadRule, "the first rule of a counters object, and no other, brings its points")
	case slices.ContainsFunc(points, func(p counterPoint) bool { return p.description > C.IBV_COUNTER_BYTES }):
		return nil, d.refuse(r, unix.EINVAL, simctl.BadRule, "a point counts neither packets nor bytes")
	}
	return append(points, c.points...), 0
}

// release ends one flow's use.
func (c *counters) release() {
	c.flows--
	if c.flows == 0 {
		c.points = nil
	}
}
