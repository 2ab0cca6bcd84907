// Package guard_test puts containers on a port with no flags but those that a user would
// give, and checks what the wire, the host and their siblings then get.
package guard_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/frames"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	link             = "net1"
	podIP, podIPv6   = "192.0.2.10", "2001:db8::10"
	peerIP, peerIPv6 = "192.0.2.11", "2001:db8::11"
	hostIP, hostIPv6 = "192.0.2.3", "2001:db8::3"
	freeIP           = "192.0.2.99"
)

// lan is a rig whose host is in the NICs' subnets, and routes through the far end.
type lan struct {
	*rig.Rig
	t *testing.T
}

func newLAN(t *testing.T) *lan {
	t.Parallel()
	l := &lan{rig.New(t, rig.Options{}), t}
	l.IPBatch(l.Host, "address add "+hostIP+"/24 dev mlx0", "address add "+hostIPv6+"/64 dev mlx0 nodad",
		"route add default via "+lab.FarIP, "route add default via "+lab.FarIPv6)
	return l
}

// pod is a container with a NIC.
type pod struct {
	*rig.Daemon
	at  *lab.Namespace
	mac frames.MAC
}

func (l *lan) namespace(name string) *lab.Namespace {
	l.t.Helper()
	at := l.Container()
	l.SkipDAD(at)
	l.Must(l.NameNamespace(at, name))
	return at
}

func (l *lan) pod(name, flags string) *pod {
	l.t.Helper()
	p := &pod{at: l.namespace(name)}
	p.Daemon = l.UpNamed(name, append(strings.Fields(flags), "--netns", name, "--ifname", link, "--queues", "1")...)
	l.AwaitCarrier(p.at, link, true)
	p.mac = macOf(p.Status().MAC)
	return p
}

func macOf(text string) frames.MAC { return frames.MAC(rig.MAC(text)) }

var farMAC, hostMAC = macOf(simctl.FarMAC), macOf(simctl.HostMAC)

func withAddresses(v4, v6 string) string { return " --addr " + v4 + "/24 --addr " + v6 + "/64" }

// refused waits until `rdmatap show` names all the flags.
func (l *lan) refused(p *pod, flags ...string) {
	l.t.Helper()
	l.Eventually("show to name "+strings.Join(flags, ", "), func() bool {
		refusals := p.Status().Refusals
		return !slices.ContainsFunc(flags, func(flag string) bool {
			return !slices.ContainsFunc(refusals, func(r rig.Refusal) bool { return r.Flag == flag })
		})
	})
	rig.AssertContains(l.t, l.MustCLI("show", p.Name), flags...)
}

func (l *lan) answers(from *lab.Namespace, address string) bool {
	_, err := from.Run("ping", "-n", "-c", "1", "-W", "0.3", address)
	return err == nil
}
