package uverbs

import (
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/shim"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// This file answers generic netlink for the family "devlink", and of that only for
// the parameter max_macs, as net/devlink/param.c and mlx5/core/devlink.c in Linux do.

const (
	devlinkBus = "pci"
	maxMACs    = "max_macs"
)

func genericAnswer(command, version uint8) netlinkAnswer {
	return bytesOf(&unix.Genlmsghdr{Cmd: command, Version: version})
}

func (d *Device) answerGeneric(r netlinkRequest) ([]netlinkAnswer, unix.Errno) {
	switch command := decode[unix.Genlmsghdr](r.header).Cmd; {
	case r.kind == unix.GENL_ID_CTRL && command == unix.CTRL_CMD_GETFAMILY && r.text(unix.CTRL_ATTR_FAMILY_NAME) == unix.DEVLINK_GENL_NAME:
		return []netlinkAnswer{describeDevlink()}, 0
	case r.kind != shim.DevlinkFamily:
		return nil, unix.ENOENT
	case command == unix.DEVLINK_CMD_PARAM_GET:
		return d.getParameter(r)
	}
	return nil, unix.EOPNOTSUPP
}

// describeDevlink is ctrl_fill_info in Linux, without the lists of commands and groups.
func describeDevlink() netlinkAnswer {
	const controlVersion = 2
	answer := genericAnswer(unix.CTRL_CMD_NEWFAMILY, controlVersion)
	answer.add(unix.CTRL_ATTR_FAMILY_NAME, nl.ZeroTerminated(unix.DEVLINK_GENL_NAME))
	answer.add(unix.CTRL_ATTR_FAMILY_ID, nl.Uint16Attr(shim.DevlinkFamily))
	answer.add(unix.CTRL_ATTR_VERSION, nl.Uint32Attr(unix.DEVLINK_GENL_VERSION))
	answer.add(unix.CTRL_ATTR_HDRSIZE, nl.Uint32Attr(0))
	answer.add(unix.CTRL_ATTR_MAXATTR, nl.Uint32Attr(unix.DEVLINK_ATTR_MAX))
	return answer
}

func (d *Device) getParameter(r netlinkRequest) ([]netlinkAnswer, unix.Errno) {
	d.presence.Lock()
	defer d.presence.Unlock()
	// A devlink instance is seen from one namespace only (devlink_get_from_attrs_lock).
	visible, hasParameter := r.atHome && len(d.netdevs) > 0, !d.card.Config.NoMaxMACs
	bus, device := r.text(unix.DEVLINK_ATTR_BUS_NAME), r.text(unix.DEVLINK_ATTR_DEV_NAME)
	switch {
	case r.dump && visible && hasParameter:
	case r.dump:
		return nil, 0
	case bus == "" || device == "":
		return nil, unix.EINVAL
	case !visible || bus != devlinkBus || device != simctl.PCIAddress:
		return nil, unix.ENODEV
	case !hasParameter || r.text(unix.DEVLINK_ATTR_PARAM_NAME) != maxMACs:
		return nil, unix.EINVAL
	}
	return []netlinkAnswer{describeMaxMACs(d.card.Config.Limits.UnicastList)}, 0
}

// describeMaxMACs is devlink_nl_param_fill, whose nests lack NLA_F_NESTED.
func describeMaxMACs(places int) netlinkAnswer {
	const typeU32 = 3 // NLA_U32
	var value, values, parameter netlinkAnswer
	value.add(unix.DEVLINK_ATTR_PARAM_VALUE_CMODE, nl.Uint8Attr(unix.DEVLINK_PARAM_CMODE_DRIVERINIT))
	value.add(unix.DEVLINK_ATTR_PARAM_VALUE_DATA, nl.Uint32Attr(uint32(places)))
	values.add(unix.DEVLINK_ATTR_PARAM_VALUE, value)
	parameter.add(unix.DEVLINK_ATTR_PARAM_NAME, nl.ZeroTerminated(maxMACs))
	parameter.add(unix.DEVLINK_ATTR_PARAM_GENERIC, nil)
	parameter.add(unix.DEVLINK_ATTR_PARAM_TYPE, nl.Uint8Attr(typeU32))
	parameter.add(unix.DEVLINK_ATTR_PARAM_VALUES_LIST, values)

	answer := genericAnswer(unix.DEVLINK_CMD_PARAM_GET, unix.DEVLINK_GENL_VERSION)
	answer.add(unix.DEVLINK_ATTR_BUS_NAME, nl.ZeroTerminated(devlinkBus))
	answer.add(unix.DEVLINK_ATTR_DEV_NAME, nl.ZeroTerminated(simctl.PCIAddress))
	answer.add(unix.DEVLINK_ATTR_PARAM, parameter)
	return answer
}
