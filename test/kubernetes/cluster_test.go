//go:build kubernetes

package kubernetes

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/sim/vm"
	"github.com/rdmatap/rdmatap/sim/vm/tools"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	// serverIP is also the address of the `kubernetes` Service, so no proxy is needed.
	serverIP = "10.96.0.1"
	// patience is long, since the node's CPU is emulated. On a busy machine Multus
	// also gives up on the API server, and the kubelet needs several tries for a pod.
	patience = 12 * time.Minute
)

// cluster is the control plane. Its namespace has one link, a TAP that leads to the node.
type cluster struct {
	*rig.Rig
	t     *testing.T
	net   *lab.Namespace
	dir   string
	tools tools.Store
	// These are the folders of those programs.
	kubernetes, multus, whereabouts string
	controllers                     *rig.Process
	// node is nil while it is off.
	node *node
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{
		Rig: rig.New(t, rig.Options{Quiet: true}), t: t, dir: t.TempDir(),
		kubernetes: os.Getenv("KUBERNETES_DIR"), multus: os.Getenv("MULTUS_DIR"), whereabouts: os.Getenv("WHEREABOUTS_DIR"),
	}
	if c.kubernetes == "" || c.multus == "" || c.whereabouts == "" {
		t.Fatal("KUBERNETES_DIR, MULTUS_DIR or WHEREABOUTS_DIR is not set: run `make test-kubernetes`")
	}
	toolsDir, err := tools.DefaultDir(simtest.Binary(t, "mlx5sim"))
	c.Must(err)
	// The guest starts in a namespace without a network.
	c.Must(vm.Fetch(simtest.Binary(t, "mlx5sim"), tools.DefaultKernel))
	c.tools, c.net = tools.Store{Dir: toolsDir, Progress: os.Stderr}, c.Container()
	for _, command := range []string{"tuntap add node0 mode tap", "address add " + serverIP + "/16 dev node0", "link set node0 up"} {
		c.IP(c.net, command)
	}
	c.writeCredentials()

	etcd, err := c.tools.Unpack(t.Context(), "etcd", []string{"trixie"}, "etcd-server")
	c.Must(err)
	c.start(etcd+"/usr/lib64/ld-linux-x86-64.so.2", "--library-path", etcd+"/usr/lib/x86_64-linux-gnu", etcd+"/usr/bin/etcd",
		"--data-dir=etcd", "--unsafe-no-fsync", "--log-level=error")
	c.start(c.kubernetes+"/bin/kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
		"--bind-address="+serverIP, "--advertise-address="+serverIP, "--secure-port=443", "--service-cluster-ip-range=10.96.0.0/24",
		"--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--token-auth-file=tokens.csv", "--authorization-mode=Node,RBAC",
		"--service-account-issuer=https://"+serverIP, "--service-account-key-file=server.key", "--service-account-signing-key-file=server.key",
		"--allow-privileged", "--kubelet-preferred-address-types=InternalIP")
	c.await("the API server", func() bool { return c.command("get", "--raw=/readyz").Run() == nil })
	common := []string{"--kubeconfig=admin.conf", "--leader-elect=false", "--secure-port=0"}
	c.start(c.kubernetes+"/bin/kube-scheduler", common...)
	c.controllers = c.start(c.kubernetes+"/bin/kube-controller-manager", append(common, "--root-ca-file=server.crt", "--service-account-private-key-file=server.key",
		"--node-monitor-grace-period=10m", "--controllers=daemonset,endpoint,endpointslice,nodelifecycle,serviceaccount,root-ca-cert-publisher")...)

	c.applyUpToConfigMap(c.multus + "/multus-daemonset.yml")
	c.applyUpToConfigMap(c.whereabouts + "/daemonset-install.yaml")
	for _, resource := range []string{"ippools", "overlappingrangeipreservations"} {
		c.kubectl("apply -f", c.whereabouts+"/whereabouts.cni.cncf.io_"+resource+".yaml")
	}
	c.await("the plugins' resources", func() bool {
		return c.command("get", "network-attachment-definitions,ippools,overlappingrangeipreservations").Run() == nil
	})
	return c
}

