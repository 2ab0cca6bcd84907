//go:build kubernetes

package kubernetes

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
)

const (
	daemonLabel = "app.kubernetes.io/name=rdmatap"
	// nodeIP is the node's address on the card.
	nodeIP = "192.0.2.3"
	// Pod b asks for these. whereabouts gives it an address of its range besides.
	macOfB, addressOfB = "02:00:00:00:00:0b", "192.0.2.150"
)

// The steps share one cluster, since a node takes minutes to start.
func TestKubernetes(t *testing.T) {
	c := newCluster(t)
	c.makeDisk()
	c.boot()

	t.Log("a node without a port")
	restoreCard := c.removeCard()
	c.rollOutEachWay()
	c.labelNodes("node1: no port")
	c.kubectl("apply -f testdata/pods.yaml")
	c.checkPodsAreKeptOff()
	c.checkStrayPodIsTold()

	t.Log("the node gets a port")
	restoreCard()
	c.labelNodes("node1: mlx0")
	c.awaitAdmission()
	c.awaitPods(0)
	c.checkPods()
	c.checkPrivileges()
	c.checkAddressOnAnotherNode()

	t.Log("a rolling update under traffic")
	c.updateUnderTraffic()
	c.checkMetrics()

	t.Log("a power cut")
	c.cutPower()
	c.boot()
	c.awaitPods(1)
	c.checkPods()

	t.Log("the pods are deleted, after their network")
	c.kubectl("delete network-attachment-definition rdmatap")
	c.kubectl("delete -f testdata/pods.yaml")
	c.await("the leases to be freed", func() bool { return len(c.leases()) == 0 })
	if nics := c.nics(); len(nics) > 0 {
		t.Errorf("NICs are left: %+v", nics)
	}
	c.shutDown()
}

// readyDaemons returns the names of the DaemonSet's pods that are ready.
func (c *cluster) readyDaemons() (names []string) {
	for line := range strings.Lines(c.kubectl("get pods -n kube-system --no-headers -l", daemonLabel)) {
		if fields := strings.Fields(line); fields[1] == "1/1" {
			names = append(names, fields[0])
		}
	}
	return names
}

// awaitPods waits until both pods are ready, after that many restarts.
func (c *cluster) awaitPods(restarts int) {
	c.t.Helper()
	c.await("the pods", func() bool {
		states := c.kubectl("get pods -o", "jsonpath={range .items[*].status.containerStatuses[0]}{.ready}:{.restartCount} {end}")
		return strings.Count(states, "true:"+strconv.Itoa(restarts)) == 2
	})
}

// addressesOf is what Multus reports of a pod's second network. The leased address is first.
func (c *cluster) addressesOf(pod string) []string {
	var networks []struct{ IPs []string }
	status := c.kubectl("get pod "+pod+" -o", `jsonpath={.metadata.annotations.k8s\.v1\.cni\.cncf\.io/network-status}`)
	if json.Unmarshal([]byte(status), &networks) != nil || len(networks) != 2 || len(networks[1].IPs) == 0 {
		c.t.Fatalf("pod %s has the networks %s", pod, status)
	}
	return networks[1].IPs
}

type nic struct {
	MAC, Link  string
	MaxRateOut uint64 `json:"max_rate_out"`
	Problems   []string
	Owner      struct {
		Pod       string `json:"pod_name"`
		Namespace string `json:"pod_namespace"`
	}
}

func (c *cluster) nics() (nics []nic) {
	c.Must(json.Unmarshal([]byte(c.kubectl("exec -n kube-system daemonset/rdmatap -c serve -- rdmatap show --json")), &nics))
	slices.SortFunc(nics, func(a, b nic) int { return strings.Compare(a.Owner.Pod, b.Owner.Pod) })
	return nics
}

// leases returns the addresses that whereabouts has reserved, in order.
func (c *cluster) leases() []string {
	return strings.Fields(c.kubectl("get overlappingrangeipreservations -n kube-system -o jsonpath={.items[*].metadata.name}"))
}

func (c *cluster) checkPods() {
	ofA, ofB := c.addressesOf("a"), c.addressesOf("b")
	for pod, peer := range map[string]string{"a": addressOfB, "b": ofA[0]} {
		for _, address := range []string{peer, nodeIP, lab.FarIP} {
			c.kubectl("exec " + pod + " -- busybox ping -c 1 -W 30 -I net1 " + address)
		}
		c.node.run("mlx5sim far ping -c 1 -W 30 " + peer)
	}
	if leases := c.leases(); len(ofA) != 1 || len(ofB) != 2 || !slices.Equal(leases, []string{min(ofA[0], ofB[0]), max(ofA[0], ofB[0])}) {
		c.t.Errorf("the leases are %v, and the pods have %s and %s", leases, ofA, ofB)
	}
	nics := c.nics()
	if len(nics) != 2 || nics[0].MAC == macOfB || nics[1].MAC != macOfB || nics[1].MaxRateOut != 20e6 {
		c.t.Fatalf("the NICs are %+v", nics)
	}
	for i, pod := range []string{"a", "b"} {
		if n := nics[i]; n.Owner.Pod != pod || n.Owner.Namespace != "default" || n.Link != "net1" || len(n.Problems) > 0 {
			c.t.Errorf("the NIC of %s is %+v", pod, n)
		}
	}
}

