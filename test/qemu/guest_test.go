//go:build qemu

package qemu

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/rdmatap/rdmatap/sim/simtest"
)

// guest is a running Linux, reached by the serial port on which testdata/init.sh takes commands.
type guest struct {
	h *host
	// nic is the name of its first NIC.
	nic   string
	port  net.Conn
	lines *bufio.Reader
}

func (h *host) guestAt(nic string, serial listener) guest {
	h.t.Helper()
	port := serial.accept()
	return guest{h, nic, port, bufio.NewReader(port)}
}

// awaitBoot waits until the guest takes commands.
func (g guest) awaitBoot() {
	g.h.t.Helper()
	g.result("the boot")
}

// bringUp gives the first NIC its address.
func (g guest) bringUp() {
	g.h.t.Helper()
	g.sh("ip addr add %s/24 dev eth0; ip link set eth0 up", guestIP)
}

// sh runs one line, which must succeed, and returns what it printed.
func (g guest) sh(format string, args ...any) string {
	g.h.t.Helper()
	line := fmt.Sprintf(format, args...)
	g.send(line)
	return g.result(line)
}

func (g guest) send(line string) {
	g.h.t.Helper()
	_, err := fmt.Fprintln(g.port, line)
	g.h.Must(err)
}

func (g guest) result(what string) string {
	g.h.t.Helper()
	g.h.Must(g.port.SetReadDeadline(time.Now().Add(simtest.Patience)))
	var printed strings.Builder
	for {
		line, err := g.lines.ReadString('\n')
		switch {
		case line == "status 0\n":
			return strings.TrimSpace(printed.String())
		case err != nil || strings.HasPrefix(line, "status "):
			g.h.t.Fatalf("in the guest, %s: %v\n%s%s", what, err, &printed, line)
		}
		printed.WriteString(line)
	}
}

// link reads a file of the first NIC's directory in sysfs.
func (g guest) link(file string) string {
	g.h.t.Helper()
	return g.sh("cat /sys/class/net/eth0/%s", file)
}
