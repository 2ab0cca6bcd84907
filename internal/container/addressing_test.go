package container

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/test/nstest"
)

var prefix, addr = netip.MustParsePrefix, netip.MustParseAddr

// box is a container with the links n1 to n3. Link N is in 10.0.N.0/24 and fd00:N::/64.
type box struct {
	*Sandbox
	t *testing.T
}

func newBox(t *testing.T) box {
	t.Helper()
	nstest.Shell(t, "ip netns delete box 2>/dev/null || :; ip netns add box")
	sandbox, err := OpenSandbox("/run/netns/box")
	nstest.Check(t, err)
	t.Cleanup(sandbox.Close)
	b := box{sandbox, t}
	b.shell("ip link set lo up; for n in 1 2 3; do ip link add name n$n up type veth peer name p$n; ip link set p$n up; done")
	return b
}

func (b box) shell(script string) string {
	b.t.Helper()
	return nstest.Shell(b.t, "ip netns exec box sh -ec '"+script+"'")
}

func (b box) expect(script string, wanted ...string) {
	b.t.Helper()
	nstest.ExpectText(b.t, b.shell(script), wanted...)
}

// network gives link N both default routes.
func network(n, metric int) Addressing {
	return Addressing{
		Addresses: []netip.Prefix{prefix(fmt.Sprintf("10.0.%d.9/24", n)), prefix(fmt.Sprintf("fd00:%d::9/64", n))},
		Routes: []Route{
			{Destination: prefix("0.0.0.0/0"), Gateway: addr(fmt.Sprintf("10.0.%d.1", n)), Metric: metric},
			{Destination: prefix("::/0"), Gateway: addr(fmt.Sprintf("fd00:%d::1", n)), Metric: metric},
		},
	}
}

// stock sets n3 up as other plugins do it.
func stock(metric4, metric6 int) string {
	return fmt.Sprintf(`ip address add 10.0.3.9/24 dev n3; ip address add fd00:3::9/64 dev n3 nodad
		ip route prepend default via 10.0.3.1 metric %d; ip -6 route prepend default via fd00:3::1 metric %d`, metric4, metric6)
}

// expectWinner tries many flows, while only the gateways of the other links have answered.
func (b box) expectWinner(n int) {
	b.t.Helper()
	routes := b.shell(fmt.Sprintf(`for n in 1 2 3; do [ $n = %d ] || ip neighbour replace 10.0.$n.1 lladdr 2:0:0:0:0:1 nud reachable dev n$n 2>/dev/null || :; done
		for i in $(seq 16); do echo route get 203.0.113.$i; echo route get 2001:db8::$i; done | ip -batch -`, n))
	if got := strings.Count(routes, fmt.Sprintf("dev n%d ", n)); got != 32 {
		b.t.Errorf("%d of 32 flows take n%d:\n%s", got, n, b.shell("ip route; ip -6 route"))
	}
}

func expectError(t *testing.T, err error, wanted ...string) {
	t.Helper()
	nstest.ExpectText(t, fmt.Sprint(err), wanted...)
}

func TestOneLinkWinsInBothFamilies(t *testing.T) {
	nstest.Run(t, func() {
		for _, c := range []struct{ other4, other6, ours, winner int }{
			{0, 1024, 0, 3}, {100, 100, 0, 3}, {100, 1024, 0, 3}, {0, 2000, 0, 3}, {2000, 2000, 0, 1},
			{100, 100, 100, 3}, {100, 100, 99, 1},
		} {
			t.Log(c)
			b, ours := newBox(t), network(1, c.ours)
			b.shell(stock(c.other4, c.other6))
			nstest.Check(t, b.Configure("n1", ours))
			b.expectWinner(c.winner)
			b.shell("ip link delete n3")
			b.expectWinner(1)
			_, err := b.Verify("n1", ours)
			nstest.Check(t, err)
		}
	})
}

func TestPodmansOrderDoesNotMatter(t *testing.T) {
	nstest.Run(t, func() {
		b := newBox(t)
		for _, n := range []int{2, 1} {
			a := network(n, 0)
			a.Rank = PodmanRank(fmt.Sprint("eth", n-1))
			nstest.Check(t, b.Configure(fmt.Sprint("n", n), a))
		}
		b.shell(stock(0, 1024))
		b.expectWinner(3)
		b.shell("ip link delete n3")
		b.expectWinner(1)
		b.shell("ip link delete n1")
		b.expectWinner(2)
	})
}

func TestIPv6IsTurnedOnAndOutlastsTheLinkGoingDown(t *testing.T) {
	nstest.Run(t, func() {
		b := newBox(t)
		b.shell("echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6")
		nstest.Check(t, b.Configure("n1", network(1, 0)))
		b.expect("ip link set n1 down; ip link set n1 up; ip address", "fd00:1::9/64", "::1/128")
	})
}

func TestNoAutoconfRemovesWhatARouterGave(t *testing.T) {
	nstest.Run(t, func() {
		b := newBox(t)
		b.shell("ip address add fd00:7::7/64 dev n1 valid_lft 100 preferred_lft 100")
		nstest.Check(t, b.Configure("n1", Addressing{NoAutoconf: true}))
		b.expect("ip address show n1; grep -H . /proc/sys/net/ipv6/conf/n1/autoconf", "!fd00:7::7", "autoconf:0")
	})
}