// processes returns the ids of the node's processes with that program and first argument.
func (c *cluster) processes(program, argument string) string {
	return c.node.run("grep -sla '^" + program + "." + argument + "' /proc/[0-9]*/cmdline | cut -d/ -f3")
}

func (c *cluster) checkPrivileges() {
	// These are CAP_NET_BROADCAST, CAP_NET_ADMIN, CAP_NET_RAW, CAP_IPC_LOCK and CAP_SYS_ADMIN.
	if held := c.node.run("grep CapPrm /proc/" + c.processes("rdmatap", "serve") + "/status"); !strings.HasSuffix(held, "0000000000207800") {
		c.t.Errorf("the daemon has %s", held)
	}
}

// updateUnderTraffic holds the update while both pods exist, and has the kubelet
// restart the old one.
func (c *cluster) updateUnderTraffic() {
	targets := map[string]string{"a": lab.FarIP, "b": c.addressesOf("a")[0]}
	for pod, address := range targets {
		c.kubectl("exec "+pod+" -- busybox sh -c", "busybox ping -i 0.02 "+address+" >/ping.log 2>&1 & echo $! >/ping.pid")
		c.await("answers from "+address, func() bool { return len(c.answered(pod)) > 0 })
	}
	old := c.readyDaemons()[0]
	oldSupervisor := c.processes("rdmatap-cni", "supervise")
	c.kubectl("patch -n kube-system daemonset/rdmatap -p", `{"spec": {"minReadySeconds": 3600}}`)
	c.kubectl("rollout restart -n kube-system daemonset/rdmatap")
	c.await("the new pod", func() bool {
		return slices.ContainsFunc(c.readyDaemons(), func(name string) bool { return name != old })
	})
	var daemon string
	c.await("the old daemon to exit", func() bool {
		daemon = c.processes("rdmatap", "serve")
		return len(strings.Fields(daemon)) == 1
	})

	// An old pod that is not ready is deleted, so the controller has to pause.
	c.controllers.Signal(syscall.SIGSTOP)
	c.node.run("kill -KILL " + oldSupervisor)
	c.await("the old pod to restart and stand by", func() bool {
		restarts := c.kubectl("get pod -n kube-system "+old+" -o", "jsonpath={.status.containerStatuses[0].restartCount}")
		log, _ := c.command("logs", "-n", "kube-system", old, "-c", "serve").Output()
		return restarts == "1" && strings.Contains(string(log), "standing by")
	})
	c.controllers.Signal(syscall.SIGCONT)
	c.kubectl("patch -n kube-system daemonset/rdmatap -p", `{"spec": {"minReadySeconds": 0}}`)
	c.await("the old pod to go", func() bool { return !strings.Contains(c.kubectl("get pods -n kube-system"), old) })
	if now := c.processes("rdmatap", "serve"); now != daemon {
		c.t.Errorf("process %s had the NICs, and now %s has", daemon, now)
	}

	for pod, address := range targets {
		c.checkEachPingIsAnswered(pod, address)
	}
}

// checkEachPingIsAnswered ends a pod's ping. It takes the kernel's count of the answers, since
// busybox's socket holds only a few, and drops the rest while the node keeps ping waiting.
func (c *cluster) checkEachPingIsAnswered(pod, address string) {
	last := slices.Max(c.answered(pod))
	c.await("later answers from "+address, func() bool { return slices.Max(c.answered(pod)) > last+50 })
	// One more answer comes behind all that were on their way.
	c.kubectl("exec "+pod+" -- busybox sh -ec", "kill -KILL $(busybox cat /ping.pid); busybox ping -c 1 -W 60 "+address)
	names, values, _ := strings.Cut(c.kubectl("exec "+pod+" -- busybox grep ^Icmp: /proc/net/snmp"), "\n")
	counter := func(name string) string { return strings.Fields(values)[slices.Index(strings.Fields(names), name)] }
	sent, received := counter("OutEchos"), counter("InEchoReps")

	numbers := slices.Sorted(slices.Values(c.answered(pod)))
	doubled := len(numbers) - len(slices.Compact(numbers))
	c.t.Logf("%s pings to %s: %s answers, %d doubled", sent, address, received, doubled)
	if sent != received || doubled != 0 {
		c.t.Errorf("the update lost or doubled frames:\n%s", c.kubectl("exec -n kube-system daemonset/rdmatap -c serve -- rdmatap stats --json"))
	}
}

// answered returns the number of each answer that a pod's ping has logged.
func (c *cluster) answered(pod string) (numbers []int) {
	for _, match := range pingAnswer.FindAllStringSubmatch(c.kubectl("exec "+pod+" -- busybox cat /ping.log"), -1) {
		number, _ := strconv.Atoi(match[1])
		numbers = append(numbers, number)
	}
	return numbers
}

var pingAnswer = regexp.MustCompile(`seq=(\d+) `)
