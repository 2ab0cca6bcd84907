package vhostuser

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	dpdkLink, dpdkIP, dpdkIPv6 = "dpdk0", "192.0.2.10", "2001:db8::10"
	transferBytes              = 1 << 20
)

// startDPDK runs testpmd between virtio-user on a NIC's socket and a TAP, which is in the namespace that it returns.
func (s *site) startDPDK(n *testNIC, queues int, deviceArguments string) *lab.Namespace {
	s.t.Helper()
	inside := s.Container()
	s.SkipDAD(inside)
	cpus := allowedCPUs(s)
	cmd := inside.Command("stdbuf", strings.Fields(fmt.Sprintf(`-oL dpdk-testpmd --no-huge -m 128 --no-shconf --no-telemetry --no-pci --lcores 0@%s,1@%[1]s
		--vdev net_virtio_user0,path=%s,mac=%s,queues=%d,queue_size=1024%s --vdev net_tap0,iface=%s,mac=%[3]s
		-- --total-num-mbufs 12288 --rxd 1024 --txd 1024 --rxq %[4]d --txq %[4]d --no-mlockall --disable-link-check --no-flush-rx`,
		cpus, n.socket, n.mac, queues, deviceArguments, dpdkLink))...)
	cmd.Env = append(cmd.Env, "XDG_RUNTIME_DIR="+s.t.TempDir())
	_, err := cmd.StdinPipe() // it runs until that ends
	s.Must(err)
	s.Spawn(cmd).AwaitOutput("Press enter to exit")
	s.IPBatch(inside, "link set "+dpdkLink+" up", "address add "+dpdkIP+"/24 dev "+dpdkLink, "address add "+dpdkIPv6+"/64 nodad dev "+dpdkLink)
	s.awaitState(n, "up")
	return inside
}

// allowedCPUs returns the test's, as a set in DPDK's notation.
func allowedCPUs(s *site) string {
	var set unix.CPUSet
	s.Must(unix.SchedGetaffinity(0, &set))
	var cpus []string
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, fmt.Sprint(cpu))
		}
	}
	return "(" + strings.Join(cpus, ",") + ")"
}

func (s *site) exchangeWithDPDK(inside *lab.Namespace) {
	s.t.Helper()
	s.Ping(s.Far, dpdkIP)
	s.Ping(inside, lab.FarIPv6)
	s.Exchange(s.Far, lab.FarIP, inside, dpdkIP, transferBytes)
	s.Exchange(inside, dpdkIPv6, s.Far, lab.FarIPv6, transferBytes)
	if damaged := s.ChecksumErrors(inside) + s.ChecksumErrors(s.Far); damaged != 0 {
		s.t.Errorf("%d packets were damaged", damaged)
	}
}

// testpmd spins, so these take turns.
func TestDPDK(t *testing.T) {
	t.Parallel()
	t.Run("two queues, and a hand-over", func(t *testing.T) {
		s := newSite(t, rig.Options{})
		n := s.socket(s.up, "vm", "--queues", "2")
		inside := s.startDPDK(n, 2, "")
		s.Eventually("two pairs to run", func() bool { return n.Status().VhostUser.QueuePairs == 2 })
		s.exchangeWithDPDK(inside)
		s.Eventually("TCP to have crossed each queue both ways", func() bool {
			s.Exchange(s.Far, lab.FarIP, inside, dpdkIP, 1<<10)
			return !slices.ContainsFunc(n.Stats().Queues, func(q nic.QueueStats) bool { return q.Rx.Frames < 10 || q.Tx.Frames < 10 })
		})

		in, out := s.KeepPinging(s.Far, dpdkIP), s.KeepPinging(inside, lab.FarIP)
		s.replace(n)
		in.AwaitAnswer()
		in.Finish()
		out.Finish()
		s.exchangeWithDPDK(inside)
	})

	t.Run("as the server, through a crash", func(t *testing.T) {
		s := newSite(t, rig.Options{})
		n := s.socket(s.add, "vm", "--vhost-user-client")
		inside := s.startDPDK(n, 1, ",server=1")
		s.exchangeWithDPDK(inside)
		stream := s.Stream(s.Far, inside, dpdkIP)
		s.replace(n)
		stream.AwaitProgress()
		stream.Finish()

		s.serve.Kill()
		s.restart(n)
		s.awaitState(n, "up")
		s.exchangeWithDPDK(inside)

		tap := s.Container()
		s.add("tap", "--netns", rig.PID(tap), "--addr", "192.0.2.11/24")
		s.Exchange(tap, "192.0.2.11", inside, dpdkIP, transferBytes)
	})
}
