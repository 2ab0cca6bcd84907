package operations

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestDoctorOnAFitMachine(t *testing.T) {
	r := quietRig(t)
	for _, args := range [][]string{{"doctor"}, {"doctor", parent}, {"doctor", simctl.PCIAddress}} {
		text := squeeze(r.Expect(r.CLI(args...), 0))
		rig.AssertContains(t, text, "ok mlx0 mlx5_0 port 1 at "+simctl.PCIAddress, "mode dv", "made and destroyed its queues")
		if strings.Count("\n"+text, "\nok ") != strings.Count(text, "\n") {
			t.Errorf("not all is well:\n%s", text)
		}
	}
	if port := r.Counters().Port; port.ToWire != 0 {
		t.Errorf("doctor's frames have left the port: %+v", port)
	}
	r.Expect(r.CLI("doctor", "lo"), 1, "no verbs device behind it", "macvlan")
	r.Expect(r.CLI("doctor", "none0"), 1, "no such interface", parent)
	r.Expect(r.Finish(r.CommandThrough([]string{"env", "MLX5_CQE_SIZE=128"}, "doctor")), 0, "warning", "MLX5_CQE_SIZE is set")
	for _, name := range []string{"NET_BROADCAST", "SYS_ADMIN"} {
		r.Expect(r.Finish(r.CommandThrough(without(name), "doctor")), 0, "warning", "CAP_"+name+" is missing")
	}
	r.AssertAllGone()
}

func without(capability string) []string {
	return []string{"setpriv", "--bounding-set=-" + strings.ToLower(capability)}
}

// withModules hides this machine's modules and nodes, in a mount namespace of
// the command's own, and shows these modules instead.
func withModules(modules ...string) []string {
	script := `set -e
		for dir in /sys/module /sys/class/infiniband /sys/class/infiniband_verbs /dev/infiniband; do
			if [ -d $dir ]; then mount -t tmpfs none $dir; fi
		done
		for module in $0; do mkdir /sys/module/$module; done
		exec "$@"`
	return []string{"unshare", "--mount", "sh", "-c", script, strings.Join(modules, " ")}
}

// withNodes shows the card's nodes in /dev, where only the shim pretends they are.
func withNodes() []string {
	script := `set -e
		mkdir -p /run/dev
		mount -t tmpfs none /run/dev
		mkdir /run/dev/net /run/dev/infiniband
		for node in null net/tun; do touch /run/dev/$node; mount --bind /dev/$node /run/dev/$node; done
		mount --bind "$NODES" /run/dev/infiniband
		mount --rbind /run/dev /dev
		exec "$@"`
	return []string{"unshare", "--mount", "sh", "-c", script, "sh"}
}

func TestDoctorAndUpNameTheSameCause(t *testing.T) {
	t.Parallel()
	node := func(r *rig.Rig) string { return filepath.Join(r.Dir.Nodes(), "uverbs0") }
	cases := map[string]struct {
		card     simctl.Config
		prepare  func(*rig.Rig) error
		launcher []string
		cause    string
	}{
		"no ib_uverbs": {card: simctl.Config{NoDevice: true, NoVerbsModule: true}, launcher: withModules("mlx5_core", "mlx5_ib"), cause: "ib_uverbs is not loaded"},
		"no node": {
			prepare:  func(r *rig.Rig) error { return os.Remove(node(r)) },
			launcher: withModules("mlx5_core", "mlx5_ib", "ib_uverbs"), cause: "Docker: --device /dev/infiniband",
		},
		"closed node": {
			prepare:  func(r *rig.Rig) error { return os.Chmod(node(r), 0) },
			launcher: append(withNodes(), without("DAC_OVERRIDE")...), cause: "uverbs0 denies access",
		},
		"no CAP_NET_ADMIN":  {launcher: without("NET_ADMIN"), cause: "CAP_NET_ADMIN is missing"},
		"no CAP_NET_RAW":    {launcher: without("NET_RAW"), cause: "CAP_NET_RAW is missing"},
		"low memlock":       {launcher: append(without("IPC_LOCK"), "prlimit", "--memlock=65536"), cause: "is 65536 bytes and the queues need "},
		"signatures":        {launcher: []string{"env", "MLX5_QP_SIGNATURE=0"}, cause: "MLX5_QP_SIGNATURE is set"},
		"bad run directory": {launcher: []string{"env", "RDMATAP_RUN_DIR=/dev/null"}, cause: "set RDMATAP_RUN_DIR"},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, rig.Options{Quiet: true, Card: c.card})
			if c.prepare != nil {
				r.Must(c.prepare(r))
			}
			c.launcher = append([]string{"env", "NODES=" + r.Dir.Nodes()}, c.launcher...)
			r.Expect(r.Finish(r.CommandThrough(c.launcher, "doctor")), 1, c.cause)
			doctor := r.Expect(r.Finish(r.CommandThrough(c.launcher, "doctor", parent)), 1, c.cause)
			up := r.Finish(r.CommandThrough(c.launcher, "up", parent, "--persist"))
			r.Expect(up, 1, c.cause)
			for line := range strings.Lines(up.Stderr) {
				if strings.Contains(line, c.cause) {
					rig.AssertContains(t, doctor, line[strings.Index(line, c.cause):])
				}
			}
			for other, o := range cases {
				if other != name && strings.Contains(doctor+up.Stderr, o.cause) {
					t.Errorf("taken for %s:\n%s%s", other, doctor, up.Stderr)
				}
			}
			r.AssertAllGone()
		})
	}
}

func TestDoctorsMemlockFigureIsEnough(t *testing.T) {
	r := quietRig(t)
	limited := func(bytes int) []string {
		return append(without("IPC_LOCK"), "prlimit", fmt.Sprint("--memlock=", bytes))
	}
	_, figure, _ := strings.Cut(r.Expect(r.Finish(r.CommandThrough(limited(0), "doctor")), 1), "the queues need ")
	var needed int
	_, err := fmt.Sscan(figure, &needed)
	r.Must(err)
	r.Launch(rig.TAP, r.CommandThrough(limited(needed), "up", parent, "--name", rig.TAP))
}

func TestDoctorAndUpOnAParentWithoutLink(t *testing.T) {
	r := quietRig(t)
	r.Must(r.Control.SetCable(false))
	r.AwaitCarrier(r.Host, parent, false)
	r.Expect(r.CLI("doctor"), 1, "check the cable")
	r.IP(r.Host, "link set mlx0 down")
	r.Expect(r.CLI("doctor", parent), 1, "ip link set mlx0 up")
	r.UpNamed(rig.TAP).AwaitOutput("ip link set mlx0 up")
}
