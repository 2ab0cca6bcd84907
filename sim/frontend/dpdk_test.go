package frontend_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/sim/testpmd"
)

var guestMAC = net.HardwareAddr{2, 0, 0, 0, 0, 1}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startEcho runs a back end that someone else wrote.
func startEcho(t *testing.T, sim *simtest.Sim, vhost string) *testpmd.Forwarder {
	echo, err := testpmd.StartVhostEcho(sim.Lab, testpmd.Options{Vhost: vhost, Queues: 2, Args: []string{"--no-flush-rx"}})
	must(t, err)
	t.Cleanup(func() {
		echo.Stop()
		if t.Failed() {
			t.Log(echo.Output())
		}
	})
	return echo
}

func newDevice(t *testing.T, config frontend.Config) *frontend.Device {
	device, err := frontend.New(config)
	must(t, err)
	t.Cleanup(func() { must(t, device.Close()) })
	return device
}

func randomFrame(size int) []byte {
	frame := make([]byte, size)
	for i := range frame {
		frame[i] = byte(rand.Uint32())
	}
	return frame
}

func expectFrame(t *testing.T, pair frontend.Pair, frame []byte) frontend.Header {
	t.Helper()
	got, err := pair.In.Receive(simtest.Patience)
	must(t, err)
	if !bytes.Equal(got.Frame, frame) {
		t.Fatalf("sent %d bytes, and got %d others", len(frame), len(got.Frame))
	}
	return got.Header
}

func expectEcho(t *testing.T, pair frontend.Pair, size int, layout frontend.Layout) frontend.Header {
	t.Helper()
	frame := randomFrame(size)
	must(t, pair.Out.Send(frontend.Header{}, frame, layout))
	must(t, pair.Out.Flush(simtest.Patience))
	return expectFrame(t, pair, frame)
}

const everyProtocol = frontend.ProtocolMultiqueue | frontend.ProtocolLog | frontend.ProtocolRARP | frontend.ProtocolReplyAck | frontend.ProtocolMTU

