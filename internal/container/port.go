package container

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmatap/rdmatap/internal/linux/connectx"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// ErrNoPort means that this node lacks the port that a network asks for, or has none at all.
var ErrNoPort = errors.New("this node has no ConnectX port")

// ChoosePort returns the port for a Spec's Parent. Each entry is a name or a shell
// pattern for an interface, an altname, a verbs device or a PCI address, or several
// with commas between them. The first that this node has wins. If that leaves several
// ports, as no entry may, one must be the obvious one.
//
// A single name is returned as it is, for the daemon to judge. Any other choice among
// several ports is kept in the daemon's run directory, and so holds until a reboot.
// vlan is the network's own, or 0.
func ChoosePort(d Daemon, entries []string, vlan int) (string, error) {
	if len(entries) == 1 && isOneName(entries[0]) {
		return strings.TrimSpace(entries[0]), nil
	}
	return FindPort(d, entries, vlan)
}

// FindPort is [ChoosePort], but looks a single name up too, and so always returns an interface.
func FindPort(d Daemon, entries []string, vlan int) (string, error) {
	return findPort(connectx.Survey, d, entries, vlan)
}

// CheckPortSyntax fails for entries that could name no port on any node.
func CheckPortSyntax(entries []string) error {
	_, err := parsePortWish(entries)
	return err
}

