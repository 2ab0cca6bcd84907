//go:build qemu

package qemu

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

// domain is all of a guest that the manual leaves out. Its devices take the place of the dots.
const (
	domain = `<domain type='qemu'>
  <name>guest</name>
  <memory unit='MiB'>512</memory>
  <os><type machine='q35'>hvm</type><kernel>%s</kernel><initrd>%s</initrd><cmdline>%s</cmdline></os>
  <features><acpi/></features>
  %s
</domain>`
	devices = `<serial type='file'><source path='%s'/></serial>
  <serial type='unix'><source mode='connect' path='%s'/></serial>
  <controller type='usb' model='none'/>
  <memballoon model='none'/>`
)

// libvirt is a session daemon of the user libvirt-qemu, which can change nothing outside the lab.
type libvirt struct {
	h      *host
	daemon *rig.Process
}

// startLibvirt runs Debian 13's packages, whose /usr takes the place of the system's.
func (h *host) startLibvirt() libvirt {
	h.t.Helper()
	_, err := h.store.Unpack(h.t.Context(), "libvirt", []string{"trixie"},
		"libvirt-daemon", "libvirt-daemon-driver-qemu", "libvirt-daemon-log", "libvirt-clients", "qemu-system-x86", "util-linux")
	h.Must(err)
	words := slices.Concat([]string{"--mount", "sh", "-ec", `mount --bind "$0" /usr; exec "$@"`, toolsDir + "/libvirt/usr"},
		asUser("libvirt-qemu"), []string{"/usr/sbin/libvirtd"})
	l := libvirt{h, h.Spawn(h.Host.Command("unshare", words...))}
	h.Eventually("libvirt's socket", func() bool {
		if !l.daemon.Running() {
			h.t.Fatal("libvirtd has ended")
		}
		_, err := os.Stat(h.Host.File(guestDir + "/.cache/libvirt/libvirt-sock"))
		return err == nil
	})
	return l
}

func (l libvirt) virsh(args ...string) *exec.Cmd {
	words := slices.Concat([]string{"--target", strconv.Itoa(l.daemon.PID()), "--mount", "--net"}, asUser("libvirt-qemu"), []string{"virsh", "--connect", "qemu:///session"}, args)
	return exec.Command("nsenter", words...)
}

// boot starts a domain with the manual's part of it.
func (l libvirt) boot(name string, xml recipe) guest {
	const file = guestDir + "/domain.xml"
	h := l.h
	h.t.Helper()
	serial := h.listen(name + ".serial")
	xml = xml.with("...", fmt.Sprintf(devices, h.console(name), serial.path))
	h.share(file, fmt.Sprintf(domain, kernelPath, initramfsPath, h.kernelArguments(), strings.TrimPrefix(xml.text, "xml")))
	h.Expect(h.Finish(l.virsh("create", "--validate", file)), 0)
	return h.guestAt(nicName, serial)
}

func TestLibvirtByTheManual(t *testing.T) {
	h := newHost(t, rig.Options{})
	l := h.startLibvirt()
	nics, xml := h.recipes("libvirt")
	nics = nics.with(`"eth0"`, strconv.Quote(simctl.HostLink)).with("toml\n", "")
	file := h.WriteFile("nics.toml", "", 0o600)
	serve := []string{"serve", "--detach", "--config", file}
	h.MustCLI(serve...)
	run := func(name string, nics, xml recipe) {
		h.Must(os.WriteFile(file, []byte(nics.text), 0o600))
		h.MustCLI("apply")
		g := l.boot(name, xml)
		h.step("the boot as "+name, g.comesUp)
		h.step("TCP", g.carriesLargeFrames)
		h.step("crashes", func() { g.outlivesCrashes(serve) })
		h.Expect(h.Finish(l.virsh("destroy", "guest")), 0)
		h.awaitState(nicName, nic.NoFrontEnd)
	}
	run("client", nics, xml)
	// A session daemon may not write the usual directory.
	run("server", nics.with(`vhost_user_owner = "libvirt-qemu"`, "vhost_user_client = true").with(socketDir, guestDir),
		xml.with("mode='client'", "mode='server'").with("<reconnect enabled='yes' timeout='1'/>", "").with(socketDir, guestDir))
}
