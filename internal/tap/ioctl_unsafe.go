package tap

import (
	"structs"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/rtnl"
)

// hardwareAddressRequest is struct ifreq holding ifr_hwaddr.
type hardwareAddressRequest struct {
	_      structs.HostLayout
	_      [unix.IFNAMSIZ]byte
	family uint16
	mac    [6]byte
	_      [16]byte
}

func setHardwareAddress(fd int, mac [6]byte) error {
	request := hardwareAddressRequest{family: unix.ARPHRD_ETHER, mac: mac}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCSIFHWADDR, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return errno
	}
	return nil
}

// routeRequest is struct in6_rtmsg of include/uapi/linux/ipv6_route.h.
type routeRequest struct {
	_           structs.HostLayout
	destination [16]byte
	_           [32]byte
	_           uint32
	bits        uint16
	_           uint16
	metric      uint32
	expires     uint
	flags       uint32
	index       int32
}

// addAdvertisedRoute adds a route that the kernel takes for one of its own from
// an advertisement. Netlink cannot set the flags for that.
func addAdvertisedRoute(index int, route rtnl.AdvertisedRoute) error {
	const addrconf, prefix, expires = 0x00040000, 0x00080000, 0x00400000 // RTF_ADDRCONF, RTF_PREFIX_RT, RTF_EXPIRES
	request := routeRequest{
		destination: route.Prefix.Addr().As16(), bits: uint16(route.Prefix.Bits()), metric: route.Metric,
		expires: uint(route.Expires), flags: unix.RTF_UP | addrconf | prefix, index: int32(index),
	}
	if route.Expires != 0 {
		request.flags |= expires
	}
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCADDRT, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return errno
	}
	return nil
}
