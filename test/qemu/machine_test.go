//go:build qemu

package qemu

import (
	"encoding/json"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

// machine is a QEMU process, with its monitor and its guest.
type machine struct {
	guest
	process *rig.Process
	monitor net.Conn
	replies *json.Decoder
}

// startQEMU runs a recipe as the user alice, for the NIC of that name. The dots become
// the guest's kernel, its ports, and more.
func (h *host) startQEMU(name string, r recipe, more ...string) *machine {
	h.t.Helper()
	monitor, serial := h.listen(name+".monitor"), h.listen(name+".serial")
	program := slices.Concat([]string{"env"}, h.bare.QEMU.Env, h.bare.QEMU.Args)
	for i := range program {
		program[i] = strings.ReplaceAll(program[i], h.store.Dir, toolsDir)
	}
	words := slices.Concat(asUser("alice"), program, r.with("...", "").arguments(), []string{
		"-accel", "tcg", "-cpu", "Nehalem", "-nodefaults", "-no-user-config", "-display", "none",
		"-global", "virtio-net-pci.romfile=", "-kernel", kernelPath, "-initrd", initramfsPath, "-append", h.kernelArguments(),
		"-serial", "file:" + h.console(name), "-serial", "unix:" + serial.path, "-qmp", "unix:" + monitor.path,
	}, more)
	m := &machine{process: h.Spawn(h.Host.Command(words[0], words[1:]...))}
	m.monitor = monitor.accept()
	m.replies = json.NewDecoder(m.monitor)
	m.guest = h.guestAt(name, serial)
	m.execute("qmp_capabilities", nil)
	return m
}

// console returns a path for the kernel's messages, which are logged if the test fails.
func (h *host) console(name string) string {
	path := guestDir + "/" + name + ".console"
	h.t.Cleanup(func() {
		if h.t.Failed() {
			messages, _ := h.Host.Run("tail", "-n", "60", path)
			h.t.Logf("the console of %s:\n%s", name, messages)
		}
	})
	return path
}

// arguments are those of a command of QEMU's monitor.
type arguments map[string]any

// execute runs a command of the monitor, which must succeed, and returns its result as JSON.
func (m *machine) execute(command string, args arguments) string {
	m.h.t.Helper()
	m.h.Must(m.monitor.SetDeadline(time.Now().Add(simtest.Patience)))
	m.h.Must(json.NewEncoder(m.monitor).Encode(struct {
		Execute   string    `json:"execute"`
		Arguments arguments `json:"arguments,omitempty"`
	}{command, args}))
	for {
		// The greeting and events have neither field.
		var reply struct{ Return, Error json.RawMessage }
		if err := m.replies.Decode(&reply); err != nil || reply.Error != nil {
			m.h.t.Fatalf("%s: %v %s", command, err, reply.Error)
		}
		if reply.Return != nil {
			return string(reply.Return)
		}
	}
}
