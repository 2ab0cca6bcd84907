package operations

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-systemd/v22/unit"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	unitFile      = root + "/packaging/rdmatap@.service"
	serveUnitFile = root + "/packaging/rdmatap.service"
	watchdog      = 400 * time.Millisecond
	ping          = "WATCHDOG=1"
)

// settings reads a file in systemd's syntax, and joins the values of a repeated key.
func settings(t *testing.T, path string) map[string]string {
	t.Helper()
	options, err := unit.DeserializeOptions(strings.NewReader(rig.ReadFile(t, path)))
	if err != nil {
		t.Fatal(err)
	}
	values := map[string]string{}
	for _, option := range options {
		values[option.Name] = strings.TrimSpace(values[option.Name] + " " + option.Value)
	}
	return values
}

// manager is systemd's end of the notification socket.
type manager struct {
	t        *testing.T
	path     string
	messages chan string
}

func newManager(t *testing.T) *manager {
	m := &manager{t: t, path: filepath.Join(t.TempDir(), "n"), messages: make(chan string, 4096)}
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Net: "unixgram", Name: m.path})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	go func() {
		for buffer := make([]byte, 4096); ; {
			n, err := conn.Read(buffer)
			if err != nil {
				return
			}
			m.messages <- string(buffer[:n])
		}
	}()
	return m
}

func (m *manager) await(text string) string {
	m.t.Helper()
	for timeout := time.After(simtest.Patience); ; {
		select {
		case message := <-m.messages:
			if strings.Contains(message, text) {
				return message
			}
		case <-timeout:
			m.t.Fatalf("gave up waiting for %s", text)
		}
	}
}

// awaitPings waits for more pings than can have been on their way.
func (m *manager) awaitPings() {
	m.t.Helper()
	for range len(m.messages) + 4 {
		m.await(ping)
	}
}

// command is the unit's command line, with no capabilities but the unit's.
func (m *manager) command(r *rig.Rig, name, options string) *exec.Cmd {
	return m.commandOf(r, unitFile, "ExecStart", name, options)
}

// commandOf sets the variables that systemd does, which tells only the main process of the watchdog.
func (m *manager) commandOf(r *rig.Rig, file, key, name, options string) *exec.Cmd {
	service := settings(m.t, file)
	daemon := service[key][strings.LastIndex(service[key], "/usr/bin/rdmatap "):] // The namespaces are made before.
	line := strings.NewReplacer("${PARENT}", parent, "$OPTIONS", options, "%i", name).Replace(daemon)
	capabilities := strings.NewReplacer("cap_", ",+", " ", "").Replace(strings.ToLower(service["CapabilityBoundingSet"]))
	cmd := r.CommandThrough([]string{"setpriv", "--no-new-privs", "--bounding-set=-all" + capabilities}, strings.Fields(line)[1:]...)
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+m.path)
	if key == "ExecStart" {
		cmd.Env = append(cmd.Env, fmt.Sprint("WATCHDOG_USEC=", watchdog.Microseconds()))
	}
	return cmd
}

func TestUnitsVerify(t *testing.T) {
	t.Parallel()
	for file, name := range map[string]string{unitFile: "rdmatap@web0.service", serveUnitFile: "rdmatap.service"} {
		path := filepath.Join(t.TempDir(), name)
		text := strings.ReplaceAll(rig.ReadFile(t, file), "/usr/bin/rdmatap", simtest.Binary(t, "rdmatap"))
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		// An unknown key is only a warning. Other units' warnings are not ours.
		if output, err := exec.Command("systemd-analyze", "verify", "--man=no", path).CombinedOutput(); err != nil || strings.Contains(string(output), name) {
			t.Errorf("%v:\n%s", err, output)
		}
		service := settings(t, file)
		for key, want := range map[string]string{
			"Type": "notify", "NotifyAccess": "all", "Restart": "on-failure", "StartLimitIntervalSec": "0", "RuntimeDirectoryPreserve": "yes",
		} {
			if service[key] != want {
				t.Errorf("%s has %s=%s, want %s", name, key, service[key], want)
			}
		}
	}
}

func TestDockersUnitsVerify(t *testing.T) {
	t.Parallel()
	dir, args := t.TempDir(), []string{"verify", "--man=no"}
	for _, name := range []string{"rdmatap-docker.socket", "rdmatap-docker.service"} {
		text := strings.ReplaceAll(rig.ReadFile(t, root+"/packaging/"+name), "/usr/bin/rdmatap-cni", simtest.Binary(t, "rdmatap-cni"))
		args = append(args, filepath.Join(dir, name))
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		rig.AssertContains(t, text, "\nBefore=docker.service\n")
	}
	if output, err := exec.Command("systemd-analyze", args...).CombinedOutput(); err != nil || strings.Contains(string(output), "rdmatap-docker") {
		t.Errorf("%v:\n%s", err, output)
	}
	rig.AssertContains(t, settings(t, serveUnitFile)["Wants"], "rdmatap-docker.socket")
}

