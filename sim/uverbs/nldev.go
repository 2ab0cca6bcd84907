package uverbs

// #include <infiniband/verbs.h>
// #include <rdma/ib_user_ioctl_verbs.h>
// #include <rdma/rdma_netlink.h>
import "C"

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/tap"
)

// This file answers RDMA netlink as drivers/infiniband/core/nldev.c in Linux does.

func (d *Device) answerRDMA(r netlinkRequest) ([]netlinkAnswer, unix.Errno) {
	const clientShift = 10 // RDMA_NL_GET_TYPE
	if r.kind>>clientShift != C.RDMA_NL_NLDEV {
		return nil, unix.EINVAL
	}
	command := r.kind & (1<<clientShift - 1)
	d.presence.Lock()
	defer d.presence.Unlock()
	named := d.index != 0 && r.number(C.RDMA_NLDEV_ATTR_DEV_INDEX) == d.index
	port := int(r.number(C.RDMA_NLDEV_ATTR_PORT_INDEX))
	hasPort := named && port >= 1 && port <= d.card.Config.Ports
	switch {
	case command == C.RDMA_NLDEV_CMD_SYS_GET:
		var answer netlinkAnswer
		answer.add(C.RDMA_NLDEV_SYS_ATTR_NETNS_MODE, nl.Uint8Attr(1)) // shared
		return []netlinkAnswer{answer}, 0
	case command == C.RDMA_NLDEV_CMD_GET && r.dump && d.index == 0:
		return nil, 0
	case command == C.RDMA_NLDEV_CMD_GET && (r.dump || named):
		return []netlinkAnswer{d.describeDevice()}, 0
	case command == C.RDMA_NLDEV_CMD_GET_CHARDEV && named && r.text(C.RDMA_NLDEV_ATTR_CHARDEV_TYPE) == "uverbs":
		answer := d.describeNode()
		d.runUdev()
		return []netlinkAnswer{answer}, 0
	case command == C.RDMA_NLDEV_CMD_PORT_GET && r.dump && named:
		var answers []netlinkAnswer
		for i := range d.card.Config.Ports {
			answers = append(answers, d.describePort(i+1, r.atHome))
		}
		return answers, 0
	case command == C.RDMA_NLDEV_CMD_PORT_GET && hasPort:
		return []netlinkAnswer{d.describePort(port, r.atHome)}, 0
	case command == C.RDMA_NLDEV_CMD_STAT_GET && hasPort && !r.dump && r.attributes[C.RDMA_NLDEV_ATTR_STAT_RES] == nil:
		return []netlinkAnswer{d.describeCounters(port)}, 0
	}
	return nil, unix.EINVAL
}

// runUdev gives a new device Config.UdevName.
func (d *Device) runUdev() {
	if !d.awaitsUdev {
		return
	}
	d.awaitsUdev = false
	if err := d.sysfs.rename(d.card.Config.UdevName); err != nil {
		d.card.Fail(fmt.Errorf("rename the device: %w", err))
	}
}

// aboutPort starts an answer with the device and a port. An answer about the whole
// device gives its last port, which is their number.
func (d *Device) aboutPort(port int) (answer netlinkAnswer) {
	name, _ := d.sysfs.name()
	answer.add(C.RDMA_NLDEV_ATTR_DEV_INDEX, nl.Uint32Attr(d.index))
	answer.add(C.RDMA_NLDEV_ATTR_DEV_NAME, nl.ZeroTerminated(name))
	answer.add(C.RDMA_NLDEV_ATTR_PORT_INDEX, nl.Uint32Attr(uint32(port)))
	return answer
}

func (d *Device) describeDevice() netlinkAnswer {
	answer := d.aboutPort(d.card.Config.Ports)
	guid, protocol := nl.Uint64Attr(binary.BigEndian.Uint64(nodeGUID[:])), "roce"
	if d.card.Config.InfiniBand {
		protocol = "ib"
	}
	answer.add(C.RDMA_NLDEV_ATTR_FW_VERSION, nl.ZeroTerminated(firmwareVersion(d.card.Features)))
	answer.add(C.RDMA_NLDEV_ATTR_NODE_GUID, guid)
	answer.add(C.RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, guid)
	answer.add(C.RDMA_NLDEV_ATTR_DEV_NODE_TYPE, nl.Uint8Attr(C.IBV_NODE_CA))
	answer.add(C.RDMA_NLDEV_ATTR_DEV_PROTOCOL, nl.ZeroTerminated(protocol))
	return answer
}

func (d *Device) describeNode() (answer netlinkAnswer) {
	_, node := d.sysfs.name()
	answer.add(C.RDMA_NLDEV_ATTR_CHARDEV, nl.Uint64Attr(unix.Mkdev(nodeMajor, uint32(firstNodeMinor+d.number))))
	answer.add(C.RDMA_NLDEV_ATTR_CHARDEV_ABI, nl.Uint64Attr(1))
	answer.add(C.RDMA_NLDEV_ATTR_CHARDEV_NAME, nl.ZeroTerminated(node))
	answer.add(C.RDMA_NLDEV_ATTR_UVERBS_DRIVER_ID, nl.Uint32Attr(C.RDMA_DRIVER_MLX5))
	return answer
}

func (d *Device) describePort(port int, atHome bool) netlinkAnswer {
	answer := d.aboutPort(port)
	d.card.Lock()
	state, physical := d.portState(port)
	d.card.Unlock()
	answer.add(C.RDMA_NLDEV_ATTR_PORT_STATE, nl.Uint8Attr(state))
	answer.add(C.RDMA_NLDEV_ATTR_PORT_PHYS_STATE, nl.Uint8Attr(physical))
	var n *netdev
	switch {
	case port == d.card.Config.Port:
		// That of a hardware bond is a member (mlx5_lag_active_backup_get_netdev), not the bond.
		n = cmp.Or(d.active, d.netdevs[0])
	case port <= len(d.representors):
		n = d.representors[port-1]
	}
	if n == nil || !atHome {
		return answer
	}
	if attrs, _ := tap.Attributes(d.links, n.Index); attrs != nil {
		answer.add(C.RDMA_NLDEV_ATTR_NDEV_INDEX, nl.Uint32Attr(uint32(attrs.Index)))
		answer.add(C.RDMA_NLDEV_ATTR_NDEV_NAME, nl.ZeroTerminated(attrs.Name))
	}
	return answer
}

func (d *Device) describeCounters(port int) netlinkAnswer {
	var outOfBuffer uint64
	if port == d.card.Config.Port {
		d.card.Lock()
		outOfBuffer = d.card.OutOfBuffer
		d.card.Unlock()
	}
	counters := nl.NewRtAttr(C.RDMA_NLDEV_ATTR_STAT_HWCOUNTERS|unix.NLA_F_NESTED, nil)
	add := func(name string, value uint64) {
		entry := counters.AddRtAttr(C.RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY|unix.NLA_F_NESTED, nil)
		entry.AddRtAttr(C.RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME, nl.ZeroTerminated(name))
		entry.AddRtAttr(C.RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE, nl.Uint64Attr(value))
	}
	// These are basic_q_cnts in Linux.
	add("rx_write_requests", 0)
	add("rx_read_requests", 0)
	add("rx_atomic_requests", 0)
	add("rx_dct_connect", 0)
	add("out_of_buffer", outOfBuffer)
	return append(d.aboutPort(port), counters.Serialize()...)
}
