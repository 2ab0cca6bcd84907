// Package connectx lists the ConnectX ports of a machine from sysfs and netlink alone,
// for programs that have no libibverbs. Whether a port can be used is for package mlx5 to say.
package connectx

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// Node is what a machine has, as the caller's network namespace sees it.
type Node struct {
	// Ports are in the order of their interfaces.
	Ports []Port
	// Functions names all that mlx5_core drives, also those without a port.
	Functions []string
	// HasDefaultRoute reports whether one leaves through a port, or through a link above it.
	HasDefaultRoute func(Port) (bool, error)
	// DefaultVLAN returns the VLAN in which one leaves through a port, or 0.
	DefaultVLAN func(Port) (int, error)
}

// Port is an Ethernet interface of a card, or a bond of such. A representor is none.
type Port struct {
	Interface string
	// Names are those of the interface and its members, their altnames and their verbs devices.
	Names []string
	// Functions has the address of each member on its bus, such as 0000:3b:00.0.
	Functions []string
	// Owner is the physical function of a VF or subfunction, if this machine shows it.
	Owner string
	// Cabled says that it is up, and has had a carrier since its driver was loaded.
	Cabled bool

	// links are the indexes of the interface and its members.
	links []int
}

// IsPartOf reports whether p is a VF or subfunction of another port.
func (p Port) IsPartOf(other Port) bool { return slices.Contains(other.Functions, p.Owner) }

// SysfsRoot is where libibverbs looks for sysfs (ibv_get_sysfs_path in rdma-core).
func SysfsRoot() string { return cmp.Or(os.Getenv("SYSFS_PATH"), "/sys") }

var representorName = regexp.MustCompile(`^((c\d+)?pf\d+((vf|sf)\d+)?|\d+)$`)

// NamesRepresentor reports whether a phys_port_name is that of a representor, which is an
// e-switch's view of a VF or subfunction (mlx5_translate_port_name in DPDK). The uplink's is "p0".
func NamesRepresentor(portName string) bool { return representorName.MatchString(portName) }

