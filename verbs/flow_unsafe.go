package verbs

// #include "verbs.h"
import "C"

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
	"syscall"
	"unsafe"
)

// Rule says which frames a queue pair gets. Zero fields match anything.
type Rule struct {
	// Priority orders the rules; lower is searched first.
	Priority uint16
	// Copy delivers a copy and lets the search go on (IBV_FLOW_ATTR_FLAGS_DONT_TRAP).
	// Otherwise the frame is taken from all later rules and from the host.
	Copy bool
	// Drop has the card discard the frame, and gives the queue pair nothing.
	Drop bool
	// Counter, if set, counts the frames that match.
	Counter *Counter

	Destination, DestinationMask [6]byte
	VLAN                         uint16

	// Outer matches the frame's own packet, and Inner the one inside VXLAN.
	Outer, Inner Match
}

// Match is the part of a [Rule] above Ethernet. The other fields need IP, and
// Port needs Protocol.
type Match struct {
	IP       IPVersion
	Address  netip.Addr // the destination
	Protocol Protocol
	Port     uint16 // the destination
}

// Flow is a rule that is installed in the card.
type Flow struct {
	object[C.struct_ibv_flow]
}

// specs is the list of match specifications behind a struct ibv_flow_attr.
type specs struct {
	bytes []byte
	count C.uint8_t
}

func bytesOf[T any](v *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)) }

func (s *specs) add(spec []byte) {
	s.bytes = append(s.bytes, spec...)
	s.count++
}

func networkOrder(v uint16) C.uint16_t { return C.uint16_t(bits.ReverseBytes16(v)) }

func (s *specs) addEthernet(r Rule) {
	spec := C.struct_ibv_flow_spec_eth{_type: C.IBV_FLOW_SPEC_ETH, size: C.sizeof_struct_ibv_flow_spec_eth}
	for i, mask := range r.DestinationMask {
		spec.val.dst_mac[i], spec.mask.dst_mac[i] = C.uint8_t(r.Destination[i]&mask), C.uint8_t(mask)
	}
	if r.VLAN != 0 {
		spec.val.vlan_tag, spec.mask.vlan_tag = networkOrder(r.VLAN), networkOrder(0x0fff)
	}
	switch r.Outer.IP {
	case IPv4:
		spec.val.ether_type, spec.mask.ether_type = networkOrder(syscall.ETH_P_IP), 0xffff
	case IPv6:
		spec.val.ether_type, spec.mask.ether_type = networkOrder(syscall.ETH_P_IPV6), 0xffff
	}
	s.add(bytesOf(&spec))
}

// addPacket adds the IP and transport specifications of m. layer is 0 or
// IBV_FLOW_SPEC_INNER.
func (s *specs) addPacket(m Match, layer C.enum_ibv_flow_spec_type) {
	switch m.IP {
	case IPv4:
		spec := C.struct_ibv_flow_spec_ipv4{_type: C.IBV_FLOW_SPEC_IPV4 | layer, size: C.sizeof_struct_ibv_flow_spec_ipv4}
		if m.Address.Is4() {
			spec.val.dst_ip, spec.mask.dst_ip = C.uint32_t(binary.NativeEndian.Uint32(m.Address.AsSlice())), 0xffffffff
		}
		s.add(bytesOf(&spec))
	case IPv6:
		spec := C.struct_ibv_flow_spec_ipv6{_type: C.IBV_FLOW_SPEC_IPV6 | layer, size: C.sizeof_struct_ibv_flow_spec_ipv6}
		for i, b := range m.Address.AsSlice() {
			spec.val.dst_ip[i], spec.mask.dst_ip[i] = C.uint8_t(b), 0xff
		}
		s.add(bytesOf(&spec))
	}
	if m.Protocol == 0 {
		return
	}
	spec := C.struct_ibv_flow_spec_tcp_udp{_type: C.IBV_FLOW_SPEC_TCP | layer, size: C.sizeof_struct_ibv_flow_spec_tcp_udp}
	if m.Protocol == UDP {
		spec._type = C.IBV_FLOW_SPEC_UDP | layer
	}
	if m.Port != 0 {
		spec.val.dst_port, spec.mask.dst_port = networkOrder(m.Port), 0xffff
	}
	s.add(bytesOf(&spec))
}

// NewFlow steers the frames that match a rule to the queue pair. It needs
// CAP_NET_RAW.
func (q *QP) NewFlow(r Rule) (*Flow, error) {
	if q.closed() || r.Counter != nil && r.Counter.closed() {
		return nil, errClosed("create a flow rule")
	}
	var s specs
	s.addEthernet(r)
	s.addPacket(r.Outer, 0)
	if r.Inner != (Match{}) {
		s.add(bytesOf(&C.struct_ibv_flow_spec_tunnel{_type: C.IBV_FLOW_SPEC_VXLAN_TUNNEL, size: C.sizeof_struct_ibv_flow_spec_tunnel}))
		s.addPacket(r.Inner, C.IBV_FLOW_SPEC_INNER)
	}
	if r.Drop {
		s.add(bytesOf(&C.struct_ibv_flow_spec_action_drop{_type: C.IBV_FLOW_SPEC_ACTION_DROP, size: C.sizeof_struct_ibv_flow_spec_action_drop}))
	}
	if r.Counter != nil {
		s.add(bytesOf(&C.struct_ibv_flow_spec_counter_action{
			_type: C.IBV_FLOW_SPEC_ACTION_COUNT, size: C.sizeof_struct_ibv_flow_spec_counter_action, counters: r.Counter.c,
		}))
	}
	attr := C.struct_ibv_flow_attr{
		_type:        C.IBV_FLOW_ATTR_NORMAL,
		size:         C.uint16_t(C.sizeof_struct_ibv_flow_attr + len(s.bytes)),
		priority:     C.uint16_t(r.Priority),
		num_of_specs: s.count,
		port:         C.uint8_t(q.port),
		flags:        flagIf(r.Copy, C.IBV_FLOW_ATTR_FLAGS_DONT_TRAP),
	}
	request := C.CBytes(append(bytesOf(&attr), s.bytes...))
	defer C.free(request)
	flow, errno := C.ibv_create_flow(q.c, (*C.struct_ibv_flow_attr)(request))
	if flow == nil {
		return nil, failed("create a flow rule", errno)
	}
	return &Flow{object[C.struct_ibv_flow]{flow, q.context}}, nil
}

// Close removes the rule.
func (f *Flow) Close() error {
	return f.destroy("destroy a flow rule", func(c *C.struct_ibv_flow) C.int { return C.ibv_destroy_flow(c) })
}
