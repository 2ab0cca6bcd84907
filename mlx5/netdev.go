package mlx5

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/rdmatap/rdmatap/internal/linux/connectx"
	"github.com/rdmatap/rdmatap/internal/linux/rdmanl"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// kernel answers for the caller's network namespace. Sysfs cannot, because after
// nsenter or unshare it still shows the namespace in which it was mounted. No
// answer takes longer because there are many other interfaces.
type kernel interface {
	// byName, which also takes an altname, and byIndex wrap ErrNotFound.
	byName(name string) (rtnl.Summary, error)
	byIndex(index int) (rtnl.Summary, error)
	members(master rtnl.Summary) ([]rtnl.Summary, error)
	// driver returns what `ethtool -i` calls driver and bus-info, or nothing.
	driver(link rtnl.Summary) (name, bus string)
	rdmaPorts(device string) (map[int]rdmanl.Port, error)
	exclusiveRDMA() bool
}

// host is the running kernel.
type host struct{}

func (host) byName(name string) (rtnl.Summary, error) {
	const longestAltname = 127
	if name == "" || len(name) > longestAltname || strings.ContainsRune(name, 0) {
		return rtnl.Summary{}, fmt.Errorf("%w: %q", ErrNotFound, name)
	}
	return queryLink(strconv.Quote(name), rtnl.Query{Name: name})
}

func (host) byIndex(index int) (rtnl.Summary, error) {
	return queryLink(fmt.Sprintf("index %d", index), rtnl.Query{Index: index})
}

func queryLink(what string, query rtnl.Query) (rtnl.Summary, error) {
	link, err := rtnl.ReadSummary(query)
	switch {
	case errors.Is(err, syscall.ENODEV), errors.Is(err, syscall.EINVAL): // a kernel without altnames gives the latter
		return rtnl.Summary{}, fmt.Errorf("%w: %s", ErrNotFound, what)
	case err != nil:
		return rtnl.Summary{}, fmt.Errorf("look up the interface %s: %w", what, err)
	}
	return link, nil
}

// searchMembers is for a master that does not list its members itself.
func searchMembers(master rtnl.Summary) ([]rtnl.Summary, error) {
	members, err := rtnl.Ask(func(conn *rtnl.Conn) ([]rtnl.Summary, error) { return conn.Members(master.Index) })
	if err != nil {
		return nil, fmt.Errorf("list the members of %q: %w", master.Name, err)
	}
	return members, nil
}

func (h host) members(master rtnl.Summary) ([]rtnl.Summary, error) {
	status, err := os.ReadFile("/proc/thread-self/net/bonding/" + master.Name)
	if err != nil {
		return searchMembers(master)
	}
	var members []rtnl.Summary
	for line := range strings.SplitSeq(string(status), "\n") {
		name, ok := strings.CutPrefix(line, "Slave Interface: ")
		if !ok {
			continue
		}
		member, err := h.byName(name)
		switch {
		case err == nil:
			members = append(members, member)
		case !errors.Is(err, ErrNotFound):
			return nil, err
		}
	}
	return members, nil
}

func (host) driver(link rtnl.Summary) (name, bus string) { return connectx.BusInfo(link.Name) }

func (host) rdmaPorts(device string) (map[int]rdmanl.Port, error) {
	return rdmanl.Ports(device)
}

func (host) exclusiveRDMA() bool {
	exclusive, _ := rdmanl.Exclusive() // a kernel that cannot say shares its devices
	return exclusive
}