// FunctionDirs lists the directories of the PCI functions and subfunctions that mlx5_core drives.
func FunctionDirs(sysfs string) (dirs []string) {
	for _, bus := range []string{"pci", "auxiliary"} {
		for _, device := range entries(sysfs, "bus", bus, "devices") {
			driver := linkedName(device, "driver")
			if driver != "mlx5_core" && driver != "mlx5_core.sf" {
				continue
			}
			if dir, err := filepath.EvalSymlinks(device); err == nil {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}

// BusInfo returns what `ethtool -i` calls driver and bus-info, or nothing.
func BusInfo(link string) (driver, bus string) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return "", ""
	}
	defer unix.Close(fd)
	info, err := unix.IoctlGetEthtoolDrvinfo(fd, link)
	if err != nil {
		return "", ""
	}
	return unix.ByteSliceToString(info.Driver[:]), unix.ByteSliceToString(info.Bus_info[:])
}

// IsInterface reports whether any interface has that name or altname.
func IsInterface(name string) bool {
	_, err := rtnl.ReadSummary(rtnl.Query{Name: name})
	return err == nil
}

// Survey looks at the machine. It needs no privileges.
func Survey() (Node, error) {
	links, err := rtnl.Ask((*rtnl.Conn).Summaries)
	if err != nil {
		return Node{}, fmt.Errorf("list the interfaces: %w", err)
	}
	m := machine{sysfs: SysfsRoot(), links: links, busInfo: BusInfo, altNames: readAltNames}
	node := m.survey()
	routes := defaultRoutesOf(links, func() ([]int, error) { return rtnl.Ask(defaultExits) })
	node.HasDefaultRoute, node.DefaultVLAN = routes.use, routes.vlanOf
	return node, nil
}

// readAltNames finds none for a link that has just gone.
func readAltNames(index int) []string {
	names, _ := rtnl.Ask(func(c *rtnl.Conn) ([]string, error) { return c.AltNames(index) })
	return names
}

// machine is all that a survey reads.
type machine struct {
	sysfs    string
	links    []rtnl.Summary
	busInfo  func(link string) (driver, bus string)
	altNames func(index int) []string
}

func (m machine) survey() (node Node) {
	dirs, listed := map[string]string{}, map[string]string{}
	for _, dir := range FunctionDirs(m.sysfs) {
		dirs[filepath.Base(dir)] = dir
		node.Functions = append(node.Functions, filepath.Base(dir))
		for _, link := range entries(dir, "net") {
			listed[filepath.Base(link)] = dir
		}
	}
	verbsDevices := map[string][]string{}
	for _, device := range entries(m.sysfs, "class", "infiniband_verbs") {
		function := linkedName(device, "device")
		verbsDevices[function] = append(verbsDevices[function], attribute(device, "ibdev"))
	}
	for _, link := range m.links {
		dir := m.functionOf(link, dirs, listed)
		if dir == "" || !link.Ethernet || NamesRepresentor(cmp.Or(link.PortName, attribute(dir, "net", link.Name, "phys_port_name"))) {
			continue
		}
		port, function := m.portOf(link, &node), filepath.Base(dir)
		port.Names = slices.Concat(port.Names, []string{link.Name}, m.altNames(link.Index), verbsDevices[function])
		port.Functions, port.links = append(port.Functions, function), append(port.links, link.Index)
		port.Owner = linkedName(dir, "physfn")
		if linkedName(dir, "driver") == "mlx5_core.sf" {
			port.Owner = filepath.Base(filepath.Dir(dir))
		}
		rises, _ := strconv.Atoi(attribute(dir, "net", link.Name, "carrier_up_count"))
		port.Cabled = port.Cabled || link.Flags&unix.IFF_UP != 0 && (link.Flags&unix.IFF_LOWER_UP != 0 || rises > 0)
	}
	return node
}

// functionOf returns the directory of a link's function, or nothing. The driver's answer
// comes first, since sysfs may show another network namespace.
func (m machine) functionOf(link rtnl.Summary, dirs, listed map[string]string) string {
	if link.Kind == "" {
		if _, bus := m.busInfo(link.Name); dirs[bus] != "" {
			return dirs[bus]
		}
	}
	dir := listed[link.Name]
	if dir == "" || !slices.Contains([]string{"", strconv.Itoa(link.Index)}, attribute(dir, "net", link.Name, "ifindex")) {
		return ""
	}
	return dir
}

// portOf returns the node's port for a link, which it adds unless another member of its bond has.
func (m machine) portOf(link rtnl.Summary, node *Node) *Port {
	port := Port{Interface: link.Name}
	if i := slices.IndexFunc(m.links, func(l rtnl.Summary) bool { return l.Index == link.Master && (l.Kind == "bond" || l.Kind == "team") }); i >= 0 {
		bond := m.links[i]
		if i := slices.IndexFunc(node.Ports, func(p Port) bool { return p.links[0] == bond.Index }); i >= 0 {
			return &node.Ports[i]
		}
		port.Names, port.links = append(m.altNames(bond.Index), bond.Name), []int{bond.Index}
		// The daemon takes a team only by the name of a member.
		if bond.Kind == "bond" {
			port.Interface = bond.Name
		}
	}
	node.Ports = append(node.Ports, port)
	return &node.Ports[len(node.Ports)-1]
}

// entries returns the paths in a directory, or none if it cannot be read.
func entries(path ...string) (paths []string) {
	dir := filepath.Join(path...)
	list, _ := os.ReadDir(dir)
	for _, entry := range list {
		paths = append(paths, filepath.Join(dir, entry.Name()))
	}
	return paths
}

func attribute(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...))
	first, _, _ := strings.Cut(string(text), "\n")
	return first
}

// linkedName is the last element of what a symbolic link points to, or nothing.
func linkedName(path ...string) string {
	target, err := os.Readlink(filepath.Join(path...))
	if err != nil {
		return ""
	}
	return filepath.Base(target)
}
