package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simtest"
)

// strays are left running by a script, which prints their PIDs on one line.
const strays = `ip netns add other
sleep 1000 >/dev/null 2>&1 & a=$!
ip netns exec other sleep 1000 >/dev/null 2>&1 & b=$!
mlx5sim far sleep 1000 >/dev/null 2>&1 & echo $a $b $!
`

// shortTempDir leaves room for the paths of sockets.
func shortTempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "run")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func awaitNothingLeft(t *testing.T, tempDir, pidLine string) {
	t.Helper()
	pids := strings.Fields(pidLine)
	if _, err := strconv.Atoi(strings.Join(pids[:min(1, len(pids))], "")); err != nil || len(pids) != 3 {
		t.Fatalf("the script printed %q", pidLine)
	}
	var left []string
	gone := simtest.Wait(func() bool {
		left, _ = filepath.Glob(filepath.Join(tempDir, "*"))
		for _, pid := range pids {
			if _, err := os.Readlink("/proc/" + pid + "/exe"); err == nil {
				left = append(left, pid)
			}
		}
		return len(left) == 0
	})
	if !gone {
		t.Fatalf("left behind: %v", left)
	}
}

func TestRunLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	built := simtest.Binary(t, "mlx5sim")
	alone := filepath.Join(t.TempDir(), "with space", "mlx5sim")
	if output, err := exec.Command("install", "-D", built, alone).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for name, command := range map[string][]string{
		"privileged":            {built},
		"in a user namespace":   {"setpriv", "--bounding-set=-sys_admin,-net_admin", built},
		"without a shim nearby": {alone},
	} {
		t.Run(name, func(t *testing.T) {
			script := strays + "ibv_devinfo | grep -q 4115 && mlx5sim far ping -c 1 -w 20 " + lab.HostIP + " && mlx5sim status && exit 7"
			cmd, tempDir := exec.Command(command[0], append(command[1:], "run", "--profile", "old", "--", "sh", "-c", script)...), shortTempDir(t)
			cmd.Env = append(os.Environ(), "TMPDIR="+tempDir)
			output, err := cmd.CombinedOutput()
			if cmd.ProcessState.ExitCode() != 7 {
				t.Fatalf("%v\n%s", err, output)
			}
			pids, _, _ := strings.Cut(string(output), "\n")
			awaitNothingLeft(t, tempDir, pids)
		})
	}
}

func TestRecipesWorkInAUserNamespace(t *testing.T) {
	t.Parallel()
	simtest.Binary(t, "rdmatap")
	const script = `ip netns add web
rdmatap up mlx0 --name web0 --netns web --addr 192.0.2.10/24 --detach
ip netns exec web ping -i 0.2 192.0.2.2 >/dev/null 2>&1 &
ip netns exec web timeout 20 tcpdump -ni web0 -c 2 icmp
rdmatap down web0`
	cmd := exec.Command("setpriv", "--bounding-set=-sys_admin,-net_admin", simtest.Binary(t, "mlx5sim"), "run", "sh", "-ec", script)
	if output, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(output), "ICMP echo") {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestKilledRunLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	cmd, tempDir := exec.Command(simtest.Binary(t, "mlx5sim"), "run", "sh", "-c", strays+"wait"), shortTempDir(t)
	cmd.Env = append(os.Environ(), "TMPDIR="+tempDir)
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	pids, _ := bufio.NewReader(output).ReadString('\n')
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	awaitNothingLeft(t, tempDir, pids)
}

func TestRunRefusesBadUsage(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"[current old plain vf]": {"run", "--profile", "new"},
		`unknown field "Trust"`:  {"run", "--card", `{"Trust": true}`},
		`"junk" follows`:         {"run", "--card", "{} junk"},
		"unknown flag: --out":    {"build-shim", "--out"},
		"1280 to 9978":           {"run", "--mtu", "10"},
		"[5.10 6.1 6.12 newest]": {"vm", "--kernel", "7"},
		"3 cards":                {"vm", "--cards", "3"},
		"unknown flag":           {"run", "--fast"},
	} {
		cmd := exec.Command(simtest.Binary(t, "mlx5sim"), args...)
		if output, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 2 || !strings.Contains(string(output), want) {
			t.Errorf("%v: got %v and %q, want status 2 and %q", args, err, output, want)
		}
	}
}

func TestHoldRefusesASharedNamespace(t *testing.T) {
	t.Parallel()
	sim := simtest.Start(t, simtest.Options{})
	output, err := sim.Host.Run(simtest.Binary(t, "mlx5sim"), lab.HoldCommand)
	if err == nil || !strings.Contains(output, "other processes share this namespace") {
		t.Errorf("got %v and %q", err, output)
	}
}
