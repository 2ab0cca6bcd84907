package uverbs

// #include <infiniband/verbs.h>
// #include <rdma/ib_user_verbs.h>
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/packet"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

var errUnsupportedSpec = errors.New("the model lacks this flow specification")

// createFlow makes the checks of ib_uverbs_ex_create_flow and mlx5_ib_create_flow in Linux.
func (d *Device) createFlow(r *request) unix.Errno {
	const specsAt = C.sizeof_struct_ib_uverbs_create_flow
	args := arguments[C.struct_ib_uverbs_create_flow](r)
	attr := &args.flow_attr
	f := &flow{
		qp: r.qps[handle(args.qp_handle)], port: int(attr.port), priority: int(attr.priority),
		dontTrap: attr.flags&C.IBV_FLOW_ATTR_FLAGS_DONT_TRAP != 0,
	}
	catchAll := attr._type == C.IBV_FLOW_ATTR_ALL_DEFAULT || attr._type == C.IBV_FLOW_ATTR_MC_DEFAULT
	switch {
	case !r.process.capable(unix.CAP_NET_RAW):
		return unix.EPERM
	case f.qp == nil:
		return d.unknownHandle(r)
	case attr.flags&^C.IBV_FLOW_ATTR_FLAGS_DONT_TRAP != 0 || attr._type > C.IBV_FLOW_ATTR_SNIFFER:
		return d.refuse(r, unix.EINVAL, simctl.BadRule, "type %d with flags %#x", attr._type, attr.flags)
	case f.dontTrap && catchAll:
		return d.refuse(r, unix.EINVAL, simctl.BadRule, "a default rule cannot be DONT_TRAP")
	case f.port < 1 || f.port > d.card.Config.Ports:
		return d.refuse(r, unix.EINVAL, simctl.BadRule, "the device has no port %d", f.port)
	case f.priority >= d.card.Features.Priorities:
		return d.refuse(r, unix.ENOMEM, simctl.BadRule, "priority %d, and the kernel has %d", f.priority, d.card.Features.Priorities)
	case !f.qp.receives():
		return d.refuse(r, unix.EINVAL, simctl.BadRule, "QP %#x has no receive queue", f.qp.number)
	case len(r.core) < specsAt+int(attr.size):
		return unix.EINVAL
	}
	multicastOnly, err := f.parseSpecs(r.core[specsAt:][:attr.size], int(attr.num_of_specs), r.counters)
	switch {
	case errors.Is(err, errUnsupportedSpec), f.mask.HasInner() && !d.card.Features.ReceiveOffloads:
		return unix.EOPNOTSUPP
	case err != nil:
		return d.refuse(r, unix.EINVAL, simctl.BadRule, "%v", err)
	case f.dontTrap && d.card.Strikes(simctl.RefuseDontTrap, 0):
		return unix.EOPNOTSUPP
	}
	if attr._type != C.IBV_FLOW_ATTR_NORMAL {
		// create_leftovers_rule and create_sniffer_rule ignore the specifications.
		f.drop, f.counts, f.tag = false, false, 0
	}
	// get_flow_table and ib_prio_to_core_prio.
	switch {
	case attr._type == C.IBV_FLOW_ATTR_SNIFFER:
		f.table, f.value, f.mask = snifferTable, nic.Match{}, nic.Match{}
	case catchAll:
		f.table, f.value, f.mask = leftoversTable, nic.Match{}, nic.Match{}
		if attr._type == C.IBV_FLOW_ATTR_MC_DEFAULT {
			f.value[nic.MatchDstMAC], f.mask[nic.MatchDstMAC] = 1, 1
		}
	case f.dontTrap:
		f.table = 2 * f.priority
	case multicastOnly:
		f.table = multicastTable
	default:
		f.table = 2*f.priority + 1
	}
	if errno := d.takeActions(r, f); errno != 0 {
		return errno
	}
	f.id = d.nextSerial()
	r.flows[handle(f.id)] = f
	f.qp.flows++
	d.install(f)
	return r.respond(bytesOf(&C.struct_ib_uverbs_create_flow_resp{flow_handle: C.__u32(f.id)}), nil)
}

