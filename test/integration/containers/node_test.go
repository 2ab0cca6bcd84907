package containers

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

// stockPlugins are where Debian and Fedora keep the reference plugins.
var stockPlugins = []string{"/usr/lib/cni", "/usr/libexec/cni"}

// node is a host with the plugin installed. Its run directory is the default
// one, in the host's private /run.
type node struct {
	*rig.Rig
	t *testing.T
	// plugins holds ours, and leases is host-local's store.
	plugins, leases string
	cni             *libcni.CNIConfig
	daemon          *rig.Process
}

// newNode starts no daemon.
func newNode(t *testing.T) *node {
	t.Parallel()
	n := &node{Rig: rig.New(t, rig.Options{}), t: t, plugins: t.TempDir(), leases: t.TempDir()}
	n.RunDir = "/run/rdmatap"
	n.Run(n.Host, simtest.Binary(t, "rdmatap-cni"), "install", n.plugins)
	// The plugin keeps notes there that are to outlast a reboot.
	n.Run(n.Host, "mount", "-t", "tmpfs", "none", "/var/lib")
	n.forgetResults()
	return n
}

func servingNode(t *testing.T) *node {
	n := newNode(t)
	n.serve()
	return n
}

// forgetResults gives the runtime an empty cache, so DEL comes without prevResult.
func (n *node) forgetResults() {
	n.cni = libcni.NewCNIConfigWithCacheDir(append([]string{n.plugins}, stockPlugins...), n.t.TempDir(), &inHost{host: n.Host})
}

func (n *node) serve(flags ...string) {
	n.t.Helper()
	n.daemon = n.Serve(flags...)
}

// inHost runs libcni's plugins in the simulated host.
type inHost struct {
	version.PluginDecoder
	host *lab.Namespace
}

func (e *inHost) FindInPath(plugin string, paths []string) (string, error) {
	return invoke.FindInPath(plugin, paths)
}

func (e *inHost) ExecPlugin(ctx context.Context, path string, stdin []byte, environ []string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*simtest.Patience)
	defer cancel()
	cmd := e.host.CommandContext(ctx, path)
	var stderr bytes.Buffer
	// The card is in the simulator's sysfs, which a runtime on that host would pass on.
	sysfs := cmd.Env[slices.IndexFunc(cmd.Env, func(v string) bool { return strings.HasPrefix(v, "SYSFS_PATH=") })]
	cmd.Env, cmd.Stdin, cmd.Stderr = append(environ, sysfs, control.DirVariable+"="), bytes.NewReader(stdin), &stderr
	stdout, err := cmd.Output()
	if err == nil {
		return stdout, nil
	}
	failure := &types.Error{}
	if json.Unmarshal(stdout, failure) != nil {
		return nil, fmt.Errorf("%s printed no error object: %w\n%s%s", path, err, stdout, &stderr)
	}
	return nil, failure
}

// hostLocal is an "ipam" field with one address in each family for up to ten pods.
func (n *node) hostLocal() string {
	return fmt.Sprintf(`"ipam": {"type": "host-local", "dataDir": %q, "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}], "ranges": [
		[{"subnet": "192.0.2.0/24", "rangeStart": "192.0.2.10", "rangeEnd": "192.0.2.19", "gateway": "192.0.2.2"}],
		[{"subnet": "2001:db8::/64", "rangeStart": "2001:db8::10", "rangeEnd": "2001:db8::19", "gateway": "2001:db8::2"}]]}`, n.leases)
}

// networkJSON makes the network "fast": our plugin on mlx0 with further fields, and then the chained plugins.
func networkJSON(cniVersion, fields string, chained ...string) string {
	// libcni keeps the last value of a key, so the fields may replace these.
	ours := `{"type": "rdmatap", "master": "mlx0", "capabilities": {"mac": true, "ips": true, "bandwidth": true}`
	if fields != "" {
		ours += ", " + fields
	}
	return fmt.Sprintf(`{"cniVersion": %q, "name": "fast", "plugins": [%s]}`, cniVersion, strings.Join(append([]string{ours + "}"}, chained...), ", "))
}

func (n *node) network(cniVersion, fields string, chained ...string) *libcni.NetworkConfigList {
	n.t.Helper()
	list, err := libcni.ConfListFromBytes([]byte(networkJSON(cniVersion, fields, chained...)))
	n.Must(err)
	return list
}

func (n *node) usualNetwork() *libcni.NetworkConfigList { return n.network("1.1.0", n.hostLocal()) }

// script installs a plugin that is a shell script.
func (n *node) script(name, body string) {
	n.t.Helper()
	// A file that this process has open for writing could not be run while another test forks.
	n.Run(n.Host, "sh", "-c", `printf '#!/bin/sh\n%s\n' "$2" >"$1" && chmod +x "$1"`, "sh", filepath.Join(n.plugins, name), body)
}

