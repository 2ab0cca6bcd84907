package containers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/packaging/image/oci"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

// podman is one whose state is all in the simulated host's memory.
type podman struct {
	*node
	program string
	// dir holds its configuration.
	dir string
}

// newPodman takes further lines for the [engine] and [network] sections of containers.conf.
func newPodman(n *node, program, engine, network string) podman {
	p := podman{node: n, program: program, dir: n.t.TempDir()}
	// crun looks for a cgroup file system even when it uses none.
	n.Run(n.Host, "mount", "-t", "cgroup2", "-o", "ro", "none", "/sys/fs/cgroup")
	for _, dir := range []string{"/var/lib", "/dev/shm"} {
		n.Run(n.Host, "mount", "-t", "tmpfs", "tmpfs", dir)
	}
	p.write("storage.conf", `[storage]
		driver = "vfs"
		runroot = "/run/containers/storage"
		graphroot = "/var/lib/containers/storage"`)
	p.write("containers.conf", fmt.Sprintf(`[containers]
		cgroups = "disabled"
		default_ulimits = []
		log_driver = "k8s-file"
		[engine]
		runtime = "crun"
		cgroup_manager = "cgroupfs"
		events_logger = "none"
		%s
		[network]
		network_config_dir = %q
		%s`, engine, p.dir, network))
	return p
}

func (p podman) write(name, text string) {
	p.t.Helper()
	p.Must(os.WriteFile(filepath.Join(p.dir, name), []byte(text), 0o644))
}

func (p podman) try(args ...string) (stdout, stderr string, code int) {
	p.t.Helper()
	cmd := p.Host.Command(p.program, args...)
	cmd.Env = append(cmd.Env, "LD_PRELOAD=", "RDMATAP_RUN_DIR=", "CONTAINERS_CONF="+p.dir+"/containers.conf", "CONTAINERS_STORAGE_CONF="+p.dir+"/storage.conf")
	// Podman copies and hashes whole images, which takes long on a busy machine.
	result := p.FinishWithin(6*simtest.Patience, cmd)
	return strings.TrimSpace(result.Stdout), result.Stderr, result.Code
}

func (p podman) run(args ...string) string {
	p.t.Helper()
	stdout, stderr, code := p.try(args...)
	if code != 0 {
		p.t.Fatalf("podman %q exited with %d:\n%s\n%s", args, code, stdout, stderr)
	}
	return stdout
}

// rootfs makes a root file system of busybox, with a web page.
func (p podman) rootfs() string {
	p.t.Helper()
	busybox, err := exec.LookPath("busybox")
	p.Must(err)
	files, err := oci.Libraries(busybox)
	p.Must(err)
	files["/bin/busybox"] = busybox
	root := p.t.TempDir()
	for target, source := range files {
		p.Run(p.Host, "install", "-D", source, root+target)
	}
	p.Must(os.WriteFile(root+"/index.html", []byte("hello from the container"), 0o644))
	return root
}

// serveRestartRemove takes a web server on the network "fast" through its life. It
// returns the settings that its NIC had after the restart.
func (p podman) serveRestartRemove(flags ...string) nic.Spec {
	p.t.Helper()
	run := append([]string{"run", "--detach", "--name", "web", "--network", "fast", "--env", "LD_LIBRARY_PATH=" + oci.LibraryDir}, flags...)
	p.run(append(run, "--rootfs", p.rootfs(), "/bin/busybox", "httpd", "-f", "-h", "/")...)
	visit := func() (mac string) {
		p.t.Helper()
		fields := strings.Fields(p.run("inspect", "web", "--format", "{{with .NetworkSettings.Networks.fast}}{{.MacAddress}} {{.IPAddress}} {{.GlobalIPv6Address}}{{end}}"))
		if len(fields) != 3 || !p.Steered(fields[0]) {
			p.t.Fatalf("podman reports %q, and the card has %v", fields, p.Rules())
		}
		for _, host := range []string{fields[1], "[" + fields[2] + "]"} {
			p.Eventually("the page from "+host, func() bool {
				page, _ := p.Far.Run("busybox", "wget", "-Y", "off", "-qO-", "http://"+host)
				return page == "hello from the container"
			})
		}
		return fields[0]
	}
	mac := visit()
	rig.AssertContains(p.t, p.run("exec", "web", "/bin/busybox", "ip", "route"), "default via "+lab.FarIP, "metric")
	rig.AssertContains(p.t, p.CLI("show").Stdout, "web")
	p.run("restart", "--time", "0", "web")
	if after := visit(); after != mac {
		p.t.Errorf("the MAC changed from %s to %s", mac, after)
	}
	settings := p.NICs()[0].Settings
	p.run("rm", "--force", "--time", "0", "web")
	p.assertClean()
	if p.Steered(mac) {
		p.t.Errorf("the card still has %v", p.Rules())
	}
	return settings
}

func cniPodman(n *node) podman {
	return newPodman(n, "podman", "", fmt.Sprintf("network_backend = \"cni\"\ncni_plugin_dirs = [%q, %q, %q]", n.plugins, stockPlugins[0], stockPlugins[1]))
}

func TestPodmanWithCNI(t *testing.T) {
	p := cniPodman(servingNode(t))
	p.write("fast.conflist", networkJSON("1.0.0", p.hostLocal()))
	p.serveRestartRemove()
	p.daemon.Stop()
	p.AssertNothingLeft()
}

func TestPodmanRunsAnImageOfOurs(t *testing.T) {
	p := cniPodman(newNode(t))
	const name = "localhost/rdmatap:test"
	archive := filepath.Join(p.dir, "image.tar")
	p.Must(oci.Image{Name: name, Command: []string{"rdmatap", "version"}, Programs: map[string]string{"rdmatap": simtest.Binary(t, "rdmatap")}}.Save(archive))
	p.run("load", "--input", archive)
	if got, want := p.run("run", "--rm", "--pull", "never", "--network", "none", name), strings.TrimSpace(p.CLI("version").Stdout); got != want {
		t.Errorf("the image printed %q, want %q", got, want)
	}
}