// applyUpToConfigMap gives a plugin its definitions and its role. The rest of its manifest
// would install its program, which the node has.
func (c *cluster) applyUpToConfigMap(path string) {
	before, _, _ := strings.Cut(c.read(path), "kind: ConfigMap")
	c.apply(before[:strings.LastIndex(before, "---")])
}

func (c *cluster) start(program string, args ...string) *rig.Process {
	cmd := c.net.Command(program, args...)
	cmd.Dir = c.dir
	return c.Spawn(cmd)
}

// writeCredentials makes the server's key and certificate, and a kubeconfig for each client.
func (c *cluster) writeCredentials() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	c.Must(err)
	template := &x509.Certificate{
		IPAddresses: []net.IP{net.ParseIP(serverIP)}, NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	c.Must(err)
	keyBytes, err := x509.MarshalECPrivateKey(key)
	c.Must(err)
	certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	c.write("server.crt", string(certificate))
	c.write("server.key", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyBytes})))

	var tokens strings.Builder
	for name, identity := range map[string]string{
		"admin":       "admin,1,system:masters",
		"kubelet":     "system:node:node1,2,system:nodes",
		"multus":      "system:serviceaccount:kube-system:multus,3",
		"whereabouts": "system:serviceaccount:kube-system:whereabouts,4",
	} {
		token := rand.Text()
		fmt.Fprintf(&tokens, "%s,%s\n", token, identity)
		c.write(name+".conf", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "test",
			"clusters": [{"name": "test", "cluster": {"server": "https://%s", "certificate-authority-data": %q}}],
			"users": [{"name": "test", "user": {"token": %q}}],
			"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}`, serverIP, base64.StdEncoding.EncodeToString(certificate), token))
	}
	c.write("tokens.csv", tokens.String())
}

func (c *cluster) write(name, text string) {
	c.t.Helper()
	c.Must(os.WriteFile(filepath.Join(c.dir, name), []byte(text), 0o600))
}

func (c *cluster) read(path string) string {
	c.t.Helper()
	text, err := os.ReadFile(path)
	c.Must(err)
	return string(text)
}

// command prepares kubectl.
func (c *cluster) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	c.t.Cleanup(cancel)
	return c.net.CommandContext(ctx, c.kubernetes+"/bin/kubectl", append(c.asAdmin(), args...)...)
}

// asAdmin returns the flags that lead kubectl to the cluster.
func (c *cluster) asAdmin() []string {
	return []string{"--kubeconfig=" + c.dir + "/admin.conf", "--cache-dir=" + c.dir + "/cache"}
}

// kubectl runs the words of command, and then further arguments as they are.
func (c *cluster) kubectl(command string, args ...string) string {
	c.t.Helper()
	var stderr strings.Builder
	cmd := c.command(append(strings.Fields(command), args...)...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		c.t.Fatalf("kubectl %s %q: %v\n%s%s", command, args, err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func (c *cluster) apply(manifest string) {
	c.t.Helper()
	c.write("manifest.yaml", manifest)
	c.kubectl("apply -f", c.dir+"/manifest.yaml")
}

func (c *cluster) await(what string, done func() bool) {
	c.t.Helper()
	start := time.Now()
	for ; !done(); time.Sleep(time.Second) {
		if time.Since(start) > patience || c.node != nil && !c.node.Running() {
			c.t.Fatalf("gave up waiting for %s", what)
		}
	}
	c.t.Logf("waited %v for %s", time.Since(start).Round(time.Second), what)
}

// describe logs what helps to explain a failure.
func (c *cluster) describe() {
	for _, command := range []string{"get pods -A -o wide", "get events -A", "logs -n kube-system --all-containers --prefix --tail=40 -l " + daemonLabel} {
		output, _ := c.command(append(strings.Fields(command), "--request-timeout=30s")...).CombinedOutput()
		c.t.Logf("kubectl %s:\n%s", command, output)
	}
	if c.node != nil && c.node.Running() {
		c.t.Log(c.node.run("tail -n 30 /node/var/log/*.log"))
	}
}