// pod is a namespace, and what a runtime tells a plugin about it.
type pod struct {
	*lab.Namespace
	*libcni.RuntimeConf
}

// pod has the link net1, and CNI_ARGS as Multus writes them.
func (n *node) pod(name string) pod {
	n.t.Helper()
	namespace := n.Container()
	n.Must(n.NameNamespace(namespace, name))
	identity := [][2]string{{"K8S_POD_NAMESPACE", "default"}, {"K8S_POD_NAME", name}, {"K8S_POD_UID", "uid-" + name}}
	return pod{namespace, &libcni.RuntimeConf{
		ContainerID: "id-" + name, NetNS: "/var/run/netns/" + name, IfName: "net1",
		Args: slices.Concat([][2]string{{"IgnoreUnknown", "true"}}, identity, [][2]string{{"IgnoreUnknown", "1"}}, identity),
	}}
}

// destroy ends a pod's namespace without DEL.
func (n *node) destroy(p pod) {
	n.t.Helper()
	n.Must(p.Kill())
	n.IP(n.Host, "netns delete "+filepath.Base(p.NetNS))
}

func (n *node) tryAdd(network *libcni.NetworkConfigList, p pod) error {
	_, err := n.cni.AddNetworkList(n.t.Context(), network, p.RuntimeConf)
	return err
}

func (n *node) add(network *libcni.NetworkConfigList, p pod) *types100.Result {
	n.t.Helper()
	raw, err := n.cni.AddNetworkList(n.t.Context(), network, p.RuntimeConf)
	n.Must(err)
	if raw.Version() != network.CNIVersion {
		n.t.Errorf("the result has version %s, and the configuration %s", raw.Version(), network.CNIVersion)
	}
	result, err := types100.NewResultFromResult(raw)
	n.Must(err)
	return result
}

func (n *node) check(network *libcni.NetworkConfigList, p pod) error {
	return n.cni.CheckNetworkList(n.t.Context(), network, p.RuntimeConf)
}

func (n *node) tryDel(network *libcni.NetworkConfigList, p pod) error {
	return n.cni.DelNetworkList(n.t.Context(), network, p.RuntimeConf)
}

func (n *node) del(network *libcni.NetworkConfigList, p pod) {
	n.t.Helper()
	n.Must(n.tryDel(network, p))
}

// nicName is the daemon's name for a pod's NIC on the network "fast".
func nicName(p pod) string {
	return control.Owner{Network: "fast", ContainerID: p.ContainerID, IfName: p.IfName}.NICName()
}

func (n *node) status(p pod) rig.Status {
	n.t.Helper()
	return n.Named(nicName(p)).Status()
}

// nics returns the names that `rdmatap show` lists.
func (n *node) nics() (names []string) {
	n.t.Helper()
	for _, status := range n.NICs() {
		names = append(names, status.Name)
	}
	return names
}

// leased returns the addresses that host-local holds for the network "fast".
func (n *node) leased() (addresses []string) {
	files, _ := os.ReadDir(filepath.Join(n.leases, "fast"))
	for _, file := range files {
		if name := file.Name(); name != "lock" && !strings.HasPrefix(name, "last_reserved_ip") {
			addresses = append(addresses, name)
		}
	}
	return addresses
}

// assertClean fails if a NIC, a lease or a note of the plugin's is left.
func (n *node) assertClean() {
	n.t.Helper()
	notes, _ := os.ReadDir(filepath.Join(string(n.ControlDir()), "cni"))
	lasting, _ := os.ReadDir(n.Host.File("/var/lib/cni/rdmatap"))
	notes = append(notes, lasting...)
	if nics, leases := n.nics(), n.leased(); len(nics)+len(leases)+len(notes) > 0 {
		n.t.Errorf("left behind: NICs %v, leases %v, notes %v", nics, leases, notes)
	}
}

// pingOnce sends a single request, so that a loss shows.
func (n *node) pingOnce(from *lab.Namespace, address string) {
	n.t.Helper()
	n.Run(from, "ping", "-n", "-c", "1", "-W", "10", address)
}

// assertFails checks the code and the text of a plugin's error.
func assertFails(t *testing.T, err error, code uint, wanted ...string) {
	t.Helper()
	var failure *types.Error
	if !errors.As(err, &failure) {
		t.Fatalf("got %v, want an error with code %d and %q", err, code, wanted)
	}
	if failure.Code != code {
		t.Errorf("got code %d, want %d: %v", failure.Code, code, err)
	}
	rig.AssertContains(t, failure.Msg, wanted...)
}