// isOneName also holds for an interface whose name only looks like a list or a pattern.
func isOneName(text string) bool {
	return text != "" && (!strings.ContainsAny(text, `,*?[\`) || connectx.IsInterface(text))
}

// portWish is a network's patterns, best first. If it is empty, any port will do.
type portWish []string

func parsePortWish(entries []string) (wish portWish, err error) {
	if len(entries) == 1 && entries[0] == "" {
		return nil, nil
	}
	for _, entry := range entries {
		if isOneName(entry) {
			wish = append(wish, strings.TrimSpace(entry))
			continue
		}
		for pattern := range strings.SplitSeq(entry, ",") {
			wish = append(wish, strings.TrimSpace(pattern))
			if _, err := path.Match(pattern, ""); err != nil {
				return nil, fmt.Errorf(`the port %.130q: %w: write one such as "ens*f[01]", with commas only between ports`, pattern, err)
			}
		}
	}
	if slices.Contains(wish, "") {
		return nil, errors.New("the list of ports has an empty entry: remove it")
	}
	for _, pattern := range wish {
		if err := nic.CheckCharacters(pattern); err != nil && !connectx.IsInterface(pattern) {
			return nil, fmt.Errorf("the port %.130q: %w", pattern, err)
		}
	}
	return wish, nil
}

func matchesPort(pattern string, port connectx.Port) bool {
	matches := func(pattern, name string) bool {
		// A shell negates a class with "!".
		ok, _ := path.Match(strings.ReplaceAll(pattern, "[!", "[^"), name)
		return ok || pattern == name
	}
	address := strings.ToLower(pattern)
	return slices.ContainsFunc(port.Names, func(name string) bool { return matches(pattern, name) }) ||
		slices.ContainsFunc(port.Functions, func(name string) bool { return matches(address, name) || matches("0000:"+address, name) })
}

// candidates returns the ports of the first pattern that has any.
func (w portWish) candidates(ports []connectx.Port) []connectx.Port {
	if len(w) == 0 {
		return ports
	}
	for _, pattern := range w {
		if found := portsWhere(ports, func(p connectx.Port) bool { return matchesPort(pattern, p) }); len(found) > 0 {
			return found
		}
	}
	return nil
}

func findPort(survey func() (connectx.Node, error), d Daemon, entries []string, vlan int) (string, error) {
	wish, err := parsePortWish(entries)
	if err != nil {
		return "", err
	}
	node, err := survey()
	if err != nil {
		return "", fmt.Errorf("look for this node's ports: %w", err)
	}
	port, err := wish.choose(node, portMemoryOf(d, wish))
	if err == nil && len(wish) == 0 && vlan == 0 {
		err = checkUntagged(node, port)
	}
	if err != nil {
		return "", err
	}
	return port.Interface, nil
}

func (w portWish) choose(node connectx.Node, memory portMemory) (connectx.Port, error) {
	if function, err := os.Readlink(string(memory)); err == nil {
		return memory.recall(function, node.Ports)
	}
	candidates := w.candidates(node.Ports)
	if len(candidates) == 0 {
		return connectx.Port{}, whyNoPort(w, node)
	}
	port, err := obviousPort(candidates, node.HasDefaultRoute)
	if err != nil || len(node.Ports) == 1 || len(w) == 1 && isOneName(w[0]) {
		return port, err
	}
	return memory.keep(port, node.Ports)
}

// checkUntagged is for a network that names no port. macvlan would put it on the link of
// the default route, and so into that link's VLAN.
func checkUntagged(node connectx.Node, port connectx.Port) error {
	switch vlan, err := node.DefaultVLAN(port); {
	case err != nil:
		return fmt.Errorf("look for the default route: %w", err)
	case vlan != 0:
		return fmt.Errorf(`it is left out, and the default route is in VLAN %d of %q: set vlan to %[1]d to join that, `+
			`or name the port, or "*" for any, to stay untagged`, vlan, port.Interface)
	}
	return nil
}

// obviousPort narrows the candidates by each sign in turn, until one is left.
func obviousPort(ports []connectx.Port, hasDefaultRoute func(connectx.Port) (bool, error)) (connectx.Port, error) {
	var routeErr error
	all := ports
	for _, sign := range []func(connectx.Port) bool{
		// A VF beside its physical function is the same cable, and is meant for a guest.
		func(p connectx.Port) bool { return !slices.ContainsFunc(all, p.IsPartOf) },
		func(p connectx.Port) bool {
			has, err := hasDefaultRoute(p)
			routeErr = errors.Join(routeErr, err)
			return has
		},
		func(p connectx.Port) bool { return p.Cabled },
	} {
		if len(ports) == 1 {
			break
		}
		if fewer := portsWhere(ports, sign); len(fewer) > 0 {
			ports = fewer
		}
	}
	switch {
	case routeErr != nil:
		return connectx.Port{}, fmt.Errorf("look for the default route: %w", routeErr)
	case len(ports) > 1:
		return connectx.Port{}, fmt.Errorf("this node has several ConnectX ports, and none is the obvious one: name one of %s, "+
			"or list the ports of all nodes, best first", describePorts(ports))
	}
	return ports[0], nil
}

func whyNoPort(wish portWish, node connectx.Node) error {
	switch {
	case len(node.Ports) > 0:
		return fmt.Errorf("%w that matches %.300q: add one of %s", ErrNoPort, strings.Join(wish, ","), describePorts(node.Ports))
	case len(node.Functions) > 0:
		return fmt.Errorf("%w for Ethernet, though it has a card at %s: its driver is being loaded or reset, "+
			"or `rdmatap doctor %[2]s` says why", ErrNoPort, node.Functions[0])
	}
	return fmt.Errorf("%w: run the container on a node that has one or, if this one has a card, load mlx5_core", ErrNoPort)
}

// portMemory is a symbolic link whose text is the PCI function that was chosen for a
// wish. Without it, a pulled cable, a moved route or a reset of the card would put new
// containers on another port's network.
type portMemory string

func portMemoryOf(d Daemon, wish portWish) portMemory {
	sum := sha256.Sum256([]byte(strings.Join(wish, ",")))
	return portMemory(filepath.Join(d.RunDir(), "ports", fmt.Sprintf("%x", sum[:8])))
}

// keep returns the port, or a choice that another process kept first.
func (m portMemory) keep(port connectx.Port, ports []connectx.Port) (connectx.Port, error) {
	err := os.MkdirAll(filepath.Dir(string(m)), 0o700)
	if err == nil {
		err = os.Symlink(port.Functions[0], string(m))
	}
	if errors.Is(err, fs.ErrExist) {
		var function string
		if function, err = os.Readlink(string(m)); err == nil {
			return m.recall(function, ports)
		}
	}
	if err != nil {
		return connectx.Port{}, fmt.Errorf("record the choice of the port %q: %w", port.Interface, err)
	}
	return port, nil
}

func (m portMemory) recall(function string, ports []connectx.Port) (connectx.Port, error) {
	for _, port := range ports {
		if slices.Contains(port.Functions, function) {
			return port, nil
		}
	}
	return connectx.Port{}, fmt.Errorf("%w: %w at %s, which this network has used since the boot: if it is gone for good, remove %s to choose again",
		ErrUnavailable, ErrNoPort, function, m)
}

func portsWhere(ports []connectx.Port, keep func(connectx.Port) bool) []connectx.Port {
	return slices.DeleteFunc(slices.Clone(ports), func(p connectx.Port) bool { return !keep(p) })
}

// describePorts stays short enough for an event on a node with many VFs.
func describePorts(ports []connectx.Port) string {
	const most = 8
	var words []string
	for _, port := range ports[:min(len(ports), most)] {
		words = append(words, fmt.Sprintf("%q (%s)", port.Interface, port.Functions[0]))
	}
	if len(ports) > most {
		words = append(words, strconv.Itoa(len(ports)-most)+" more")
	}
	return strings.Join(words, ", ")
}
