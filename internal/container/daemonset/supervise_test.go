package daemonset

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const asDaemon = "as-daemon"

// TestMain lets the test binary be a daemon that gets ready and then hangs.
func TestMain(m *testing.M) {
	if os.Args[len(os.Args)-1] != asDaemon {
		os.Exit(m.Run())
	}
	os.Stderr.Close() // It would print its stacks there.
	conn, err := net.Dial("unixgram", os.Getenv("NOTIFY_SOCKET"))
	if err == nil {
		_, err = conn.Write([]byte("STATUS=fine\nREADY=1"))
	}
	if err == nil {
		time.Sleep(time.Minute)
	}
}

func supervisor(t *testing.T, dir, uid string, command ...string) Supervisor {
	t.Helper()
	pod, err := NewPod(dir, uid)
	if err != nil {
		t.Fatal(err)
	}
	return Supervisor{Pod: pod, Command: command, Vacancy: 30 * time.Millisecond, Watchdog: 50 * time.Millisecond, Log: slog.New(slog.DiscardHandler)}
}

func TestAHungDaemonIsEnded(t *testing.T) {
	s := supervisor(t, t.TempDir(), "a", os.Args[0], asDaemon)
	err := s.Run(t.Context())
	if err == nil || !strings.Contains(err.Error(), "no sign of life") || s.Pod.Ready() == nil {
		t.Errorf("got %v", err)
	}
}

// run runs a pod whose daemon takes over and then hangs, or else fails at once. It reports
// whether the pod stood by first.
func run(t *testing.T, dir, uid string, takesOver bool) (stoodBy bool) {
	t.Helper()
	s := supervisor(t, dir, uid, "false")
	if takesOver {
		s.Command = []string{os.Args[0], asDaemon}
	}
	// The other daemon runs for several times the vacancy.
	const servedLooks = 100
	looks := 0
	s.Served = func(context.Context) bool { looks++; return looks <= servedLooks }
	if err := s.Run(t.Context()); err == nil || looks != 0 && looks <= servedLooks {
		t.Errorf("%s got %v after %d looks", uid, err, looks)
	}
	return looks != 0
}

func TestAPodStandsByOnlyForANewerOneThatHasTakenOver(t *testing.T) {
	dir := t.TempDir()
	for i, step := range []struct {
		uid                 string
		takesOver, standsBy bool
	}{
		{"first", false, false},
		{"good", true, false}, {"first", false, true},
		{"bad", false, false}, {"bad", false, false}, {"good", true, false},
		{"new", true, false}, {"bad", false, true},
		// After a rollback, and when the newer pod comes back after all.
		{"good", true, true}, {"good", true, false}, {"new", true, false}, {"good", false, true},
	} {
		if got := run(t, dir, step.uid, step.takesOver); got != step.standsBy {
			t.Fatalf("step %d, %+v: it stood by: %t", i, step, got)
		}
	}
}

func TestAnOldPodWaitsForTheOutcomeOfATakeOver(t *testing.T) {
	dir := t.TempDir()
	run(t, dir, "old", true)
	young := supervisor(t, dir, "new").Pod
	_, err := young.enrol()
	notifications, listenErr := young.listenForNotifications()
	if err := errors.Join(err, listenErr); err != nil {
		t.Fatal(err)
	}
	if !run(t, dir, "old", false) {
		t.Error("it would take the NICs back")
	}
	if notifications.Close(); run(t, dir, "old", false) {
		t.Error("it stands by for a pod that has failed")
	}
}

// A pod of the last release enters itself at its start, and stands by unless it is the last.
func TestPodsOfTheLastRelease(t *testing.T) {
	dir := t.TempDir()
	order := filepath.Join(dir, "pods", "order")
	enter := func(list string) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(order), 0o700), os.WriteFile(order, []byte(list), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	enter("old\n")
	stoodBy := run(t, dir, "bad", false) || run(t, dir, "new", true)
	if list, err := os.ReadFile(order); stoodBy || string(list) != "old\nnew\n" {
		t.Errorf("stood by: %t; the list is %q (%v)", stoodBy, list, err)
	}
	if enter("old\nnew\nback\n"); !run(t, dir, "new", false) {
		t.Error("it would take the NICs from a newer pod")
	}
}

func TestAUIDIsNoPath(t *testing.T) {
	for _, uid := range []string{"", "../a", "a b", strings.Repeat("a", 200)} {
		if _, err := NewPod("/run", uid); err == nil {
			t.Errorf("accepted %q", uid)
		}
	}
}