func TestReloadMovesTheUnitToANewProcess(t *testing.T) {
	r := quietRig(t)
	for _, file := range []string{unitFile, serveUnitFile} {
		m := newManager(t)
		// The test cannot lift the memlock limit, as the units do.
		options := map[string]string{serveUnitFile: "--workers 1"}[file]
		old := r.Spawn(m.commandOf(r, file, "ExecStart", rig.TAP, options))
		m.await("READY=1")
		if file == serveUnitFile {
			add(t, r, rig.TAP, "--netns", rig.PID(r.Container()))
			m.await("STATUS=NICs: 1 running")
		}
		r.Expect(r.Finish(m.commandOf(r, file, "ExecReload", rig.TAP, options+" --metrics "+metricsAddress)), 0)
		main := show(t, r, rig.TAP).PID
		if message := m.await("MAINPID="); old.Wait() != 0 || message != fmt.Sprint("MAINPID=", main) {
			t.Errorf("exit %d, after %q", old.Wait(), message)
		}
		for range len(m.messages) {
			if message := <-m.messages; strings.Contains(message, "STOPPING") {
				t.Errorf("the unit was told %q", message)
			}
		}
		m.awaitPings()
		_, err := scrape(r)
		r.Must(err)
		r.Expect(r.CLI("down", rig.TAP), 0)
		_ = unix.Kill(main, unix.SIGTERM) // That of up has ended already.
		m.await("STOPPING=1")
	}
}

// The watchdog sends SIGABRT, and a panic ends a process in the same way.
func TestCrashIsNotTakenForBadUsage(t *testing.T) {
	r := quietRig(t)
	for _, file := range []string{unitFile, serveUnitFile} {
		m := newManager(t)
		cmd := m.commandOf(r, file, "ExecStart", rig.TAP, "")
		service := r.Spawn(cmd)
		m.await("READY=1")
		r.Must(unix.Prlimit(service.PID(), unix.RLIMIT_CORE, &unix.Rlimit{}, nil))
		service.Signal(unix.SIGABRT)
		if code := strconv.Itoa(service.Wait()); code == "0" || code == settings(t, file)["RestartPreventExitStatus"] {
			t.Errorf("exit %s, after which the unit is not restarted", code)
		}
		r.Expect(r.Finish(m.commandOf(r, file, "ExecStart", rig.TAP, "--no-such-flag")), 2)
	}
}

func TestServiceIsReadyWithoutCarrier(t *testing.T) {
	r := busyRig(t)
	m := newManager(t)
	r.Must(r.Control.SetCable(false))
	_, options, _ := strings.Cut(rig.ReadFile(t, root+"/packaging/example.conf"), "\nOPTIONS=")
	service := r.Spawn(m.command(r, "web-0", options))
	rig.AssertContains(t, m.await("READY=1"), "STATUS=web-0 on mlx0: no-carrier")
	show(t, r, "web-0")
	m.awaitPings()

	r.Must(r.Control.SetCable(true))
	m.await("STATUS=web-0 on mlx0: up")
	r.Ping(r.Far, "192.0.2.10")
	r.Must(r.Control.RemoveDevice())
	m.await("no-device")
	m.awaitPings()
	r.Must(r.Control.RestoreDevice(1))
	m.await(": up")

	sibling := r.UpNamed("web-1")
	if code := service.Stop(); code != 0 {
		t.Errorf("exit %d", code)
	}
	m.await("STOPPING=1")
	sibling.Status()
}

func TestServiceInANamespaceOnALateParent(t *testing.T) {
	r := busyRig(t)
	m := newManager(t)
	r.Must(r.Control.RemoveDevice())
	const options = "--netns web --addr " + rig.TAPIP + "/24"
	container := r.Container()
	r.Must(r.NameNamespace(container, "web"))
	// Not the status that prevents a restart.
	r.Expect(r.Finish(m.command(r, "web0", options)), 1)
	if len(m.messages) != 0 {
		t.Errorf("a failed start said %s", <-m.messages)
	}
	r.Must(r.Control.RestoreDevice(0))
	d := r.Launch("web0", m.command(r, "web0", options))
	r.Ping(r.Far, rig.TAPIP)
	r.IP(container, "link set web0 address 02:00:00:00:07:07")
	r.Eventually("the MAC to follow", func() bool { return r.Steered("02:00:00:00:07:07") })
	if s := d.Status(); len(s.Problems) != 0 || s.LastError != "" || strings.Contains(d.Output(), "CAP_") {
		t.Errorf("the unit's capabilities fall short: %+v\n%s", s, d.Output())
	}
}

// spinningThread returns the thread of a process that has used the most CPU,
// once that is more than a start takes.
func spinningThread(r *rig.Rig, pid int) (thread int) {
	r.Eventually("a worker to spin", func() bool {
		paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
		most := 20 // clock ticks
		for _, path := range paths {
			text, _ := os.ReadFile(path)
			if fields := strings.Fields(string(text)); len(fields) > 14 {
				user, _ := strconv.Atoi(fields[13])
				system, _ := strconv.Atoi(fields[14])
				if user+system > most {
					most = user + system
					thread, _ = strconv.Atoi(fields[0])
				}
			}
		}
		return thread != 0
	})
	return thread
}

func TestStuckWorkerStarvesTheWatchdog(t *testing.T) {
	r := quietRig(t)
	m := newManager(t)
	// Detached, since exec.Cmd would take a child's stop for its end.
	r.Expect(r.Finish(m.command(r, rig.TAP, "--queues 1 --busy-poll --detach")), 0)
	worker := spinningThread(r, show(t, r, rig.TAP).PID)
	m.awaitPings()

	// A debugger stops one thread, and the rest of the daemon goes on.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r.Must(errors.Join(unix.PtraceSeize(worker), unix.PtraceInterrupt(worker)))
	var state unix.WaitStatus
	_, err := unix.Wait4(worker, &state, unix.WALL, nil)
	r.Must(err)
	starved := false
	for start := time.Now(); !starved && time.Since(start) < simtest.Patience; {
		select {
		case <-m.messages:
		case <-time.After(2 * watchdog):
			starved = true
		}
	}
	r.Must(unix.PtraceDetach(worker))
	if !starved {
		t.Fatal("the watchdog is still fed")
	}
	m.awaitPings()
}
