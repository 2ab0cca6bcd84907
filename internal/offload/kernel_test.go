package offload

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// patience only bounds a test that has already failed.
const patience = time.Minute

const allOffloads = unix.TUN_F_CSUM | unix.TUN_F_TSO4 | unix.TUN_F_TSO6 | unix.TUN_F_USO4 | unix.TUN_F_USO6

// inNewNamespace runs setUp in a network namespace that lasts as long as the
// files and sockets opened in it.
func inNewNamespace(t *testing.T, setUp func()) {
	t.Helper()
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread is not reused
		err := unix.Unshare(unix.CLONE_NEWNET)
		if err == nil {
			setUp()
		}
		done <- err
	}()
	if err := <-done; err != nil {
		t.Fatalf("make a network namespace: %v (run as root, or under unshare -Ur)", err)
	}
}

// openTAP makes a TAP with virtio headers, and leaves it down.
func openTAP(t *testing.T, name string, offloads int) (*os.File, netlink.Link) {
	fd := must(unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0))
	request := must(unix.NewIfreq(name))
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	check(unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	check(unix.IoctlSetPointerInt(fd, unix.TUNSETVNETHDRSZ, VirtioHeaderLen))
	if err := unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, offloads); err != nil {
		t.Errorf("set offloads: %v (these tests need Linux 6.2 or later)", err)
	}
	file := os.NewFile(uintptr(fd), name)
	t.Cleanup(func() { file.Close() })
	return file, must(netlink.LinkByName(name))
}

func writePieces(tap *os.File, pieces [][]byte) (err error) {
	if closed := must(tap.SyscallConn()).Control(func(fd uintptr) { _, err = unix.Writev(int(fd), pieces) }); closed != nil {
		return closed
	}
	return err
}

// kernelBridge is two bridged TAPs. The second has no offloads, so Linux itself
// segments and sums what is written to the first.
type kernelBridge struct {
	in, out *os.File
	buf     []byte
}

var endMarker = slices.Concat(receiverMAC, senderMAC, []byte{0x88, 0xb5}, make([]byte, 46))

func newKernelBridge(t *testing.T) *kernelBridge {
	k := &kernelBridge{buf: make([]byte, 1<<17)}
	inNewNamespace(t, func() {
		// Bridge netfilter, where it is loaded, would trim and rewrite IP packets.
		for _, name := range []string{"iptables", "ip6tables"} {
			if err := os.WriteFile("/proc/sys/net/bridge/bridge-nf-call-"+name, []byte("0"), 0); !os.IsNotExist(err) {
				check(err)
			}
		}
		snooping := false
		bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "bridge"}, MulticastSnooping: &snooping}
		check(netlink.LinkAdd(bridge))
		port := func(name string) *os.File {
			file, link := openTAP(t, name, 0)
			check(netlink.LinkSetMTU(link, 65521))
			check(netlink.LinkSetTxQLen(link, 4096))
			check(netlink.LinkSetMaster(link, bridge))
			check(netlink.LinkSetUp(link))
			return file
		}
		k.in, k.out = port("in"), port("out")
		check(netlink.LinkSetUp(bridge)) // last, so that its ports forward at once
	})
	return k
}

// knowsTunnels asks the TAP that is only written to, where offloads change nothing.
func (k *kernelBridge) knowsTunnels() (known bool) {
	const tunnelOffloads = 0x180 // TUN_F_UDP_TUNNEL_GSO and TUN_F_UDP_TUNNEL_GSO_CSUM
	check(must(k.in.SyscallConn()).Control(func(fd uintptr) {
		known = unix.IoctlSetInt(int(fd), unix.TUNSETOFFLOAD, allOffloads|tunnelOffloads) == nil
	}))
	return known
}

// forward writes one packet and returns the frames that Linux makes of it.
func (k *kernelBridge) forward(t failer, pieces ...[]byte) (frames [][]byte) {
	t.Helper()
	if err := writePieces(k.in, pieces); err != nil {
		t.Fatalf("the kernel refuses header %x: %v", pieces[0][:VirtioHeaderLen], err)
	}
	check(writePieces(k.in, [][]byte{make([]byte, VirtioHeaderLen), endMarker}))
	check(k.out.SetReadDeadline(time.Now().Add(patience)))
	for {
		frame := k.buf[VirtioHeaderLen:must(k.out.Read(k.buf))]
		if bytes.Equal(frame, endMarker) {
			return frames
		}
		if bytes.Equal(frame[6:12], senderMAC) { // the namespace has traffic of its own
			frames = append(frames, slices.Clone(frame))
		}
	}
}

