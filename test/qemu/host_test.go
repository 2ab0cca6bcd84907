//go:build qemu

package qemu

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/sim/vm"
	"github.com/rdmatap/rdmatap/sim/vm/tools"
	"github.com/rdmatap/rdmatap/test/rig"
)

// These are in the lab's own /run.
const (
	socketDir = "/run/rdmatap-vhost"
	// guestDir is open to all users. It has the kernel, the initramfs and QEMU's other sockets.
	guestDir      = "/run/guest"
	kernelPath    = guestDir + "/vmlinuz"
	initramfsPath = guestDir + "/initramfs"
	// toolsDir shows the unpacked tools to users who may not enter the checkout.
	toolsDir = "/run/tools"
)

// users are those of the manual. Only the lab knows them.
const users = `root:x:0:0::/root:/bin/sh
alice:x:61001:61001::/run/guest:/bin/sh
libvirt-qemu:x:61002:61002::/run/guest:/bin/sh
`

func TestMain(m *testing.M) {
	// Emulation is slow, and far slower on a busy machine.
	simtest.Patience = 2 * time.Minute
	os.Exit(m.Run())
}

// host is a rig on which the manual's users can start guests.
type host struct {
	*rig.Rig
	t     *testing.T
	store tools.Store
	bare  vm.Bare
}

func newHost(t *testing.T, options rig.Options) *host {
	t.Parallel()
	h := &host{Rig: rig.New(t, options), t: t, store: tools.Store{Progress: t.Output()}}
	h.PingInterval = 20 * time.Millisecond
	mlx5sim := simtest.Binary(t, "mlx5sim")
	var err error
	h.store.Dir, err = tools.DefaultDir(mlx5sim)
	h.Must(err)
	h.Must(os.MkdirAll(h.store.Dir, 0o755))
	h.bare, err = vm.NewBare(mlx5sim, tools.DefaultKernel, []byte(rig.ReadFile(t, "testdata/init.sh")), "virtio_pci", "virtio_net")
	h.Must(err)
	h.Shell(h.Host, "mkdir -m 755 %s %s; mkdir -m 1777 %s", socketDir, toolsDir, guestDir)
	h.Run(h.Host, "mount", "--bind", h.store.Dir, toolsDir)
	h.Run(h.Host, "mount", "--bind", h.WriteFile("passwd", users, 0o644), "/etc/passwd")
	h.share(kernelPath, rig.ReadFile(t, h.bare.Image))
	h.share(initramfsPath, string(h.bare.Initramfs))
	return h
}

// share writes a file that all users of the lab may read.
func (h *host) share(path, content string) {
	h.t.Helper()
	h.Must(os.WriteFile(h.Host.File(path), []byte(content), 0o644))
	h.Must(os.Chmod(h.Host.File(path), 0o644))
}

// kernelArguments leave out IPv6, with which a guest is never silent.
func (h *host) kernelArguments() string {
	return strings.Join(h.bare.Arguments, " ") + " loglevel=5 ipv6.disable=1 memhp_default_state=online_kernel"
}

// asUser returns the words that run a program as a user without privileges.
func asUser(name string) []string {
	return []string{"setpriv", "--reuid", name, "--regid", "nogroup", "--clear-groups", "--reset-env"}
}

// listener is a socket in guestDir to which QEMU connects once.
type listener struct {
	h      *host
	path   string
	socket *net.UnixListener
}

func (h *host) listen(name string) listener {
	h.t.Helper()
	path := filepath.Join(guestDir, name)
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: h.Host.File(path)})
	h.Must(err)
	h.t.Cleanup(func() { socket.Close() })
	h.Must(os.Chmod(h.Host.File(path), 0o666))
	return listener{h, path, socket}
}

func (l listener) accept() net.Conn {
	l.h.t.Helper()
	l.h.Must(l.socket.SetDeadline(time.Now().Add(simtest.Patience)))
	conn, err := l.socket.Accept()
	l.h.Must(err)
	l.h.t.Cleanup(func() { conn.Close() })
	return conn
}

// step logs how long a part of a test took. Parts are no subtests, since all end the rig's test if they fail.
func (h *host) step(name string, run func()) {
	h.t.Helper()
	start := time.Now()
	h.t.Logf("%s ...", name)
	run()
	h.t.Logf("%s took %.1f s", name, time.Since(start).Seconds())
}
