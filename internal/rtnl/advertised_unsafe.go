package rtnl

import (
	"structs"
	"unsafe"

	"golang.org/x/sys/unix"
)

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

// addAdvertisedRoute adds a route that the kernel takes for one of its own from an
// advertisement. The next advertisement then renews it, and does not add another at
// metric 256 (addrconf_prefix_rcv). Netlink cannot set the flags for that.
func addAdvertisedRoute(route Route, metric uint32) error {
	const addrconf, prefix, expires = 0x00040000, 0x00080000, 0x00400000 // RTF_ADDRCONF, RTF_PREFIX_RT, RTF_EXPIRES
	request := routeRequest{
		destination: route.Destination.Addr().As16(), bits: uint16(route.Destination.Bits()), metric: metric,
		flags: unix.RTF_UP | addrconf | prefix, index: int32(route.Hops[0].Link),
	}
	if route.Expires != 0 {
		request.expires, request.flags = uint(max(route.Expires, 1)), request.flags|expires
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