// takeActions checks that the card can do what a rule asks, and takes its counters into use.
func (d *Device) takeActions(r *request, f *flow) (errno unix.Errno) {
	var points []counterPoint
	if f.counts {
		if points, errno = d.pointsFor(r, f.counters); errno != 0 {
			return errno
		}
	}
	switch e := d.findEntry(f); {
	case e != nil && (f.drop != e.Drop || f.tag != e.Tag):
		// check_conflicting_ftes.
		return d.refuse(r, unix.EEXIST, simctl.BadRule, "an identical rule has another action or tag")
	case e != nil && e.Counter != nil && f.counts:
		// mlx5_cmd_set_fte, with a log_max_flow_counter of 0. Even the same counter would be
		// a second one, since mlx5_flow_dests_cmp finds no two counters equal.
		return unix.EINVAL
	case f.drop && !d.card.Features.DropAction:
		// The kernel leaves it to the firmware to refuse the entry (cmd_status_to_err).
		return unix.EINVAL
	}
	if f.counts {
		f.counters.points = points
	}
	if f.counters != nil {
		f.counters.flows++
	}
	return 0
}

func (d *Device) destroyFlow(r *request) unix.Errno {
	h := handle(arguments[C.struct_ib_uverbs_destroy_flow](r).flow_handle)
	f := r.flows[h]
	if f == nil {
		return d.unknownHandle(r)
	}
	if !r.Dead {
		d.uninstall(f)
	}
	if f.counters != nil {
		f.counters.release()
	}
	f.qp.flows--
	delete(r.flows, h)
	return 0
}

// parseSpecs fills in the rule's match and actions. multicastOnly is flow_is_multicast_only.
func (f *flow) parseSpecs(specs []byte, count int, known map[handle]*counters) (multicastOnly bool, err error) {
	const headerSize = C.sizeof_struct_ib_uverbs_flow_spec_hdr
	for i := range count {
		header := decode[C.struct_ib_uverbs_flow_spec_hdr](specs)
		if header.size < headerSize || int(header.size) > len(specs) {
			return false, fmt.Errorf("specification %d has a size of %d", i, header.size)
		}
		if err := f.parseSpec(header._type, specs[headerSize:header.size], known); err != nil {
			return false, err
		}
		if i == 0 {
			multicastOnly = f.value[nic.MatchDstMAC]&f.mask[nic.MatchDstMAC]&1 != 0 ||
				header._type == C.IBV_FLOW_SPEC_IPV4 && f.value[nic.MatchDstIPv4]&f.mask[nic.MatchDstIPv4]>>4 == 0xe
		}
		specs = specs[header.size:]
	}
	for i := range f.value {
		// check_valid_spec in mlx5_core.
		if f.value[i]&^f.mask[i] != 0 {
			return false, errors.New("the value has bits outside the mask")
		}
	}
	for _, layer := range []int{0, nic.MatchInner} {
		// is_valid_ethertype.
		value, mask := binary.BigEndian.Uint16(f.value[layer+nic.MatchEtherType:]), binary.BigEndian.Uint16(f.mask[layer+nic.MatchEtherType:])
		version := f.value.IPVersion(layer)
		if version != 0 && mask != 0 && (mask != 0xffff || value != map[byte]uint16{4: packet.TypeIPv4, 6: packet.TypeIPv6}[version]) {
			return false, fmt.Errorf("ethertype %#04x/%#04x contradicts the IPv%d specification", value, mask, version)
		}
	}
	return multicastOnly, nil
}

