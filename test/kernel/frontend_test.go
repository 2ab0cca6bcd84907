//go:build kernel

package kernel

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/frames"
	"github.com/rdmatap/rdmatap/test/rig"
)

// frontEndVariable makes the test binary a front end. It holds a socketRole, a path and a MAC.
const frontEndVariable = "RDMATAP_TEST_FRONT_END"

// socketRole is what the front end does with its path.
type socketRole string

const (
	connects socketRole = "connects"
	listens  socketRole = "listens"
)

const nobody = 65534

func TestMain(m *testing.M) {
	if job := strings.Fields(os.Getenv(frontEndVariable)); len(job) > 0 {
		fmt.Println(playFrontEnd(socketRole(job[0]), job[1], job[2]))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// playFrontEnd stands in for QEMU, which would take minutes in an emulated guest. It keeps
// asking for the far end's MAC, and prints a line for each connection and each answer.
func playFrontEnd(role socketRole, path, address string) error {
	mac, err := net.ParseMAC(address)
	if err != nil {
		return err
	}
	connect := func() (*frontend.Conn, error) { return frontend.Dial(path) }
	if role == listens {
		listener, err := frontend.Listen(path)
		if err != nil {
			return err
		}
		connect = func() (*frontend.Conn, error) { return listener.Accept(guestLimit) }
	}
	for ; ; time.Sleep(time.Second) {
		conn, err := connect()
		if err == nil {
			fmt.Println("connected")
			err = keepAsking(conn, frames.MAC(mac))
		}
		if fmt.Println(err); errors.Is(err, frontend.ErrViolation) {
			return err
		}
	}
}

func keepAsking(conn *frontend.Conn, mac frames.MAC) error {
	conn.Patience = patience
	defer conn.Close()
	device, err := frontend.New(frontend.Config{Features: frontend.Basic | frontend.Mergeable})
	if err != nil {
		return err
	}
	defer device.Close()
	if err := device.Attach(conn); err != nil {
		return err
	}
	request := frames.Sender{From: mac, To: frames.Broadcast}.Request(fmt.Sprint("192.0.2.", mac[5]), lab.FarIP)
	for ; ; time.Sleep(300 * time.Millisecond) {
		if err := errors.Join(conn.Sync(), device.Pairs[0].Out.Send(frontend.Header{}, request, frontend.Layout{})); err != nil {
			return err
		}
		for {
			got, err := device.Pairs[0].In.Receive(100 * time.Millisecond)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				break
			} else if err != nil {
				return err
			}
			arp, ok := gopacket.NewPacket(got.Frame, layers.LayerTypeEthernet, gopacket.Lazy).Layer(layers.LayerTypeARP).(*layers.ARP)
			if ok && arp.Operation == layers.ARPReply {
				fmt.Println("answered")
			}
		}
	}
}

// frontEnd is playFrontEnd in a process of the user nobody.
type frontEnd struct {
	h       *host
	process *rig.Process
}

func (h *host) startFrontEnd(role socketRole, path, mac string) frontEnd {
	// That user may not enter the binary's directory.
	cmd := exec.Command("/proc/self/exe")
	cmd.Dir, cmd.Env = "/", []string{fmt.Sprintf("%s=%s %s %s", frontEndVariable, role, path, mac)}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return frontEnd{h, h.Spawn(cmd)}
}

// awaitAnswer waits for a new answer on the front end's nth connection, which must be its last.
func (f frontEnd) awaitAnswer(connection int) {
	f.h.t.Helper()
	before := len(f.process.Output())
	f.h.Eventually(fmt.Sprint("an answer on connection ", connection), func() bool {
		said := f.process.Output()
		connections := strings.Count(said, "connected\n")
		if connections > connection || !f.process.Running() {
			f.h.t.Fatalf("the front end has lost connection %d", connection)
		}
		return connections == connection && strings.HasSuffix(said[before:], "answered\n")
	})
}
