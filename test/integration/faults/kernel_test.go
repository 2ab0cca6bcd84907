package faults

import (
	"bytes"
	"encoding/binary"
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/integration/faults/fakekernel"
	"github.com/rdmatap/rdmatap/test/rig"
)

// linux61 knows neither UDP segmentation, in either direction, nor back-pressure.
func linux61() *fakekernel.Kernel {
	k := &fakekernel.Kernel{UnknownFlags: fakekernel.BackPressure, UnknownOffloads: unix.TUN_F_USO4 | unix.TUN_F_USO6}
	k.RejectUDP.Store(true)
	return k
}

// linux510 also gives every new TAP carrier.
func linux510() *fakekernel.Kernel {
	k := linux61()
	k.UnknownFlags |= unix.IFF_NO_CARRIER
	return k
}

func withoutOffloads() *fakekernel.Kernel {
	k := linux510()
	k.UnknownOffloads = ^uint32(0)
	return k
}

func (s *setup) uses(feature string) bool {
	s.t.Helper()
	return slices.Contains(s.daemon.Status().Features, feature)
}

// mergeUDP asks for that, whether or not the kernel can take it.
func (s *setup) mergeUDP() {
	s.t.Helper()
	s.Run(s.Host, "ethtool", "-K", rig.TAP, "rx-udp-gro-forwarding", "on")
}

func TestOldKernels(t *testing.T) {
	inEachMode(t, func(t *testing.T, m rig.Mode) {
		for name, kernel := range map[string]func() *fakekernel.Kernel{"5.10": linux510, "6.1": linux61, "no offloads": withoutOffloads} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				s := newSetup(t, m, rig.Options{})
				s.kernel = kernel()
				s.startUnplugged()
				s.mergeUDP()
				s.load()
				s.assertFeaturesOf(s.kernel)

				for range 3 {
					s.endure(portFlap)
				}
				s.burstOfUDP()
				s.segmentedUDP()
				if rejected := s.kernel.Rejected.Load(); rejected != 0 {
					t.Errorf("%d merged UDP frames went to a kernel that has none", rejected)
				}
				stats := s.daemon.Stats()
				if tso := s.kernel.UnknownOffloads&unix.TUN_F_TSO4 == 0; (stats.Tx().LargeFrames != 0) != tso || stats.Rx().LargeFrames == 0 {
					t.Errorf("want merged frames, and large ones sent only with TSO (%t): %+v", tso, stats)
				}
				s.finish()
			})
		}
	})
}

// startUnplugged checks that the TAP has carrier only once the port has.
func (s *setup) startUnplugged() {
	s.t.Helper()
	s.Must(s.Control.SetCable(false))
	s.launch("--addr", rig.TAPIP+"/24")
	if carrier := s.tapAttribute("carrier"); carrier != "0" {
		s.t.Errorf("the carrier is %q with the cable pulled", carrier)
	}
	s.hastenTAP()
	s.Must(s.Control.SetCable(true))
	s.AwaitCarrier(s.Host, rig.TAP, true)
	s.awaitHostLink()
}

func (s *setup) assertFeaturesOf(k *fakekernel.Kernel) {
	s.t.Helper()
	offloads := k.UnknownOffloads&unix.TUN_F_CSUM == 0
	for feature, want := range map[string]bool{
		"uso": false, "udp-merging": false, "back-pressure": false,
		"tcp-merging": true, "checksum": offloads, "lso": offloads && s.mode.Direct,
	} {
		if s.uses(feature) != want {
			s.t.Errorf("the daemon uses %s: %t", feature, !want)
		}
	}
	// A kernel ignores flags that it does not know. This one would not.
	flags, err := strconv.ParseUint(s.tapAttribute("tun_flags"), 0, 32)
	s.Must(err)
	if uint32(flags)&k.UnknownFlags != 0 {
		s.t.Errorf("the TAP has the flags %#x", flags)
	}
}

const burstDatagrams, burstSize = 32, 1000

func burstPayload() (payload []byte) {
	for i := range uint32(burstDatagrams * burstSize / 4) {
		payload = binary.BigEndian.AppendUint32(payload, i)
	}
	return payload
}

// burstOfUDP has datagrams of one flow wait in a ring together, fit for merging.
func (s *setup) burstOfUDP() {
	s.t.Helper()
	from, to := s.ListenUDP(s.Far, lab.FarIP, 0), s.ListenUDP(s.Host, rig.TAPIP, 0)
	s.daemon.WhileStopped(func() {
		for datagram := range slices.Chunk(burstPayload(), burstSize) {
			_, err := from.WriteTo(datagram, to.LocalAddr())
			s.Must(err)
		}
		// The wire keeps its order, and this ping is behind them.
		s.Ping(s.Far, lab.HostIP)
	})
	s.receiveBurst(to)
}