func TestAgainstDPDK(t *testing.T) {
	sim := simtest.Start(t, simtest.Options{})
	path := filepath.Join(string(sim.Dir), "vhost.sock")
	startEcho(t, sim, path+",tso=1")
	attach := func(t *testing.T, config frontend.Config) *frontend.Device {
		device := newDevice(t, config)
		conn, err := frontend.Dial(path)
		must(t, err)
		must(t, device.Attach(conn))
		return device
	}
	split := frontend.Layout{Cuts: []int{5, 12, 13, 40}}
	indirect := frontend.Layout{Cuts: split.Cuts, Indirect: true}
	const mib = 1 << 20

	for name, test := range map[string]struct {
		config frontend.Config
		layout frontend.Layout
	}{
		"legacy":           {},
		"one buffer":       {config: frontend.Config{Features: frontend.Basic, AnyNumBuffers: true}, layout: split},
		"event index":      {config: frontend.Config{Features: frontend.Linux, Protocol: everyProtocol, FirstIndex: 65530}},
		"in order":         {config: frontend.Config{Features: frontend.Basic | frontend.Mergeable | frontend.InOrder}},
		"indirect":         {config: frontend.Config{Features: frontend.Linux, Buffers: frontend.Buffers{Layout: indirect}}, layout: indirect},
		"scattered memory": {config: frontend.Config{Features: frontend.Linux, Regions: []frontend.Placement{{Size: mib, AtZero: true}, {Size: mib, Offset: mib}, {Size: mib}}}},
		"two pairs":        {config: frontend.Config{Features: frontend.Linux | frontend.Multiqueue, Protocol: everyProtocol, Pairs: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			test.config.RingSize = 16
			for _, pair := range attach(t, test.config).Pairs {
				for size := 60; size <= 1514; size += 70 {
					expectEcho(t, pair, size, test.layout)
				}
			}
		})
	}

	t.Run("merged buffers", func(t *testing.T) {
		device := attach(t, frontend.Config{Features: frontend.Linux, Buffers: frontend.Buffers{Bytes: 1000}})
		if header := expectEcho(t, device.Pairs[0], 9000, frontend.Layout{}); header.NumBuffers != 10 {
			t.Errorf("the frame took %d buffers, want 10", header.NumBuffers)
		}
	})

	t.Run("stop and add memory", func(t *testing.T) {
		device := attach(t, frontend.Config{Features: frontend.Linux, Protocol: everyProtocol})
		pair := device.Pairs[0]
		expectEcho(t, pair, 100, split)
		must(t, device.Stop())
		if pair.In.Base != 1 || pair.Out.Base != 1 {
			t.Errorf("the rings stopped at %d and %d, want 1", pair.In.Base, pair.Out.Base)
		}
		added, err := device.Memory.Add(frontend.Placement{Size: mib})
		must(t, err)
		pair.Out.UseRegion(added)
		must(t, device.SendMemory())
		must(t, device.Start())
		expectEcho(t, pair, 100, split)
		if at := pair.Out.Table().Get(0).Address; at < added.Guest {
			t.Errorf("the frame was at %#x, below the new region", at)
		}
	})

	t.Run("MTU and RARP", func(t *testing.T) {
		device := attach(t, frontend.Config{Features: frontend.Linux | frontend.MTU, Protocol: everyProtocol})
		must(t, device.SetMTU(9000))
		must(t, device.Announce(guestMAC))
		got, err := device.Pairs[0].In.Receive(simtest.Patience)
		must(t, err)
		if want := append(bytes.Clone(guestMAC), 0x80, 0x35); !bytes.HasPrefix(got.Frame[6:], want) {
			t.Errorf("got %x, want a RARP from %v", got.Frame, guestMAC)
		}
		if err := device.SetMTU(1); !errors.Is(err, frontend.ErrRefused) {
			t.Errorf("an MTU of 1: got %v, want %v", err, frontend.ErrRefused)
		}
	})

	t.Run("log", func(t *testing.T) {
		device := attach(t, frontend.Config{Features: frontend.Linux, Protocol: everyProtocol})
		must(t, device.StartLogging())
		expectEcho(t, device.Pairs[0], 9000, frontend.Layout{})
		must(t, device.Stop())
		pages, err := device.CheckLog()
		must(t, err)
		if len(pages) < 4 {
			t.Errorf("the log has only the pages %#x", pages)
		}
		must(t, device.Start())
		expectEcho(t, device.Pairs[0], 9000, frontend.Layout{})
		must(t, device.Stop())
		device.Log.Take()
		if _, err := device.CheckLog(); !errors.Is(err, frontend.ErrViolation) {
			t.Errorf("an emptied log: got %v, want a violation", err)
		}
	})

	t.Run("unknown request", func(t *testing.T) {
		device := attach(t, frontend.Config{Features: frontend.Linux})
		if _, err := device.Pairs[0].In.Receive(0); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("an empty ring: got %v, want a timeout", err)
		}
		must(t, device.Conn.Send(frontend.Message{Request: 1000, Flags: frontend.FlagVersion}))
		must(t, device.Conn.AwaitClose())
		if err := device.Conn.Sync(); !errors.Is(err, frontend.ErrClosed) {
			t.Errorf("got %v, want %v", err, frontend.ErrClosed)
		}
	})
}

func TestRingsOutlastABackEnd(t *testing.T) {
	sim := simtest.Start(t, simtest.Options{})
	path := filepath.Join(string(sim.Dir), "vhost.sock")
	listener, err := frontend.Listen(path)
	must(t, err)
	defer listener.Close()
	device := newDevice(t, frontend.Config{Features: frontend.Linux})
	for range 2 {
		frame := randomFrame(200)
		must(t, device.Pairs[0].Out.Send(frontend.Header{}, frame, frontend.Layout{}))
		echo := startEcho(t, sim, path+",client=1,tso=1")
		conn, err := listener.Accept(simtest.Patience)
		must(t, err)
		must(t, device.Reconnect(conn))
		expectFrame(t, device.Pairs[0], frame)
		echo.Stop()
	}
}