func TestConfigureNamesTheCause(t *testing.T) {
	nstest.Run(t, func() {
		to4, to6 := prefix("203.0.113.0/24"), prefix("2001:db8::/32")
		for want, route := range map[string]Route{
			"gateway 10.9.9.1 is outside the link's subnets [10.0.1.9/24": {Destination: to4, Gateway: addr("10.9.9.1")},
			"gateway fd00:9::1 is outside":                                {Destination: to6, Gateway: addr("fd00:9::1")},
			"gateway 10.0.1.1 is of the other IP version":                 {Destination: to6, Gateway: addr("10.0.1.1")},
			"gateway fd00:1::9 is the link's own":                         {Destination: to6, Gateway: addr("fd00:1::9")},
			"its metric would be -1":                                      {Destination: to4, Metric: -1},
		} {
			b, a := newBox(t), network(1, 0)
			a.Routes = append(a.Routes, Route{Destination: prefix("10.7.0.0/16"), Block: Blackhole}, route)
			expectError(t, b.Configure("n1", a), want)
			b.expect("ip route", "!blackhole")
		}

		b, a := newBox(t), network(1, 0)
		b.shell("ip link set n1 mtu 1279")
		expectError(t, b.Configure("n1", a), "fd00:1::9/64 needs an MTU of 1280")
		// Neither the small MTU nor this gateway is in the way of IPv4.
		nstest.Check(t, b.Configure("n1", Addressing{NoAutoconf: true, Addresses: a.Addresses[:1], Routes: []Route{
			{Destination: to4, Gateway: addr("10.9.9.1")}, {Destination: prefix("10.9.9.1/32")},
		}}))
	})
}

func TestABlockLastsUntilItsLastNetworkGoes(t *testing.T) {
	nstest.Run(t, func() {
		b := newBox(t)
		blocks := []Route{
			{Destination: prefix("10.7.0.0/16"), Block: Prohibit, Metric: 100},
			{Destination: prefix("fd00:7::/64"), Block: Unreachable},
		}
		const list = "ip route; ip -6 route"
		for _, name := range []string{"t1", "t2"} {
			b.shell("ip tuntap add mode tap " + name)
			nstest.Check(t, b.Configure(name, Addressing{Routes: blocks}))
		}
		nstest.Check(t, b.Unblock("t1", blocks))
		b.shell("ip link delete t1")
		nstest.Check(t, b.Unblock("t1", blocks))
		b.expect(list, "prohibit 10.7.0.0/16", "unreachable fd00:7::/64")
		b.shell("ip link delete t2")
		nstest.Check(t, b.Unblock("t2", blocks))
		b.expect(list, "!prohibit", "!unreachable")
	})
}

func TestABlockBeatsARouteOfItsOwnMetric(t *testing.T) {
	nstest.Run(t, func() {
		b := newBox(t)
		b.shell(stock(100, 100))
		blocks := []Route{
			{Destination: prefix("0.0.0.0/0"), Block: Prohibit, Metric: 100},
			{Destination: prefix("::/0"), Block: Prohibit, Metric: 100},
		}
		links := []string{"n1", "n2"}
		for _, name := range links {
			nstest.Check(t, b.Configure(name, Addressing{Routes: blocks}))
		}
		for _, name := range links {
			b.expect("ip route get 203.0.113.1 2>&1 || :; ip route get 2001:db8::1 2>&1 || :", "Permission denied", "!dev n3")
			nstest.Check(t, b.Unblock(name, blocks))
		}
		b.expectWinner(3)
	})
}

func TestVerifyNoticesAChangedRoute(t *testing.T) {
	nstest.Run(t, func() {
		a := network(1, 0)
		a.Routes = append(a.Routes, Route{Destination: prefix("10.7.0.0/16"), Gateway: addr("10.0.1.1"), Metric: 7, MTU: 1300, AdvMSS: 1200, Table: 9})
		const again = "ip route flush table 9; ip route add 10.7.0.0/16 via 10.0.1.1 "
		const toTable = "ip route delete default; ip route add default via 10.0.1.1 table 100"
		for damage, want := range map[string]string{
			"ip route replace default via 10.0.1.2":                               "gateway 10.0.1.2, not 10.0.1.1",
			"ip -6 route replace default via fd00:1::2":                           "gateway fd00:1::2, not fd00:1::1",
			"ip route delete default; ip route add default via 10.0.1.1 metric 5": "metric 5, not 0",
			"ip route replace default dev n1":                                     "gateway none, not 10.0.1.1",
			"ip route replace default via 10.0.1.1 dev n2 onlink":                 `lacks its route to 0.0.0.0/0 on "n1"`,
			"ip route replace blackhole default":                                  "lacks its route to 0.0.0.0/0",
			"ip -6 route delete fd00:1::/64":                                      "lacks its route to fd00:1::/64",
			again + "metric 8 mtu 1300 advmss 1200 table 9":                       "metric 8, not 7",
			again + "metric 7 mtu 1400 advmss 1200 table 9":                       "mtu 1400, not 1300",
			again + "metric 7 mtu 1300 table 9":                                   "advmss 0, not 1200",
			again + "metric 7 mtu 1300 advmss 1200":                               "table 254, not 9",
			toTable:                                                               "table 100, not 254",
			toTable + "; ip rule add from 10.0.1.9 table 100":                     "<nil>",
			stock(0, 1024): "<nil>",
		} {
			b := newBox(t)
			nstest.Check(t, b.Configure("n1", a))
			b.shell(damage)
			_, err := b.Verify("n1", a)
			expectError(t, err, want)
		}

		b := newBox(t)
		b.shell(stock(0, 1024))
		nstest.Check(t, b.Configure("n1", Addressing{Addresses: a.Addresses}))
		_, err := b.Verify("n1", Addressing{Routes: a.Routes[:2], SharedRoutes: true})
		nstest.Check(t, err)
	})
}
