package link_test

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/test/rig"
)

// The daemon sets a value back while the batch goes on, so it keeps seeing the
// same bad one.
func TestABadValueIsSetBackAfterAnyBatch(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		const lines = 3000
		s := newScene(t, usual)
		n := s.upInContainer("--trust", "off")
		for _, bad := range []string{"mtu 9000", "address " + newMAC, "mtu 9000 address " + newMAC} {
			s.ip(n.at, slices.Repeat([]string{"link set tap0 " + bad}, lines)...)
			s.Eventually("the TAP to be set back after "+bad, func() bool {
				return n.attribute("mtu") == "1500" && n.attribute("address") == rig.TAPMAC
			})
		}
		n.awaitNoProblem()
		n.expect(newMAC, toHost)
		n.pingFar(fullSize(1500)...)
	})
}

// hardening reads arp_ignore, arp_announce and accept_ra_defrtr of the TAP at home.
func (s *scene) hardening() string {
	var values []string
	_ = s.Host.Do(func() error {
		for _, path := range []string{"ipv4/conf/tap0/arp_ignore", "ipv4/conf/tap0/arp_announce", "ipv6/conf/tap0/accept_ra_defrtr"} {
			value, _ := os.ReadFile("/proc/sys/net/" + path) // one that is missing is empty
			values = append(values, strings.TrimSpace(string(value)))
		}
		return nil
	})
	return strings.Join(values, " ")
}

func TestSysctlsReturnHoweverTheyWereLost(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, usual)
		n := s.up()
		guest := s.container()
		for how, lose := range map[string]func(){
			"a small MTU and back": func() { s.ip(s.Host, "link set tap0 mtu 1200", "link set tap0 mtu 1500") },
			"a move and back": func() {
				n.whileFrozen(func() {
					n.set("netns " + pid(guest))
					s.IP(guest, "link set tap0 up netns "+pid(s.Host))
				})
			},
			"writing them": func() {
				s.Sysctl(s.Host, "ipv4/conf/tap0/arp_ignore", "0")
				s.Sysctl(s.Host, "ipv4/conf/tap0/arp_announce", "0")
				s.Sysctl(s.Host, "ipv6/conf/tap0/accept_ra_defrtr", "1")
			},
		} {
			s.Promptly("their return after "+how, silentWithin, func() time.Duration {
				lose()
				return s.Timed("the sysctls", func() bool { return s.hardening() == "1 2 0" })
			})
		}
	})
}

func TestAStricterARPIgnoreIsLeftAlone(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, usual)
		s.up()
		for _, stricter := range []string{"2", "8"} {
			// The return of the second setting shows that the daemon has looked.
			s.Sysctl(s.Host, "ipv4/conf/tap0/arp_ignore", stricter)
			s.Sysctl(s.Host, "ipv6/conf/tap0/accept_ra_defrtr", "1")
			s.Eventually("accept_ra_defrtr to return", func() bool { return strings.HasSuffix(s.hardening(), " 0") })
			if got := s.hardening(); got != stricter+" 2 0" {
				t.Errorf("with arp_ignore %s, the sysctls became %s", stricter, got)
			}
		}
	})
}

// whileFrozen keeps the daemon from running while change does.
func (n *nic) whileFrozen(change func()) {
	n.Signal(syscall.SIGSTOP)
	defer n.Signal(syscall.SIGCONT)
	change()
}

func TestTheWantedMTUReturnsWithTheParents(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, usual)
		s.IP(s.Far, "link set wire0 mtu 9000")
		parentMTU := func(mtu string) { s.IP(s.Host, "link set mlx0 mtu "+mtu) }
		parentMTU("9000")
		n := s.upInContainer("--mtu", "9000")

		parentMTU("1500")
		n.awaitMTU(1500)
		n.awaitProblem("MTU", "1500", "returns to 9000")
		parentMTU("4000")
		n.awaitMTU(4000)
		parentMTU("9000")
		n.awaitMTU(9000)
		n.awaitNoProblem()
		n.pingFar(fullSize(9000)...)

		// What the TAP's user chooses meanwhile is wanted from then on.
		parentMTU("1500")
		n.awaitMTU(1500)
		n.set("mtu 1400")
		n.awaitNoProblem()
		parentMTU("9000")
		s.Eventually("the daemon to follow the parent", func() bool { return n.Status().MaxFrame > 9000 })
		n.awaitMTU(1400)
	})
}

// A bridge stands for any master here, since not every kernel has bonds.
func TestTheParentGetsAMasterWhileTheMTUIsTooHigh(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		s := newScene(t, quiet)
		n := s.up()
		n.whileFrozen(func() {
			s.ip(s.Host, "link set tap0 mtu 9000", "link add br0 up type bridge", "link set mlx0 master br0")
		})
		n.awaitMTU(1500)
		n.awaitNoProblem()
		s.IP(s.Host, "link set mlx0 nomaster")
		n.steersExactly(rig.TAPMAC)
	})
}