// segmentedUDP sends the same datagrams outward, in one call.
func (s *setup) segmentedUDP() {
	s.t.Helper()
	from, to := s.ListenUDP(s.Host, rig.TAPIP, 0), s.ListenUDP(s.Far, lab.FarIP, 0)
	raw, err := from.SyscallConn()
	s.Must(err)
	s.Must(raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, burstSize) }))
	s.Must(err)
	_, err = from.WriteTo(burstPayload(), to.LocalAddr())
	s.Must(err)
	s.receiveBurst(to)
}

func (s *setup) receiveBurst(conn *net.UDPConn) {
	s.t.Helper()
	s.Must(conn.SetReadDeadline(time.Now().Add(simtest.Patience)))
	got := make([]byte, 2*burstSize)
	for want := range slices.Chunk(burstPayload(), burstSize) {
		size, err := conn.Read(got)
		s.Must(err)
		if !bytes.Equal(got[:size], want) {
			s.t.Fatalf("got a datagram of %d bytes starting %x, want %d starting %x", size, got[:4], len(want), want[:4])
		}
	}
}

// The frames of a rejected write go up singly, and only that protocol is no
// longer merged.
func TestKernelRejectsMergedFrames(t *testing.T) {
	inEachMode(t, func(t *testing.T, m rig.Mode) {
		s := newSetup(t, m, rig.Options{})
		s.kernel = &fakekernel.Kernel{}
		s.up()
		s.Run(s.Host, "ip", "link", "set", rig.TAP, "allmulticast", "on")
		s.Eventually("the TAP to get all groups", func() bool { return s.daemon.Status().AllMulticast })
		// Multicast that came before that was for nobody.
		notUp := func() int64 {
			up := s.daemon.Stats().Rx().Frames
			return int64(s.Counters().Receive.Frames - up)
		}
		forNobody := min(notUp(), notUp(), notUp()) // a frame may be on its way up
		s.mergeUDP()
		s.load()
		merged := func() uint64 { return s.daemon.Stats().Rx().LargeFrames }
		awaitMerging := func() {
			before := merged()
			s.Eventually("TCP to be merged", func() bool { s.hurryStreams(1); return merged() > before })
		}
		awaitMerging()
		s.Eventually("UDP to be merged, which needs Linux 6.2 or later", func() bool { return s.uses("udp-merging") })

		s.kernel.RejectUDP.Store(true)
		s.burstOfUDP()
		s.awaitLog("no longer merging UDP", "rejects")
		awaitMerging()

		s.kernel.RejectTCP.Store(true)
		s.awaitLog("no longer merging TCP", "rejects")
		s.echo.await() // each worker has ended the batch that it was in
		rejected, before := s.kernel.Rejected.Load(), merged()
		s.burstOfUDP()
		s.awaitStreams()
		if s.kernel.Rejected.Load() != rejected || merged() != before || s.uses("tcp-merging") || s.uses("udp-merging") {
			t.Errorf("the daemon goes on merging: %d writes rejected, then %d", rejected, s.kernel.Rejected.Load())
		}

		// Not one frame was lost, so there is no pause to time.
		s.finishStreams()
		s.Eventually("every received frame to have gone up", func() bool { n := notUp(); return 0 <= n && n <= forNobody })
		s.finish()
	})
}

func TestTAPFaults(t *testing.T) { testFaults(t, tapFaults) }

var tapFaults = []fault{
	{name: "writes fail while it is down", strike: downWithFramesWaiting, counter: receiveDrops("tap_down"), atLeast: true, message: "because the TAP is down"},
}

// downWithFramesWaiting freezes the daemon to get frames into the rings. Later
// ones are dropped by the card.
func downWithFramesWaiting(s *setup) time.Time {
	s.t.Helper()
	dropped := receiveDrops("tap_down")
	before := dropped(s)
	s.daemon.WhileStopped(func() {
		received := s.Counters().Receive.Frames
		s.IP(s.Host, "link set "+rig.TAP+" down")
		s.sendFromWire(60, 600, 1500)
		s.Await("frames to wait in a ring", func(c simctl.Counters) bool { return c.Receive.Frames >= received+3 })
	})
	s.dealt += 3
	s.Eventually("the writes to fail", func() bool { return dropped(s) >= before+3 })
	s.Eventually("the card to drop the TAP's frames", func() bool { return !s.Steered(s.tapAttribute("address")) })
	ended := time.Now()
	s.IP(s.Host, "link set "+rig.TAP+" up")
	s.hastenTAP()
	return ended
}