// parseSpec is parse_flow_attr. The body of a match is a value and then a mask.
func (f *flow) parseSpec(kind C.__u32, body []byte, known map[handle]*counters) error {
	layer := 0
	if kind&C.IBV_FLOW_SPEC_INNER != 0 {
		layer, kind = nic.MatchInner, kind&^C.IBV_FLOW_SPEC_INNER
	}
	value, mask := body[:len(body)/2], body[len(body)/2:]
	set := func(field int, value, mask []byte) {
		copy(f.value[layer+field:], value)
		copy(f.mask[layer+field:], mask)
	}
	setFlags := func(value, mask byte) {
		f.value[layer+nic.MatchFlags] = f.value[layer+nic.MatchFlags]&^mask | value
		f.mask[layer+nic.MatchFlags] |= mask
	}
	setProto := func(value, mask C.__u8) error {
		if mask == 0 {
			return nil
		}
		if old := f.mask[layer+nic.MatchProto]; old != 0 && (old != byte(mask) || f.value[layer+nic.MatchProto] != byte(value)) {
			return errors.New("two specifications name different IP protocols")
		}
		set(nic.MatchProto, bytesOf(&value), bytesOf(&mask))
		return nil
	}
	switch kind {
	case C.IBV_FLOW_SPEC_ETH:
		v, m := decode[C.struct_ib_uverbs_flow_eth_filter](value), decode[C.struct_ib_uverbs_flow_eth_filter](mask)
		set(nic.MatchDstMAC, bytesOf(&v.dst_mac), bytesOf(&m.dst_mac))
		set(nic.MatchSrcMAC, bytesOf(&v.src_mac), bytesOf(&m.src_mac))
		set(nic.MatchEtherType, bytesOf(&v.ether_type), bytesOf(&m.ether_type))
		if m.vlan_tag != 0 {
			set(nic.MatchTCI, bytesOf(&v.vlan_tag), bytesOf(&m.vlan_tag))
			setFlags(nic.FlagCTag, nic.FlagCTag)
		}
	case C.IBV_FLOW_SPEC_IPV4:
		v, m := decode[C.struct_ib_uverbs_flow_ipv4_filter](value), decode[C.struct_ib_uverbs_flow_ipv4_filter](mask)
		if m.ttl != 0 || m.flags != 0 {
			return errUnsupportedSpec
		}
		setFlags(4<<nic.VersionShift, nic.FlagsVersion)
		set(nic.MatchSrcIPv4, bytesOf(&v.src_ip), bytesOf(&m.src_ip))
		set(nic.MatchDstIPv4, bytesOf(&v.dst_ip), bytesOf(&m.dst_ip))
		set(nic.MatchClass, bytesOf(&v.tos), bytesOf(&m.tos))
		return setProto(v.proto, m.proto)
	case C.IBV_FLOW_SPEC_IPV6:
		v, m := decode[C.struct_ib_uverbs_flow_ipv6_filter](value), decode[C.struct_ib_uverbs_flow_ipv6_filter](mask)
		if m.hop_limit != 0 || m.flow_label != 0 {
			return errUnsupportedSpec
		}
		setFlags(6<<nic.VersionShift, nic.FlagsVersion)
		set(nic.MatchSrcIPv6, bytesOf(&v.src_ip), bytesOf(&m.src_ip))
		set(nic.MatchDstIPv6, bytesOf(&v.dst_ip), bytesOf(&m.dst_ip))
		set(nic.MatchClass, bytesOf(&v.traffic_class), bytesOf(&m.traffic_class))
		return setProto(v.next_hdr, m.next_hdr)
	case C.IBV_FLOW_SPEC_TCP, C.IBV_FLOW_SPEC_UDP:
		v, m := decode[C.struct_ib_uverbs_flow_tcp_udp_filter](value), decode[C.struct_ib_uverbs_flow_tcp_udp_filter](mask)
		ports, proto := nic.MatchTCPPorts, C.__u8(packet.TCP)
		if kind == C.IBV_FLOW_SPEC_UDP {
			ports, proto = nic.MatchUDPPorts, packet.UDP
		}
		set(ports, bytesOf(&v.src_port), bytesOf(&m.src_port))
		set(ports+2, bytesOf(&v.dst_port), bytesOf(&m.dst_port))
		return setProto(proto, 0xff)
	case C.IBV_FLOW_SPEC_VXLAN_TUNNEL:
		v, m := decode[C.struct_ib_uverbs_flow_tunnel_filter](value), decode[C.struct_ib_uverbs_flow_tunnel_filter](mask)
		layer = 0 // the identifier belongs to neither layer
		set(nic.MatchVNI, bytesOf(&v.tunnel_id)[1:], bytesOf(&m.tunnel_id)[1:])
	case C.IBV_FLOW_SPEC_ACTION_TAG:
		f.tag = *decode[uint32](body) & 0xffffff
	case C.IBV_FLOW_SPEC_ACTION_DROP:
		f.drop = true
	case C.IBV_FLOW_SPEC_ACTION_COUNT:
		if f.counts {
			return errors.New("the rule has two count actions")
		}
		f.counters, f.counts = known[*decode[handle](body)], true
		if f.counters == nil {
			return errors.New("the rule names counters that this context does not have")
		}
	default:
		return errUnsupportedSpec
	}
	return nil
}
