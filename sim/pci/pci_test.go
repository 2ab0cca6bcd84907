package pci

import (
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/simctl"
)

func cableEnds(t *testing.T) (near, far *os.File) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	near, far = os.NewFile(uintptr(fds[0]), "near"), os.NewFile(uintptr(fds[1]), "far")
	t.Cleanup(func() {
		near.Close()
		far.Close()
	})
	return near, far
}

func TestControlSocketUntilClose(t *testing.T) {
	near, _ := cableEnds(t)
	dir := t.TempDir()
	f, err := Start(simctl.Config{}, Port{MAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, Dir: simctl.Dir(dir), Socket: dir + "/vfio", Cable: near})
	if err != nil {
		t.Fatal(err)
	}
	client := simctl.Client{Dir: simctl.Dir(dir)}
	if counters, err := client.Counters(); err != nil || counters.PortUp || counters.Firmware.Running {
		t.Errorf("without a driver: %+v, %v", counters, err)
	}
	if err := client.SetSpeed(simctl.Speed{Lanes: 8, LaneMbps: 50000}); err == nil {
		t.Error("a ConnectX-5 ran at 400 Gb/s")
	}
	for range 2 {
		if err := f.Close(); err != nil {
			t.Error(err)
		}
	}
	if left, _ := os.ReadDir(dir); len(left) != 0 {
		t.Errorf("%v is left", left)
	}
}

func TestCheckNamesTheSetting(t *testing.T) {
	for word, config := range map[string]simctl.Config{
		"indirection":  {Profile: simctl.Plain},
		"Ports":        {Port: 2},
		"power of two": {Limits: simctl.Limits{UnicastList: 100}},
		"Limits":       {Limits: simctl.Limits{QPs: 8}},
		"FastWire":     {FastWire: true},
		"lanes":        {Speed: simctl.Speed{Lanes: 12, LaneMbps: 2500}},
	} {
		if err := Check(config); err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("want an error about %s, got %v", word, err)
		}
	}
}

func TestCableKeepsOrderWhileNobodyReads(t *testing.T) {
	const frames = 3000
	near, far := cableEnds(t)
	c, err := openCable(near)
	if err != nil {
		t.Fatal(err)
	}
	defer c.close()
	frame := make([]byte, 1500)
	for i := range uint32(frames) {
		le.PutUint32(frame, i)
		if errno := c.Write(frame[:2], frame[2:]); errno != 0 {
			t.Fatalf("frame %d: %v", i, errno)
		}
	}
	if c.waiting.Load() == 0 {
		t.Fatal("the socket took all, so this shows nothing")
	}
	_ = far.SetReadDeadline(time.Now().Add(time.Minute))
	for i := range uint32(frames) {
		if size, err := far.Read(frame); err != nil || size != len(frame) || le.Uint32(frame) != i {
			t.Fatalf("frame %d came as %d, with %d bytes: %v", i, le.Uint32(frame), size, err)
		}
	}
}

func TestConfigSpace(t *testing.T) {
	c, ones := newConfigSpace(0x1017), []byte{0xff, 0xff, 0xff, 0xff}
	if c.write(vendorID, ones) || le.Uint32(c.bytes[vendorID:]) != 0x101715b3 {
		t.Errorf("the IDs are % x", c.bytes[:4])
	}
	if c.write(baseAddress0, ones) || le.Uint32(c.bytes[baseAddress0:]) != 0xfe00000c {
		t.Errorf("sizing the BAR gives %#x", le.Uint32(c.bytes[baseAddress0:]))
	}
	if !c.write(deviceControl, ones[:2]) || c.write(cacheLineSize, ones[:1]) {
		t.Error("want one function-level reset")
	}
}