// agrees checks that every card puts on the wire what Linux does.
func (k *kernelBridge) agrees(t failer, h VirtioHeader, frame []byte, cards ...Card) {
	t.Helper()
	want := k.forward(t, h[:], frame)
	for _, card := range cards {
		got, _ := toWire(t, card, h, frame)
		wantFrames(t, got, want)
	}
}

func TestKernelSegmentsAlike(t *testing.T) {
	k := newKernelBridge(t)
	rapid.Check(t, func(t *rapid.T) {
		p, mss := drawPayload(t, drawAny(t), minTCPSegment)
		if len(p.payload) <= mss {
			mss = 0 // tcp_gso_segment may drop a request for one segment, which we send
		}
		h, frame := p.fromTAP(mss)
		k.agrees(t, h, frame, rapid.SampledFrom(allCards).Draw(t, "card"))
	})
}

func TestKernelAgreesOnOddFrames(t *testing.T) {
	k := newKernelBridge(t)
	for name, p := range kinds {
		t.Run(name, func(t *testing.T) {
			h, frame := p.with(65535 - p.headerLen()).fromTAP(1400)
			k.agrees(t, h, frame, allCards...)

			h, frame, _ = tunnelled(p.with(333))
			k.agrees(t, h, frame, allCards...)

			h, frame = p.with(3).fromTAP(0)
			k.agrees(t, h, append(frame, "padding"...), allCards...)

			h, frame = p.with(2500).fromTAP(1000)
			k.agrees(t, h, p.withoutLength(frame), allCards...)

			for _, mss := range []int{0, 100} {
				h, frame = p.with(250).fromTAP(mss)
				frame[h.ChecksumStart()+h.ChecksumOffset()]++ // a seed of the sender's own
				k.agrees(t, h, frame, allCards...)
			}

			zero := p.with(100).summingToZero()
			h, frame = zero.fromTAP(0)
			k.agrees(t, h, frame, noOffloads)
			zero.payload = append(zero.payload, 1, 2, 3)
			h, frame = zero.fromTAP(100)
			k.agrees(t, h, frame, noOffloads)
		})
	}
}

// A partial checksum can be anywhere, and of any protocol: GRE and ICMP, say.
func TestKernelFinishesAnyPartialSumAlike(t *testing.T) {
	k := newKernelBridge(t)
	rapid.Check(t, func(t *rapid.T) {
		frame := append(endMarker[:14:14], noise(rapid.IntRange(50, 2000).Draw(t, "length"))...)
		if rapid.Bool().Draw(t, "TCP or UDP") {
			_, frame = drawPlain(t).with(len(frame)).fromTAP(0)
		}
		const pastAnyIPHeader = 62 // Linux refuses a start inside it
		start := rapid.IntRange(pastAnyIPHeader, len(frame)-2).Draw(t, "csum_start")
		var h VirtioHeader
		h.SetFlags(NeedsChecksum)
		h.SetChecksumStart(uint16(start))
		h.SetChecksumOffset(uint16(rapid.IntRange(0, len(frame)-2-start).Draw(t, "csum_offset")))
		k.agrees(t, h, frame, fullCard)
	})
}

func TestKernelCutsMergedPacketsBackIntoTheirFrames(t *testing.T) {
	k := newKernelBridge(t)
	merging := mergeAll
	roundTrip := func(t failer, segments []spec) {
		frames := framesOf(segments)
		packets := batch(NewCoalescer(len(frames)), merging, false, frames)
		var got [][]byte
		for _, p := range packets {
			got = append(got, k.forward(t, p.Pieces...)...)
		}
		wantFrames(t, got, frames)
		if len(packets) > 1+len(frames)/40 {
			t.Fatalf("%d frames made %d packets", len(frames), len(packets))
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		p, mss := drawPayload(t, drawPlain(t), minTCPSegment)
		roundTrip(t, p.split(mss))
	})
	for _, p := range kinds {
		roundTrip(t, p.with(65535-p.headerLen()).split(1400))
		roundTrip(t, p.with(256*1400).split(1400))
		roundTrip(t, p.with(1030*minTCPSegment).split(minTCPSegment))
	}
	merging.MaxSizeIPv4 = 1 << 18
	for _, payload := range []int{65535 - 54, 65535 - 40, 65536 - 40, 256 * 1400} {
		roundTrip(t, spec{}.with(payload).split(1400))
	}
}

