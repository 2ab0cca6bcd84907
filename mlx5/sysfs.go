package mlx5

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/verbs"
)

// readLine returns a sysfs attribute, or nothing if it cannot be read.
func readLine(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(text))
}

func listDir(path ...string) []string {
	entries, _ := os.ReadDir(filepath.Join(path...))
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}

// function is the sysfs directory of a PCI function or of a subfunction, or
// empty. It stays the same when the verbs device and the interface on it are
// renamed, or removed and made again.
type function string

func functionAt(path ...string) function {
	dir, _ := filepath.EvalSymlinks(filepath.Join(path...))
	return function(dir)
}

func functionOf(device verbs.Device) function {
	if f := functionAt(device.NodePath, "device"); f != "" {
		return f
	}
	return functionAt(device.Path, "device")
}

func (f function) has(path ...string) bool {
	return f != "" && exists(string(f), filepath.Join(path...))
}

func (f function) read(path ...string) string {
	if f == "" {
		return ""
	}
	return readLine(string(f), filepath.Join(path...))
}

func (f function) list(path ...string) []string {
	if f == "" {
		return nil
	}
	return listDir(string(f), filepath.Join(path...))
}

// name is the function's address on its bus, such as 0000:3b:00.0 or mlx5_core.sf.2.
func (f function) name() string { return filepath.Base(string(f)) }

var pciAddress = regexp.MustCompile(`^([0-9a-f]{4,}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)

// pciAddress is empty for a subfunction, which hangs off an auxiliary device.
func (f function) pciAddress() string {
	if pciAddress.MatchString(f.name()) {
		return f.name()
	}
	return ""
}

// siblings lists the PCI functions of the same card, f among them.
func (f function) siblings() []function {
	slot, _, isPCI := strings.Cut(f.pciAddress(), ".")
	if !isPCI {
		return []function{f}
	}
	var all []function
	for number := range 8 {
		dir := filepath.Join(filepath.Dir(string(f)), fmt.Sprintf("%s.%d", slot, number))
		if exists(dir) {
			all = append(all, function(dir))
		}
	}
	return all
}

// lists reports whether sysfs shows the interface on this function. It also
// compares the index, since sysfs may show another namespace, where the name is
// another interface's.
func (f function) lists(link rtnl.Summary) bool {
	index := f.read("net", link.Name, "ifindex")
	return f.has("net", link.Name) && (index == "" || index == strconv.Itoa(link.Index))
}

// auxiliary returns the name of the child through which mlx5_core offers one of
// its roles, such as "eth" or "rdma", or nothing (mlx5_adev_devices in Linux 5.11).
func (f function) auxiliary(role string) string {
	for _, name := range f.list() {
		if strings.HasPrefix(name, "mlx5_core."+role+".") {
			return name
		}
	}
	return ""
}

// ethernetIsChanging reports whether the Ethernet driver is being bound to the
// function or unbound from it at this moment. The kernel sets a device's driver,
// which uevent shows, before it binds and clears it after it has unbound. It
// removes the link named driver before it unbinds (drivers/base/dd.c in Linux),
// and the interface appears last of all.
func (f function) ethernetIsChanging() bool {
	child := f.auxiliary("eth")
	return child != "" && strings.Contains(f.read(child, "uevent"), "DRIVER=") && (!f.has(child, "driver") || !f.has("net"))
}

// numaNode is negative if the card is near no node.
func (f function) numaNode() int {
	node, err := strconv.Atoi(f.read("numa_node"))
	if err != nil {
		return -1
	}
	return node
}
