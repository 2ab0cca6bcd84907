package settings

import (
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// The IPv4 addresses share a subnet, where Linux by default removes all with the first.
const (
	first, second, third = "192.0.2.10/24", "192.0.2.11/24", "192.0.2.12/24"
	firstV6, secondV6    = "2001:db8::10/64", "2001:db8::11/64"
	otherRouter          = "192.0.2.3"

	usersAddress = "192.0.2.99/24"
	usersRoute   = "203.0.113.0/24 via " + lab.FarIP
	usersDefault = "default via 192.0.2.98"
	usersMAC     = "02:00:00:00:01:99"
)

func withoutLength(prefix string) string {
	address, _, _ := strings.Cut(prefix, "/")
	return address
}

func TestMovedAddressAndDownLinkStay(t *testing.T) {
	eachRestart(t, allRestarts, rig.Options{}, func(h *host, how restart) {
		const flags = "--addr " + first
		from, to := h.persistent("web0", flags), h.persistent("web1", "--allow "+strings.TrimSuffix(first, "/24"))
		from.ip("address delete "+first+" dev web0", "link set web0 down")
		to.ip("address add " + first + " dev web1")

		from.restart(how, flags)
		from.settle()
		if strings.Contains(h.IP(from.home, "link show up"), "web0") {
			h.t.Error("web0 is up again")
		}
		h.assertList("the addresses of web0", from.addresses())
		h.assertList("the addresses of web1", to.addresses(), first)
		h.Ping(to.home, lab.FarIP)
	})
}

func TestUsersChangesStay(t *testing.T) {
	eachRestart(t, allRestarts, rig.Options{}, func(h *host, how restart) {
		const flags = "--addr " + first + " --gateway " + lab.FarIP + " --mtu 1400 --mac " + rig.TAPMAC
		n := h.persistent("web0", flags)
		n.ip("route delete default", "address delete "+first+" dev web0", "address add "+usersAddress+" dev web0",
			"route add "+usersRoute, "link set web0 mtu 1300 address "+usersMAC)
		h.AwaitSteered(usersMAC, true)

		n.restart(how, flags)
		n.settle()
		h.assertList("the addresses", n.addresses(), usersAddress)
		h.assertList("the routes", n.routes(), usersRoute)
		h.assertList("the MTU and the MAC", []string{n.attribute("mtu"), n.attribute("address")}, "1300", usersMAC)
		h.Ping(n.home, lab.FarIP)
	})
}

func TestUntrustedUsersMACDoesNotStay(t *testing.T) {
	eachRestart(t, []restart{upStopped, serveStopped}, rig.Options{}, func(h *host, how restart) {
		n := h.persistent("web0", "--trust off")
		pinned := n.attribute("address")
		n.restartAround(how, "", func() { n.ip("link set web0 address " + usersMAC) })
		n.settle()
		if got := n.attribute("address"); got != pinned || h.Steered(usersMAC) || !h.Steered(pinned) {
			h.t.Errorf("the TAP has %s, want %s and rules for that alone: %v", got, pinned, h.Rules())
		}
	})
}

func TestRestartAppliesOnlyTheFlagsThatDiffer(t *testing.T) {
	eachRestart(t, restartsOfUp, rig.Options{}, func(h *host, how restart) {
		const deleted = "198.18.0.1/24"
		const same = " --addr " + second + " --addr " + deleted + " --mac " + rig.TAPMAC
		n := h.persistent("web0", "--addr "+first+" --gateway "+lab.FarIP+" --mtu 1400"+same)
		n.ip("address delete "+deleted+" dev web0", "address add "+usersAddress+" dev web0", "route add "+usersRoute,
			"link set web0 mtu 1300 address "+usersMAC)
		h.AwaitSteered(usersMAC, true)

		n.restart(how, "--addr "+third+" --gateway "+otherRouter+" --mtu 1450"+same)
		n.settle()
		h.assertList("the addresses", n.addresses(), second, third, usersAddress)
		h.assertList("the routes", n.routes(), "default via "+otherRouter, usersRoute)
		h.assertList("the MTU and the MAC", []string{n.attribute("mtu"), n.attribute("address")}, "1450", usersMAC)
	})
}

func TestSetReplacesOnlyTheAddressesThatItGave(t *testing.T) {
	bothKinds(t, rig.Options{}, func(h *host) {
		n := h.persistent("web0", "--addr "+first+" --addr "+firstV6+" --gateway "+lab.FarIP)
		n.ip("address add "+usersAddress+" dev web0", "route add "+usersRoute)

		n.set("--addr " + second + " --addr " + secondV6)
		h.assertList("the addresses", n.addresses(), second, secondV6, usersAddress)
		h.assertList("the routes", n.routes(), "default via "+lab.FarIP, usersRoute)
		h.assertList("settings.addr", n.show().Settings.Addresses, second, secondV6)
		h.Ping(h.Far, withoutLength(second))
		h.Ping(h.Far, withoutLength(secondV6))

		n.set("--addr none --gateway none")
		h.assertList("the addresses after none", n.addresses(), usersAddress)
		h.assertList("the routes after none", n.routes(), usersRoute)
		h.assertList("settings.addr after none", n.show().Settings.Addresses)
	})
}

func TestSetReplacesOnlyTheGatewaysThatItGave(t *testing.T) {
	bothKinds(t, rig.Options{}, func(h *host) {
		n := h.persistent("web0", "--addr "+first+" --addr "+firstV6+" --gateway "+lab.FarIP)
		n.ip("route add " + usersDefault + " metric 7")

		n.set("--gateway " + otherRouter + " --gateway " + lab.FarIPv6)
		h.assertList("the routes", n.routes(), "default via "+otherRouter, "default via "+lab.FarIPv6, usersDefault)
		h.assertList("settings.gateway", n.show().Settings.Gateways, otherRouter, lab.FarIPv6)

		n.set("--gateway none")
		h.assertList("the routes after none", n.routes(), usersDefault)
		h.assertList("settings.gateway after none", n.show().Settings.Gateways)
		h.assertList("the addresses", n.addresses(), first, firstV6)
	})
}

func TestAddressesBySetAreStored(t *testing.T) {
	eachRestart(t, []restart{upKilled, serveKilled}, rig.Options{}, func(h *host, how restart) {
		n := h.persistent("web0", "")
		const flags = "--addr " + first + " --gateway " + lab.FarIP
		n.set(flags)
		// Only a daemon that knows them as its own removes them.
		if how.served {
			n.restart(how, "")
			s := n.show().Settings
			h.assertList("the settings", append(s.Addresses, s.Gateways...), first, lab.FarIP)
			h.Ping(h.Far, withoutLength(first))
			n.set("--addr none --gateway none")
		} else {
			n.restart(how, "--addr none --gateway none")
		}
		h.assertList("the addresses and routes", append(n.addresses(), n.routes()...))
	})
}

func TestSetRefusesAnAddressThatIsInUse(t *testing.T) {
	bothKinds(t, rig.Options{}, func(h *host) {
		n := h.persistent("web0", "--addr "+first+" --gateway "+lab.FarIP)
		for _, taken := range []string{lab.FarIP + "/24", lab.FarIPv6 + "/64"} {
			result := n.trySet("--addr " + second + " --addr " + taken + " --gateway " + otherRouter + " --mtu 1400")
			h.Expect(result, 1, withoutLength(taken)+" is in use by "+simctl.FarMAC)
			h.assertList("the addresses", n.addresses(), first)
			h.assertList("the routes", n.routes(), "default via "+lab.FarIP)
			s := n.show()
			h.assertList("the settings", append(s.Settings.Addresses, s.Settings.Gateways...), first, lab.FarIP)
			if s.MTU != 1500 || s.Settings.MTU != 0 {
				h.t.Errorf("the MTU has changed: %+v", s)
			}
		}
		h.Ping(n.home, lab.FarIP)
	})
}

// A TAP persists for the sake of its addresses, so only a command that names others takes them.
func TestRestartWithoutAddressesLeavesThem(t *testing.T) {
	h := newHost(t, false, rig.Options{Quiet: true})
	start := func(flags string) {
		h.Launch("web0", h.Command(strings.Fields("up mlx0 --name web0 --persist "+flags)...)).StopCleanly()
	}
	has := func(text string) bool {
		return strings.Contains(h.Run(h.Host, "sh", "-c", "ip address show web0; ip route"), text)
	}
	start("--addr " + first + " --gateway " + lab.FarIP)
	start("")
	if !has(first) || !has("default via "+lab.FarIP) {
		t.Error("the address or the route has gone")
	}
	start("--addr " + first)
	start("--addr none")
	if has(first) {
		t.Error("the address has stayed")
	}
}

// The kernel removes routes with the last address, and IPv6 with a low MTU. No undoing brings those back.
func TestARefusedSetTakesNothingFromTheTAP(t *testing.T) {
	bothKinds(t, rig.Options{}, func(h *host) {
		n := h.persistent("web0", "--addr "+first+" --addr "+firstV6+" --gateway "+lab.FarIP)
		n.ip("route add "+usersRoute, "address add "+secondV6+" dev web0", "link set web0 address "+usersMAC)
		h.AwaitSteered(usersMAC, true)
		h.Expect(n.trySet("--addr none"), 1, "in the gateway's subnet")
		h.Expect(n.trySet("--mtu 1000 --trust off --addr "+lab.FarIP+"/24"), 1, "is in use by")
		h.assertList("the addresses", n.addresses(), first, firstV6, secondV6)
		h.assertList("the routes", n.routes(), "default via "+lab.FarIP, usersRoute)
		h.assertList("the MAC", []string{n.attribute("address")}, usersMAC)
	})
}

func TestAnotherPrefixLengthKeepsTheRoutes(t *testing.T) {
	bothKinds(t, rig.Options{}, func(h *host) {
		n := h.persistent("web0", "--addr "+first+" --addr "+firstV6+" --gateway "+lab.FarIP)
		n.ip("route add " + usersRoute)
		shorter, longer := withoutLength(first)+"/23", withoutLength(firstV6)+"/80"
		n.set("--addr " + shorter + " --addr " + longer)
		h.assertList("the addresses", n.addresses(), shorter, longer)
		h.assertList("the routes", n.routes(), "default via "+lab.FarIP, usersRoute)
		h.Ping(h.Far, withoutLength(first))
	})
}

func TestATAPThatIsDownTakesAnAddressAndNoGateway(t *testing.T) {
	bothKinds(t, rig.Options{}, func(h *host) {
		n := h.persistent("web0", "--addr "+first+" --gateway "+lab.FarIP)
		n.ip("link set web0 down")
		n.settle()
		h.Expect(n.trySet("--addr "+third+" --gateway "+otherRouter), 1, "is down")
		n.set("--addr " + second)
		h.assertList("the addresses", n.addresses(), second)
	})
}

func TestIPv6ReturnsWithTheMTU(t *testing.T) {
	bothKinds(t, rig.Options{}, func(h *host) {
		n := h.persistent("web0", "--addr "+firstV6+" --gateway "+lab.FarIPv6)
		n.set("--mtu 1000")
		rig.AssertContains(h.t, strings.Join(n.show().Problems, "\n"), "no IPv6 addresses")
		n.set("--mtu 1500")
		h.assertList("the addresses", n.addresses(), firstV6)
		h.assertList("the routes", n.routes(), "default via "+lab.FarIPv6)
	})
}

func TestAReplacementAsksForItsAddressOnItsOwnVLAN(t *testing.T) {
	h := newHost(t, false, rig.Options{})
	h.persistent("web0", "--vlan 10")
	replace := func(flags string) rig.Result {
		return h.CLI(strings.Fields("up mlx0 --name web0 --netns web0 --replace --detach --addr " + lab.FarIP + "/24 " + flags)...)
	}
	h.Expect(replace("--vlan 0"), 1, "is in use by")
	h.Expect(h.CLI("set", "web0", "--vlan", "0"), 0)
	h.Expect(replace("--vlan 20"), 0)
	h.Expect(h.CLI("down", "web0"), 0)
}