// relayed counts what relay saw.
type relayed struct{ lso, cut, merged, summedHere atomic.Int64 }

// relay is one direction of a cable with a card at each end. It ends when from is closed.
func relay(t *testing.T, from, to *os.File, seen *relayed) {
	s, c, buf := NewSegmenter(fullCard), NewCoalescer(256), make([]byte, 1<<17)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		h := VirtioHeader(buf)
		if v := s.Start(h, buf[VirtioHeaderLen:n], 1500); v != Accepted {
			t.Errorf("verdict %v for the kernel's header %x", v, h)
		}
		c.Reset(mergeAll)
		for s.Pending() {
			send := *s.Next()
			switch {
			case h.Flags()&NeedsChecksum != 0 && !send.Checksum:
				seen.summedHere.Add(1)
			case send.MSS != 0:
				seen.lso.Add(1)
			case len(send.Header) != 0:
				seen.cut.Add(1)
			}
			for _, frame := range must(transmit(fullCard, send)) {
				c.Add(frame, false)
			}
		}
		for _, p := range c.Packets() {
			if len(p.Frames) > 1 {
				seen.merged.Add(1)
			}
			if err := writePieces(to, p.Pieces); errors.Is(err, unix.EINVAL) {
				t.Errorf("the kernel refuses header %x", p.Pieces[0])
			}
		}
	}
}

// The frames here are the kernel's own, from real sockets.
func TestKernelStacksTalkThroughUs(t *testing.T) {
	for _, prefix := range []string{"192.0.2.%d/24", "2001:db8::%d/64"} {
		t.Run(prefix[:7], func(t *testing.T) {
			address := func(host int) *netlink.Addr { return must(netlink.ParseAddr(fmt.Sprintf(prefix, host))) }
			host := func(n int) *os.File {
				tap, link := openTAP(t, "tap", allOffloads)
				addr := address(n)
				addr.Flags = unix.IFA_F_NODAD
				check(netlink.LinkSetUp(link))
				check(netlink.AddrAdd(link, addr))
				return tap
			}
			var (
				near, far            *os.File
				listener             *net.TCPListener
				udpIn, udpOut        *net.UDPConn
				tcpOut               net.Conn
				seen                 relayed
				background           sync.WaitGroup
				deadline, serverAddr = time.Now().Add(patience), address(2).IP
			)
			t.Cleanup(background.Wait) // after the TAPs are closed
			inNewNamespace(t, func() {
				far = host(2)
				listener = must(net.ListenTCP("tcp", &net.TCPAddr{IP: serverAddr}))
				udpIn = must(net.ListenUDP("udp", &net.UDPAddr{IP: serverAddr}))
			})
			defer listener.Close()
			defer udpIn.Close()
			inNewNamespace(t, func() {
				near = host(1)
				background.Go(func() { relay(t, near, far, &seen) })
				background.Go(func() { relay(t, far, near, &seen) })
				tcpOut = must(net.DialTimeout("tcp", listener.Addr().String(), patience))
				udpOut = must(net.DialUDP("udp", nil, udpIn.LocalAddr().(*net.UDPAddr)))
			})
			defer udpOut.Close()

			data := noise(1 << 20)
			background.Go(func() {
				defer tcpOut.Close()
				check(tcpOut.SetDeadline(deadline))
				must(tcpOut.Write(data))
			})
			tcpIn := must(listener.Accept())
			defer tcpIn.Close()
			check(tcpIn.SetDeadline(deadline))
			wantFrames(t, [][]byte{must(io.ReadAll(tcpIn))}, [][]byte{data})
			if seen.lso.Load() == 0 || seen.merged.Load() == 0 {
				t.Errorf("TCP made %d LSO requests and %d merged packets", seen.lso.Load(), seen.merged.Load())
			}

			check(must(udpOut.SyscallConn()).Control(func(fd uintptr) {
				check(unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, 1001))
			}))
			must(udpOut.Write(data[:9500]))
			check(udpIn.SetDeadline(deadline))
			buf := make([]byte, 1<<16)
			for want := range slices.Chunk(data[:9500], 1001) {
				wantFrames(t, [][]byte{buf[:must(udpIn.Read(buf))]}, [][]byte{want})
			}
			if seen.cut.Load() != 1 || seen.summedHere.Load() != 0 {
				t.Errorf("%d segments were cut in software, and %d summed there; want only the short one cut", seen.cut.Load(), seen.summedHere.Load())
			}
		})
	}
}
