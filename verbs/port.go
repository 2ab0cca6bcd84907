package verbs

// #include "verbs.h"
import "C"

// PortNumber names a port of a device, counting from 1.
type PortNumber uint8

// PortState is what a port reports of itself.
type PortState struct {
	Active   bool
	Ethernet bool // the link layer; otherwise InfiniBand
	// Lanes and LaneMbps multiply to the speed; 0 if the code is unknown.
	Lanes, LaneMbps int
}

// The codes of active_width and active_speed: enum ib_port_width and enum
// ib_port_speed in Linux's include/rdma/ib_verbs.h.
var (
	lanesByCode    = map[C.uint32_t]int{1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
	laneMbpsByCode = map[C.uint32_t]int{
		1: 2_500, 2: 5_000, 4: 10_000, 8: 10_000, 16: 14_000, 32: 25_000, 64: 50_000, 128: 100_000, 256: 200_000,
	}
)

// QueryPort reads a port's state.
func (c *Context) QueryPort(port PortNumber) (PortState, error) {
	if c.c == nil {
		return PortState{}, errClosed("query the port")
	}
	var reply C.struct_rt_port
	if err := check("query the port", C.rt_query_port(c.c, C.uint8_t(port), &reply)); err != nil {
		return PortState{}, err
	}
	return PortState{
		Active:   reply.active != 0,
		Ethernet: reply.ethernet != 0,
		Lanes:    lanesByCode[reply.width],
		LaneMbps: laneMbpsByCode[reply.speed],
	}, nil
}
