package connectx

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// makeSysfs takes lines of a path and its text, or "->" and its target.
func makeSysfs(t *testing.T, lines string) string {
	root := t.TempDir()
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		fields := strings.Fields(line)
		path := filepath.Join(root, fields[0])
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if fields[1] == "->" {
			err = errors.Join(err, os.Symlink(filepath.Join(root, fields[2]), path))
		} else {
			err = errors.Join(err, os.WriteFile(path, []byte(fields[1]+"\n"), 0o644))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestSurvey(t *testing.T) {
	const up, running = unix.IFF_UP, unix.IFF_UP | unix.IFF_LOWER_UP
	buses := map[string]string{"p0": "pf0", "p1": "pf1", "rep": "pf0", "vf": "vf0", "sf": "sf2", "ib0": "pf2", "intel": "other"}
	m := machine{
		sysfs: makeSysfs(t, `
			bus/pci/devices/pf0/driver -> mlx5_core
			bus/pci/devices/pf1/driver -> mlx5_core
			bus/pci/devices/pf1/net/intel/ifindex 77
			bus/pci/devices/pf2/driver -> mlx5_core
			bus/pci/devices/vf0/driver -> mlx5_core
			bus/pci/devices/vf0/physfn -> pf1
			bus/pci/devices/vf0/net/vf/carrier_up_count 1
			bus/pci/devices/pf0/sf2/driver -> mlx5_core.sf
			bus/auxiliary/devices/sf2 -> bus/pci/devices/pf0/sf2
			bus/pci/devices/other/driver -> ice
			class/infiniband_verbs/uverbs0/device -> pf0
			class/infiniband_verbs/uverbs0/ibdev mlx5_bond_0`),
		links: []rtnl.Summary{
			{Index: 2, Name: "intel", Ethernet: true, Flags: running},
			{Index: 3, Name: "p0", Ethernet: true, Master: 9, PortName: "p0", Flags: running},
			{Index: 4, Name: "p1", Ethernet: true, Master: 9, Flags: up},
			{Index: 5, Name: "rep", Ethernet: true, PortName: "pf0vf0"},
			{Index: 6, Name: "vf", Ethernet: true, Flags: up},
			{Index: 7, Name: "sf", Ethernet: true, Flags: up},
			{Index: 8, Name: "ib0", InfiniBand: true},
			{Index: 9, Name: "bond0", Ethernet: true, Kind: "bond"},
		},
		busInfo:  func(link string) (driver, bus string) { return "", buses[link] },
		altNames: func(index int) []string { return map[int][]string{4: {"enp1"}}[index] },
	}
	var got []string
	for _, p := range m.survey().Ports {
		got = append(got, fmt.Sprintf("%s %v %v of %q, cabled %t", p.Interface, p.Names, p.Functions, p.Owner, p.Cabled))
	}
	want := []string{
		`bond0 [bond0 p0 mlx5_bond_0 p1 enp1] [pf0 pf1] of "", cabled true`,
		`vf [vf] [vf0] of "pf1", cabled true`,
		`sf [sf] [sf2] of "pf0", cabled false`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestRouteReachesThePortsBelowItsLink(t *testing.T) {
	links := []rtnl.Summary{
		{Index: 2, Name: "member", Master: 4},
		{Index: 3, Name: "other"},
		{Index: 4, Name: "bond0"},
		{Index: 5, Name: "bond0.10", Lower: 4, Master: 6},
		{Index: 6, Name: "br0"},
	}
	if got := slices.Sorted(maps.Keys(withLinksBelow(links, []int{6}))); !slices.Equal(got, []int{2, 4, 5, 6}) {
		t.Errorf("got the links %v", got)
	}
}

func TestDefaultVLANIsTheOneThatHasTheRoute(t *testing.T) {
	links := []rtnl.Summary{
		{Index: 2, Name: "port"},
		{Index: 3, Name: "other"},
		{Index: 4, Name: "port.10", Lower: 2, VLAN: 10},
		{Index: 5, Name: "port.20", Lower: 2, VLAN: 20, Master: 6},
		{Index: 6, Name: "br0"},
		{Index: 7, Name: "other.30", Lower: 3, VLAN: 30},
	}
	for exit, want := range map[int]int{2: 0, 4: 10, 6: 20, 7: 0} {
		routes := defaultRoutesOf(links, func() ([]int, error) { return []int{exit}, nil })
		if got, err := routes.vlanOf(Port{links: []int{2}}); got != want || err != nil {
			t.Errorf("a route through link %d has the VLAN %d, %v; want %d", exit, got, err, want)
		}
	}
}
