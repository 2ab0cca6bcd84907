package link_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/test/rig"
)

// The daemon sets a value back while the batch goes on, so it keeps seeing the
// same bad one.
func TestABadValueIsSetBackAfterAnyBatch(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		const lines = 3000
		r := newRig(t, usual)
		n := r.upInContainer("--trust", "off")
		for _, bad := range []string{"mtu 9000", "address " + newMAC, "mtu 9000 address " + newMAC} {
			r.IPBatch(n.at, slices.Repeat([]string{"link set tap0 " + bad}, lines)...)
			r.Eventually("the TAP to be set back after "+bad, func() bool {
				return n.attribute("mtu") == "1500" && n.attribute("address") == rig.TAPMAC
			})
		}
		n.AwaitNoProblem()
		n.expect(newMAC, toHost)
		n.pingFar(fullSize(1500)...)
	})
}

// hardening reads arp_ignore, arp_announce and accept_ra_defrtr of the TAP at home.
func (r *linkRig) hardening() string {
	var values []string
	_ = r.Host.Do(func() error {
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
		r := newRig(t, usual)
		n := r.up()
		guest := r.container()
		for how, lose := range map[string]func(){
			"a small MTU and back": func() { r.IPBatch(r.Host, "link set tap0 mtu 1200", "link set tap0 mtu 1500") },
			"a move and back": func() {
				n.WhileStopped(func() {
					n.set("netns " + rig.PID(guest))
					r.IP(guest, "link set tap0 up netns "+rig.PID(r.Host))
				})
			},
			"writing them": func() {
				r.Sysctl(r.Host, "ipv4/conf/tap0/arp_ignore", "0")
				r.Sysctl(r.Host, "ipv4/conf/tap0/arp_announce", "0")
				r.Sysctl(r.Host, "ipv6/conf/tap0/accept_ra_defrtr", "1")
			},
		} {
			lose()
			r.Eventually("their return after "+how, func() bool { return r.hardening() == "1 2 0" })
		}
	})
}

func TestAStricterARPIgnoreIsLeftAlone(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		r := newRig(t, usual)
		r.up()
		for _, stricter := range []string{"2", "8"} {
			// The return of the second setting shows that the daemon has looked.
			r.Sysctl(r.Host, "ipv4/conf/tap0/arp_ignore", stricter)
			r.Sysctl(r.Host, "ipv6/conf/tap0/accept_ra_defrtr", "1")
			r.Eventually("accept_ra_defrtr to return", func() bool { return strings.HasSuffix(r.hardening(), " 0") })
			if got := r.hardening(); got != stricter+" 2 0" {
				t.Errorf("with arp_ignore %s, the sysctls became %s", stricter, got)
			}
		}
	})
}

func TestTheWantedMTUReturnsWithTheParents(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		r := newRig(t, usual)
		r.IP(r.Far, "link set wire0 mtu 9000")
		parentMTU := func(mtu string) { r.IP(r.Host, "link set mlx0 mtu "+mtu) }
		parentMTU("9000")
		n := r.upInContainer("--mtu", "9000")

		parentMTU("1500")
		n.awaitMTU(1500)
		n.awaitProblem("MTU", "1500", "returns to 9000")
		parentMTU("4000")
		n.awaitMTU(4000)
		parentMTU("9000")
		n.awaitMTU(9000)
		n.AwaitNoProblem()
		n.pingFar(fullSize(9000)...)

		// What the TAP's user chooses meanwhile is wanted from then on.
		parentMTU("1500")
		n.awaitMTU(1500)
		n.set("mtu 1400")
		n.AwaitNoProblem()
		parentMTU("9000")
		r.Eventually("the daemon to follow the parent", func() bool { return n.Status().MaxFrame > 9000 })
		n.awaitMTU(1400)
	})
}

// A bridge stands for any master here, since not every kernel has bonds.
func TestTheParentGetsAMasterWhileTheMTUIsTooHigh(t *testing.T) {
	rig.BothWays(t, func(t *testing.T) {
		r := newRig(t, quiet)
		n := r.up()
		n.WhileStopped(func() {
			r.IPBatch(r.Host, "link set tap0 mtu 9000", "link add br0 up type bridge", "link set mlx0 master br0")
		})
		n.awaitMTU(1500)
		n.AwaitNoProblem()
		r.IP(r.Host, "link set mlx0 nomaster")
		n.steersExactly(rig.TAPMAC)
	})
}
