package doctor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/verbs"
)

// machine is the root under which /dev and /sys are read. Apart from the TAP's
// node they are read only after libibverbs has failed, which alone knows where
// its devices are.
type machine string

const thisMachine machine = "/"

const (
	nodes     = "/dev/infiniband"
	passNodes = "in a container, pass it in (Docker: --device /dev/infiniband; Kubernetes: an RDMA device plugin)"
)

func (m machine) has(path ...string) bool {
	_, err := os.Stat(filepath.Join(string(m), filepath.Join(path...)))
	return err == nil
}

func (m machine) list(path ...string) (names []string) {
	entries, _ := os.ReadDir(filepath.Join(string(m), filepath.Join(path...)))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// missingDevice says why libibverbs lists no device, where the driver has not.
func (m machine) missingDevice(err error) []Finding {
	const subject = "driver"
	if errors.Is(err, mlx5.ErrNotReady) {
		if node, ok := errors.AsType[*fs.PathError](err); ok {
			return []Finding{missingNode(node.Path)}
		}
		return nil
	}
	if !errors.Is(err, mlx5.ErrNoDevices) {
		return nil
	}
	// A driver that is built in may have no directory among the modules.
	switch {
	case !m.has("/sys/module/ib_uverbs") && !m.has("/sys/class/infiniband_verbs"):
		return []Finding{failure(subject, "the kernel module ib_uverbs is not loaded: run `modprobe ib_uverbs` on the host, and list it in /etc/modules-load.d")}
	case !m.has("/sys/module/mlx5_ib") && len(m.list("/sys/class/infiniband")) == 0 && m.has("/sys/module/mlx5_core"):
		return []Finding{failure(subject, "the kernel module mlx5_ib is not loaded: run `modprobe mlx5_ib` on the host, and list it in /etc/modules-load.d")}
	case !m.has("/sys/module/mlx5_ib") && m.has("/sys/class/infiniband_verbs") && len(m.list("/sys/class/infiniband")) == 0:
		return []Finding{failure(subject, "no mlx5 driver is loaded: see whether `lspci -d 15b3:` lists a card, and if so run `modprobe mlx5_ib`")}
	case len(m.list(nodes)) == 0:
		return []Finding{missingNode(nodes + "/uverbs*")}
	}
	return []Finding{failure(subject, "the modules are loaded and %s exists, yet libibverbs lists no device: install its mlx5 provider "+
		"(Debian: ibverbs-providers), and if `rdma system` says exclusive, move the device here with `rdma dev set DEVICE netns NAME`", nodes)}
}

func missingNode(path string) Finding {
	return failure("device node", "the device node %s is missing: %s; on a host, run `udevadm trigger`", path, passNodes)
}

// unopenable returns libibverbs' error if it cannot open a port's device, and
// says why. Each such failure takes it five seconds.
func (m machine) unopenable(port mlx5.Location) ([]Finding, error) {
	context, err := verbs.Device{Name: port.Device, Node: port.Node}.Open()
	if err == nil {
		_ = context.Close()
		return nil, nil
	}
	// Its errno is that of a second try under /dev/char (open_cdev in rdma-core's
	// util/open_cdev.c), so a node that denies access may look missing.
	path := filepath.Join(nodes, port.Node)
	if errors.Is(err, syscall.EACCES) {
		return nodeRefusal(path, err), err
	}
	return nodeRefusal(path, m.open(path)), err
}

func (m machine) open(path string) error {
	file, err := os.OpenFile(filepath.Join(string(m), path), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return file.Close()
}

// accessCure is for a device node whose permissions keep a user out.
func accessCure(user int) string {
	const mode = "give it mode 0666, as the stock udev rules do"
	if user != 0 {
		return mode + ", or run as root"
	}
	return mode + "; root is kept out without CAP_DAC_OVERRIDE, in a user namespace, on a nodev mount, or by SELinux or AppArmor"
}

func nodeRefusal(path string, refusal error) []Finding {
	switch {
	case errors.Is(refusal, syscall.EACCES):
		return []Finding{failure("device node", "the device node %s denies access to user %d: %s", path, os.Geteuid(), accessCure(os.Geteuid()))}
	case errors.Is(refusal, syscall.EPERM):
		return []Finding{failure("device node", "the device node %s denies access, as a device cgroup does: %s; under systemd, allow it with DeviceAllow=", path, passNodes)}
	case errors.Is(refusal, syscall.ENOENT):
		return []Finding{missingNode(path)}
	case errors.Is(refusal, syscall.ENXIO):
		return []Finding{failure("device node", "the device node %s has no device behind it, as after a reload of the driver: restart the container, or run `udevadm trigger`", path)}
	}
	return nil
}

func (m machine) tun() Finding {
	const path = "/dev/net/tun"
	err := m.open(path)
	switch {
	case err == nil:
		return Finding{OK, "TAP", path + " opens"}
	case errors.Is(err, fs.ErrPermission):
		return failure("TAP", "%s denies access: %s; in a container, pass it in (Docker: --device %[1]s)", path, accessCure(os.Geteuid()))
	}
	return failure("TAP", "%s is missing or has no driver (%v): run `modprobe tun`; in a container, pass it in (Docker: --device %[1]s)", path, errors.Unwrap(err))
}
