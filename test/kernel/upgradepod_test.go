//go:build kernel && upgrade

package kernel

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	podLink = "net1"
	// podNetwork lacks its closing brace, for the result of ADD.
	podNetwork = `{"cniVersion": "1.0.0", "name": "fast", "type": "rdmatap", "master": "mlx0", "mtu": 1450,
	"runtimeConfig": {"bandwidth": {"ingressRate": 300000000, "ingressBurst": 1000000}},
	"ipam": {"type": "host-local", "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}], "ranges": [
		[{"subnet": "192.0.2.0/24", "rangeStart": "192.0.2.128", "gateway": "` + lab.FarIP + `"}],
		[{"subnet": "2001:db8::/64", "rangeStart": "2001:db8::128", "gateway": "` + lab.FarIPv6 + `"}]]}`
)

// pod is a container, for which the test calls the installed CNI plugin as a runtime would.
type pod struct {
	u                  *upgrade
	name, nic, address string
	place              *lab.Namespace
	// result is what ADD has printed.
	result string
}

func (u *upgrade) attach(name string) pod {
	u.t.Helper()
	p := pod{u: u, name: name, place: u.namespace(name)}
	p.result = p.call("ADD")
	p.address, _, _ = strings.Cut(rig.Decode[struct{ IPs []struct{ Address string } }](u.t, p.result).IPs[0].Address, "/")
	if p.nic = p.findNIC(); p.nic == "" {
		u.t.Fatalf("no NIC belongs to the pod %s", name)
	}
	p.assertReached()
	return p
}

// call runs a verb, which must succeed.
func (p pod) call(verb string) string {
	p.u.t.Helper()
	config := podNetwork + "}"
	if p.result != "" {
		config = fmt.Sprintf(`%s, "prevResult": %s}`, podNetwork, p.result)
	}
	cmd := exec.Command("/usr/libexec/cni/rdmatap")
	cmd.Env = append(os.Environ(), "CNI_COMMAND="+verb, "CNI_CONTAINERID=id-"+p.name, "CNI_NETNS=/run/netns/"+p.name, "CNI_IFNAME="+podLink,
		"CNI_PATH=/usr/libexec/cni:/usr/lib/cni", "CNI_ARGS=IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME="+p.name)
	cmd.Stdin = strings.NewReader(config)
	return p.u.Expect(p.u.Finish(cmd), 0)
}

func (p pod) findNIC() string {
	p.u.t.Helper()
	all := rig.Decode[[]rig.Status](p.u.t, p.u.sh("rdmatap show --json"))
	i := slices.IndexFunc(all, func(s rig.Status) bool { return s.Owner.PodName == p.name })
	if i < 0 {
		return ""
	}
	return all[i].Name
}

func (p pod) assertReached() {
	p.u.t.Helper()
	p.u.KeepPinging(p.u.Far, p.address).Stop()
}

func (p pod) detach() {
	p.u.t.Helper()
	p.call("DEL")
	if p.findNIC() != "" || p.u.HasLink(p.place, podLink) {
		p.u.t.Errorf("DEL has left the NIC of the pod %s", p.name)
	}
}
