package verbs

// #include <linux/netlink.h>
// #include <sys/socket.h>
import "C"

// OpenNetlink returns the descriptor of a new RDMA netlink socket, for what
// libibverbs has no call for. It is made the way the library makes its own, so
// it fails exactly where the library has to do without, with EPROTONOSUPPORT.
func OpenNetlink() (fd int, err error) { return openNetlink(C.NETLINK_RDMA, "RDMA") }

// OpenGenericNetlink is the same for the family that has the card's devlink parameters.
func OpenGenericNetlink() (fd int, err error) { return openNetlink(C.NETLINK_GENERIC, "generic") }

func openNetlink(protocol C.int, name string) (fd int, err error) {
	socket, errno := C.socket(C.AF_NETLINK, C.SOCK_RAW|C.SOCK_CLOEXEC, protocol)
	if socket < 0 {
		return -1, failed("open a socket for "+name+" netlink", errno)
	}
	return int(socket), nil
}
