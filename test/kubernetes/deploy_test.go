//go:build kubernetes

package kubernetes

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/rdmatap/rdmatap/test/rig"
)

const deploy = checkout + "/deploy"

// rollOutEachWay applies the manifest, the kustomization and its overlay, each over the
// one before. The node has no label, as one that the last release was running on.
func (c *cluster) rollOutEachWay() {
	c.kubectl("apply -f", deploy+"/rdmatap.yaml")
	first := c.awaitRollout("")
	c.kubectl("apply -k", deploy)
	if generation := c.kubectl("get -n kube-system daemonset/rdmatap -o jsonpath={.metadata.generation}"); generation != "1" {
		c.t.Error("the kustomization has another DaemonSet than the manifest")
	}
	c.kubectl("apply -k", deploy+"/metrics")
	c.awaitRollout(first)

	c.Must(os.CopyFS(c.dir+"/deploy", os.DirFS(deploy)))
	const base = "deploy/base/kustomization.yaml"
	c.write(base, strings.Replace(c.read(c.dir+"/"+base), "newName: localhost/", "newName: registry.example/", 1))
	for _, dir := range []string{"/deploy", "/deploy/metrics"} {
		if text := c.kubectl("kustomize", c.dir+dir); strings.Count(text, "image: registry.example/rdmatap:") != 2 {
			c.t.Errorf("%s does not take the image from one place:\n%s", dir, text)
		}
	}
}

// awaitRollout returns the DaemonSet's only pod, once it is ready and not the old one.
func (c *cluster) awaitRollout(old string) (pod string) {
	var restarts string
	c.await("the DaemonSet", func() bool {
		// The columns are NAME, READY, STATUS, RESTARTS and AGE.
		fields := strings.Fields(c.kubectl("get pods -n kube-system --no-headers -l", daemonLabel))
		if len(fields) < 5 {
			return false
		}
		pod, restarts = fields[0], fields[3]
		return restarts != "0" || len(fields) == 5 && pod != old && fields[1] == "1/1"
	})
	if restarts != "0" {
		c.t.Fatalf("%s has been restarted", pod)
	}
	return pod
}

func (c *cluster) labelNodes(want string) {
	c.t.Helper()
	cmd := c.net.Command(deploy+"/label-nodes", c.asAdmin()...)
	cmd.Env = append(cmd.Environ(), "PATH="+c.kubernetes+"/bin:"+os.Getenv("PATH"))
	output, err := cmd.CombinedOutput()
	if err != nil || strings.TrimSpace(string(output)) != want {
		c.t.Fatalf("label-nodes printed %q, and not %q: %v", output, want, err)
	}
}

func (c *cluster) checkPodsAreKeptOff() {
	c.await("the scheduler to refuse the pods", func() bool {
		return strings.Count(c.kubectl("get pods -o jsonpath={.items[*].status.conditions[*].message}"), "didn't match Pod's node affinity/selector") == 2
	})
}

// awaitAdmission replaces a pod that the kubelet has rejected, as a controller would. Its
// version 1.34.3 may see a pod before the new label that drew it (kubernetes/kubernetes#134445).
func (c *cluster) awaitAdmission() {
	c.await("the kubelet to admit the pods", func() bool {
		if rejected := c.kubectl("get pods -o", `jsonpath={.items[?(@.status.reason=="NodeAffinity")].metadata.name}`); rejected != "" {
			c.t.Logf("the kubelet did not have the label yet for: %s", rejected)
			c.kubectl("delete pods " + rejected)
			c.kubectl("apply -f testdata/pods.yaml")
		}
		return len(strings.Fields(c.kubectl("get pods -o jsonpath={.items[*].status.containerStatuses[*].name}"))) == 2
	})
}

func (c *cluster) checkStrayPodIsTold() {
	c.kubectl("apply -f testdata/stray.yaml")
	c.await("the stray pod's event", func() bool {
		return strings.Contains(c.kubectl("get events --field-selector involvedObject.name=stray"), "this node has no ConnectX port")
	})
	c.kubectl("delete -f testdata/stray.yaml")
}

// checkAddressOnAnotherNode has no second guest. It calls the network's IPAM plugin as a
// second node's rdmatap would, from outside the guest and so with none of its files.
func (c *cluster) checkAddressOnAnotherNode() {
	var network struct{ IPAM struct{ Type string } }
	config := c.kubectl("get network-attachment-definition rdmatap -o jsonpath={.spec.config}")
	c.Must(json.Unmarshal([]byte(config), &network))
	c.write("second-node.conf", fmt.Sprintf(`{"kubernetes": {"kubeconfig": %q}}`, c.dir+"/whereabouts.conf"))
	config = strings.Replace(config, `"ipam": {`, fmt.Sprintf(`"ipam": {"configuration_path": %q,`, c.dir+"/second-node.conf"), 1)
	call := func(verb string) string {
		cmd := c.net.Command(c.whereabouts + "/" + network.IPAM.Type)
		cmd.Stdin, cmd.Env = strings.NewReader(config), []string{
			"CNI_COMMAND=" + verb, "CNI_CONTAINERID=elsewhere", "CNI_NETNS=/nowhere", "CNI_IFNAME=net1", "CNI_PATH=" + c.whereabouts,
			"CNI_ARGS=IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME=elsewhere",
		}
		output, err := cmd.Output()
		if err != nil {
			c.t.Fatalf("%s on the second node: %v\n%s", verb, err, output)
		}
		return string(output)
	}
	taken := slices.Concat(c.addressesOf("a"), c.addressesOf("b"))
	lease := rig.Decode[struct {
		IPs []struct{ Address netip.Prefix }
	}](c.t, call("ADD"))
	c.t.Logf("the second node got %v beside %v", lease.IPs, taken)
	if len(lease.IPs) != 1 || slices.Contains(taken, lease.IPs[0].Address.Addr().String()) {
		c.t.Error("that is not one new address")
	}
	call("DEL")
}

// checkMetrics scrapes the address that the overlay's Service gives Prometheus.
func (c *cluster) checkMetrics() {
	c.await("the pods' metrics", func() bool {
		metrics, _ := c.command("get", "--raw=/api/v1/namespaces/kube-system/services/rdmatap:metrics/proxy/metrics").Output()
		return strings.Contains(string(metrics), `pod="a"`) && strings.Contains(string(metrics), `pod="b"`)
	})
}
