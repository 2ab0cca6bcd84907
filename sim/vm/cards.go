package vm

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/pci"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/vm/session"
)

// MaxPorts is how many ports a guest can have, on all its cards together.
const MaxPorts = 2

// controlLimit bounds one control call.
const controlLimit = time.Minute

var cables = [MaxPorts]session.Cable{
	{HostLink: simctl.HostLink, HostMAC: simctl.HostMAC, FarLink: simctl.FarLink, FarMAC: simctl.FarMAC},
	{HostLink: simctl.SecondLink, HostMAC: simctl.SecondMAC, FarLink: "wire1", FarMAC: "02:00:00:00:00:04"},
}

// card is a running PCI card, and the control directories of its ports.
type card struct {
	io.Closer
	dirs []simctl.Dir
}

type cards []card

func plugCards(m *machine, options Options, dir string) (cards, error) {
	var plugged cards
	for slot := range options.Cards {
		c, err := plugCard(m, options, slot, dir)
		if err != nil {
			_, _ = plugged.unplug()
			return nil, fmt.Errorf("start the card of %s: %w", cables[slot*options.Ports].HostLink, err)
		}
		plugged = append(plugged, c)
	}
	return plugged, nil
}

// plugCard puts a card into a slot of its own, with a function for each port.
func plugCard(m *machine, options Options, slot int, dir string) (c card, err error) {
	bus := fmt.Sprintf("slot%d", slot)
	m.add("-device", fmt.Sprintf("pcie-root-port,id=%s,chassis=%d", bus, slot+1))
	var ports []pci.Port
	defer func() {
		for _, port := range ports {
			port.Cable.Close()
		}
	}()
	for function := range options.Ports {
		port, err := layCable(m, slot*options.Ports+function, dir)
		if err != nil {
			return c, err
		}
		ports, c.dirs = append(ports, port), append(c.dirs, port.Dir)
		device, err := json.Marshal(map[string]any{
			"driver": "vfio-user-pci", "bus": bus, "addr": fmt.Sprintf("0.%d", function), "multifunction": options.Ports > 1,
			"socket": map[string]string{"type": "unix", "path": port.Socket},
		})
		if err != nil {
			return c, err
		}
		m.add("-device", string(device))
	}
	c.Closer, err = pci.Start(options.Card, ports...)
	return c, err
}

// layCable prepares a port and its control calls. Its cable is a socket pair that
// leads back into the guest, to a virtio link. That link has no offloads and no
// filters, so the far end's kernel checks every frame as it was on the cable.
func layCable(m *machine, index int, parent string) (port pci.Port, err error) {
	dir := filepath.Join(parent, strconv.Itoa(index))
	if err := os.Mkdir(dir, 0o700); err != nil {
		return port, err
	}
	port.Dir, port.Socket = simctl.Dir(dir), filepath.Join(dir, "vfio")
	port.MAC, err = net.ParseMAC(cables[index].HostMAC)
	if err != nil {
		return port, err
	}
	control, err := m.port(session.ControlPort + strconv.Itoa(index))
	if err != nil {
		return port, err
	}
	cable, farEnd, err := m.socketPair(unix.SOCK_DGRAM)
	if err != nil {
		return port, err
	}
	port.Cable = cable
	m.add("-netdev", fmt.Sprintf("dgram,id=cable%d,local.type=fd,local.str=%d", index, farEnd))
	// Without a speed and a duplex, a link cannot join an 802.3ad bond.
	m.add("-device", fmt.Sprintf("virtio-net-pci,netdev=cable%d,mac=%s,speed=100000,duplex=full,"+
		"romfile=,ctrl_rx=off,ctrl_rx_extra=off,ctrl_vlan=off,rx_queue_size=1024", index, cables[index].FarMAC))
	go answerControl(control, port.Dir)
	return port, nil
}

// answerControl passes the guest's control calls to the card, and the answers back.
func answerControl(port net.Conn, dir simctl.Dir) {
	for calls := bufio.NewReader(port); ; {
		call, err := calls.ReadBytes('\n')
		if err != nil {
			return
		}
		answer, err := askCard(dir, call)
		if err != nil {
			// The caller takes a line that is no answer for an error.
			answer = fmt.Appendf(nil, "%q\n", err.Error())
		}
		if _, err := port.Write(answer); err != nil {
			return
		}
	}
}

func askCard(dir simctl.Dir, call []byte) ([]byte, error) {
	conn, err := net.Dial("unix", dir.Socket())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(controlLimit)); err != nil {
		return nil, err
	}
	if _, err := conn.Write(call); err != nil {
		return nil, err
	}
	return bufio.NewReader(conn).ReadBytes('\n')
}

// unplug stops the cards, and returns the violations that nobody has taken.
func (plugged cards) unplug() (violations []simctl.Violation, err error) {
	for _, c := range plugged {
		for _, dir := range c.dirs {
			seen, takeErr := simctl.Client{Dir: dir}.TakeViolations()
			violations, err = append(violations, seen...), errors.Join(err, takeErr)
		}
		err = errors.Join(err, c.Close())
	}
	return violations, err
}
