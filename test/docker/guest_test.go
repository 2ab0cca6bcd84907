//go:build docker

package docker

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/sim/vm/tools"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	// bootVariable is set in a guest, to the name of its entry in boots.
	bootVariable = "DOCKER_TEST_BOOT"
	// readyForPowerCut is what a guest prints in place of its end.
	readyForPowerCut = "the power may be cut"

	// Emulation is slow, and far slower on a busy machine.
	patience  = 5 * time.Minute
	bootLimit = 40 * time.Minute
)

func TestDocker(t *testing.T) {
	suites := strings.Fields(os.Getenv("DOCKER_SUITES"))
	if len(suites) == 0 {
		t.Fatal("DOCKER_SUITES is not set: run `make test-docker`")
	}
	for _, suite := range suites {
		t.Run(suite, func(t *testing.T) {
			t.Parallel()
			r, dir := rig.New(t, rig.Options{Quiet: true}), t.TempDir()
			install(t, r, suite, dir)
			for _, b := range boots {
				runGuest(t, r, dir, b.name)
			}
		})
	}
}

// install fills a directory with what boot.sh needs, an image, and an empty disk.
func install(t *testing.T, r *rig.Rig, suite, dir string) {
	toolsDir, err := tools.DefaultDir(simtest.Binary(t, "mlx5sim"))
	r.Must(err)
	store, packages := tools.Store{Dir: toolsDir, Progress: t.Output()}, []string{"docker.io", "docker-compose"}
	if suite != "bookworm" {
		packages = append(packages, "docker-cli")
	}
	debian, err := store.Unpack(t.Context(), "docker-"+suite, []string{suite}, packages...)
	r.Must(err)
	busybox, err := store.Busybox(t.Context())
	r.Must(err)
	r.Run(r.Host, "sh", "-ec", `
		make -s -C ../.. install-files DESTDIR="$1/installed" PREFIX=/usr/local
		cp testdata/* "$1"
		cd "$1"
		ln -s "$2" debian
		install -D "$3" image/bin/busybox
		tar -cf image.tar -C image bin
		mke2fs -q -t ext4 disk 1G`, "sh", dir, debian, busybox)
}

func runGuest(t *testing.T, r *rig.Rig, dir, boot string) {
	self, err := os.Executable()
	r.Must(err)
	// With AppArmor, dockerd wants a parser that the guest lacks.
	cmd := r.Host.Command(simtest.Binary(t, "mlx5sim"), "vm", "--cpus=1", "--systemd", "--append=apparmor=0", "--timeout", bootLimit.String(),
		"--qemu=-drive", "--qemu=file=disk,format=raw,if=virtio,cache=unsafe", "--", self, "-test.v", "-test.run=^TestInGuest$")
	cmd.Dir, cmd.Env = dir, append(cmd.Env, bootVariable+"="+boot, "MLX5SIM_BIN_DIR="+filepath.Dir(simtest.Binary(t, "rdmatap")))
	guest, shown := r.Spawn(cmd), 0
	simtest.Poll(2*bootLimit, func() bool {
		running := guest.Running()
		output := guest.Output()
		for line := range strings.Lines(output[shown : strings.LastIndex(output, "\n")+1]) {
			// The prefix keeps test2json from taking the guest's lines for ours.
			fmt.Fprint(t.Output(), path.Base(t.Name()), " | ", line)
			shown += len(line)
		}
		return !running || strings.Contains(output, readyForPowerCut)
	})
	if strings.Contains(guest.Output(), readyForPowerCut) {
		guest.Kill()
	} else if code := guest.Wait(); code != 0 || !strings.Contains(guest.Output(), "--- PASS: TestInGuest ") {
		t.Fatalf("the boot %q failed, with exit code %d", boot, code)
	}
}

// TestInGuest is one boot of the machine.
func TestInGuest(t *testing.T) {
	if os.Getenv(bootVariable) == "" {
		t.Skip("TestDocker runs this in a guest")
	}
	simtest.Patience = patience
	// The system may have another docker.
	t.Setenv("PATH", "/usr/sbin:/usr/bin:/usr/local/bin")
	for _, b := range boots {
		if b.name != os.Getenv(bootVariable) {
			continue
		}
		for _, s := range append([]step{{"boot", func(m machine) { m.sh("sh boot.sh") }}}, b.steps...) {
			// Each step builds on the last.
			if !t.Run(s.name, func(t *testing.T) { s.run(newMachine(t)) }) {
				return
			}
		}
	}
}

// machine is the guest, from inside.
type machine struct {
	*rig.Rig
	t *testing.T
}

func newMachine(t *testing.T) machine {
	m := machine{rig.Around(t, simtest.Current(t)), t}
	m.RunDir = "/run/rdmatap"
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(m.try("rdmatap show; journalctl --no-pager --unit 'rdmatap*' --unit docker | grep -v level=info | tail -n 30").Stdout)
		}
	})
	return m
}

func (m machine) try(format string, args ...any) rig.Result {
	m.t.Helper()
	cmd := exec.Command("sh", "-ec", fmt.Sprintf(format, args...))
	cmd.WaitDelay = time.Second // for a child of a script that has been killed
	return m.Finish(cmd)
}

// sh runs a script, which must succeed, and returns its standard output.
func (m machine) sh(format string, args ...any) string {
	m.t.Helper()
	result := m.try(format, args...)
	if result.Code != 0 {
		m.t.Fatalf("%s: %+v", fmt.Sprintf(format, args...), result)
	}
	return strings.TrimSpace(result.Stdout)
}

// await asks rarely, since each question takes the guest's one CPU from the answer.
func (m machine) await(what string, done func() bool) {
	m.t.Helper()
	m.Eventually(what, func() bool {
		if done() {
			return true
		}
		time.Sleep(3 * time.Second)
		return false
	})
}
