// Package devlink reads a card's parameters, as `devlink dev param show` does. That needs no privilege.
package devlink

import (
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/verbs"
)

// Device is devlink's name for a function, such as pci and 0000:3b:00.0.
type Device struct{ Bus, Name string }

func (d Device) String() string { return d.Bus + "/" + d.Name }

// Parameter reads a number that has one value. It fails if the device lacks the
// parameter, or belongs to another network namespace.
func (d Device) Parameter(name string) (value uint32, err error) {
	reply, err := d.getParameter(name)
	if err != nil {
		return 0, fmt.Errorf("read the parameter %s of %s: %w", name, d, err)
	}
	reply = rtnl.AttributeValue(reply, unix.GENL_HDRLEN, unix.DEVLINK_ATTR_PARAM)
	reply = rtnl.AttributeValue(reply, 0, unix.DEVLINK_ATTR_PARAM_VALUES_LIST)
	reply = rtnl.AttributeValue(reply, 0, unix.DEVLINK_ATTR_PARAM_VALUE)
	value, found := rtnl.Uint32Attribute(reply, 0, unix.DEVLINK_ATTR_PARAM_VALUE_DATA)
	if !found {
		return 0, fmt.Errorf("the parameter %s of %s has no number: %w", name, d, unix.EBADMSG)
	}
	return value, nil
}

func (d Device) getParameter(name string) ([]byte, error) {
	fd, err := verbs.OpenGenericNetlink()
	if err != nil {
		return nil, err
	}
	conn := rtnl.NewConn(fd)
	defer conn.Close()
	if err := unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 5}); err != nil {
		return nil, err
	}
	reply, err := ask(conn, unix.GENL_ID_CTRL, unix.CTRL_CMD_GETFAMILY, text(unix.CTRL_ATTR_FAMILY_NAME, unix.DEVLINK_GENL_NAME))
	if err != nil {
		return nil, err
	}
	family := rtnl.AttributeValue(reply, unix.GENL_HDRLEN, unix.CTRL_ATTR_FAMILY_ID)
	if len(family) != 2 {
		return nil, unix.EBADMSG
	}
	return ask(conn, int(nl.NativeEndian().Uint16(family)), unix.DEVLINK_CMD_PARAM_GET,
		text(unix.DEVLINK_ATTR_BUS_NAME, d.Bus), text(unix.DEVLINK_ATTR_DEV_NAME, d.Name), text(unix.DEVLINK_ATTR_PARAM_NAME, name))
}

func ask(conn *rtnl.Conn, family int, command byte, arguments ...nl.NetlinkRequestData) ([]byte, error) {
	const version = 1
	replies, err := conn.Execute(family, unix.NLM_F_ACK, 0, append([]nl.NetlinkRequestData{rtnl.RawPart{command, version, 0, 0}}, arguments...)...)
	if err != nil || len(replies) == 0 {
		return nil, err
	}
	return replies[0], nil
}

func text(attribute int, value string) *nl.RtAttr {
	return nl.NewRtAttr(attribute, nl.ZeroTerminated(value))
}
