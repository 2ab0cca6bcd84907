//go:build kubernetes

package kubernetes

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/rdmatap/rdmatap/packaging/image/oci"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

// checkout is the repository's root.
const checkout = "../.."

// makeDisk fills the node's disk with Debian's container runtime, the kubelet,
// Multus, whereabouts, the images, and the configuration in testdata.
func (c *cluster) makeDisk() {
	debian, err := c.tools.Unpack(c.t.Context(), "kubernetes-node", []string{"sid"},
		"containerd", "runc", "containernetworking-plugins", "mount", "util-linux", "dash", "coreutils")
	c.Must(err)
	busybox, err := c.tools.Busybox(c.t.Context())
	c.Must(err)
	// This image is the sandbox's too.
	c.Must(oci.Image{
		Name: "localhost/busybox:1", Command: []string{"busybox", "sleep", "inf"}, Programs: map[string]string{"busybox": busybox},
	}.Save(c.dir + "/busybox.tar"))
	c.Run(c.net, "sh", "-ec", `
		work=$1 debian=$2 kubernetes=$3 multus=$4 whereabouts=$5 checkout=$6 root=$1/root
		cp -a "$debian" "$root"
		cp -r testdata/node/. "$root"
		mkdir -p "$root/images" "$root/opt/cni/bin"
		cp "$work/busybox.tar" "$checkout/dist/rdmatap-image.tar" "$root/images"
		cp "$work/kubelet.conf" "$work/multus.conf" "$work/whereabouts.conf" "$root/etc/kubernetes"
		cp "$kubernetes/bin/kubelet" "$root/usr/bin"
		cp "$multus/multus" "$whereabouts/whereabouts" "$root/opt/cni/bin"
		cd "$root"
		for plugin in ptp host-local loopback; do mv usr/lib*/cni/$plugin opt/cni/bin; done
		for dir in bin sbin lib lib64; do ln -s usr/$dir $dir; done
		mkdir -p dev proc sys run tmp host var/log
		ln -s ../run var/run
		mke2fs -q -t ext4 -d . "$work/disk" 3G
		rm -r "$root"`, "sh", c.dir, debian, c.kubernetes, c.multus, c.whereabouts, checkout)
}

// node is a running guest, with a shell that reads commands.
type node struct {
	*rig.Process
	cluster  *cluster
	shell    io.Writer
	commands int
}

func (c *cluster) boot() {
	args := []string{"vm", "--cpus=1"}
	for _, argument := range []string{
		"-drive", "file=disk,format=raw,if=virtio,cache=unsafe",
		"-netdev", "tap,id=cluster,ifname=node0,script=no,downscript=no",
		"-device", "virtio-net-pci,netdev=cluster,mac=02:00:00:00:96:02,romfile=",
	} {
		args = append(args, "--qemu="+argument)
	}
	cmd := c.net.Command(simtest.Binary(c.t, "mlx5sim"), append(args, "--", "sh")...)
	cmd.Dir, cmd.Env = c.dir, append(cmd.Env, "TMPDIR="+c.dir)
	shell, err := cmd.StdinPipe()
	c.Must(err)
	c.write("boot.sh", c.read(filepath.Join("testdata", "boot.sh")))
	c.node = &node{Process: c.Spawn(cmd), cluster: c, shell: shell}
	// Clean-ups run last first, so this comes while the guest is still there.
	c.t.Cleanup(func() {
		if c.t.Failed() && c.node != nil {
			c.describe()
			c.node = nil
		}
	})
	c.node.run("sh boot.sh")
}

// removeCard leaves the node as one without a ConnectX, until restore is called.
func (c *cluster) removeCard() (restore func()) {
	const driver = "/sys/bus/pci/drivers/mlx5_core/"
	address := c.node.run("basename " + driver + "0000:*")
	c.node.run("echo " + address + " >" + driver + "unbind")
	return func() {
		c.node.run("echo " + address + " >" + driver + "bind && udevadm settle && ip address add " + nodeIP + "/24 dev mlx0")
	}
}

// cutPower ends the guest without warning to anything in it. Its disk is
// written first, as that of a node that has run for a while would be.
func (c *cluster) cutPower() {
	c.node.run("sync")
	c.node.Kill()
	c.node = nil
	c.await("the emulator to end", func() bool { return c.LinkAttribute(c.net, "node0", "carrier") == "0" })
}

// shutDown fails the test if the card saw a violation, or the kernel complained.
func (c *cluster) shutDown() {
	_, err := fmt.Fprintln(c.node.shell, "exit 0")
	c.Must(err)
	guest := c.node
	c.node = nil
	c.await("the guest to end", func() bool { return !guest.Running() })
	if code := guest.Wait(); code != 0 {
		c.t.Errorf("mlx5sim exited with %d", code)
	}
}

// run runs a script in the guest, and returns what it printed. The node's disk is at /node.
func (n *node) run(script string) string {
	t := n.cluster.t
	t.Helper()
	n.commands++
	start, end := len(n.Output()), fmt.Sprintf("end of command %d: ", n.commands)
	_, err := fmt.Fprintf(n.shell, "(\n%s\n) </dev/null 2>&1; echo \"%s$?\"\n", script, end)
	n.cluster.Must(err)
	var output, status string
	var ended bool
	simtest.Poll(patience, func() bool {
		var rest string
		output, rest, _ = strings.Cut(n.Output()[start:], end)
		status, _, ended = strings.Cut(rest, "\n")
		return ended || !n.Running()
	})
	if !ended {
		t.Fatalf("on the node, %s did not end", script)
	}
	if status != "0" {
		t.Fatalf("on the node, %s exited with %s:\n%s", script, status, output)
	}
	return strings.TrimSpace(output)
}
