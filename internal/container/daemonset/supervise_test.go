package daemonset

import (
	"context"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync/atomic"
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

func TestAnOldPodServesOnlyWhenNoDaemonDoes(t *testing.T) {
	dir := t.TempDir()
	old := supervisor(t, dir, "old", "false")
	for _, s := range []Supervisor{old, supervisor(t, dir, "new", "false")} {
		if s.Run(t.Context()) == nil {
			t.Fatal("a pod that starts for the first time did not run its daemon")
		}
	}
	// The other daemon runs for several times the vacancy.
	const servedLooks = 100
	var looks atomic.Int32
	old.Served = func(context.Context) bool { return looks.Add(1) <= servedLooks }
	err := old.Run(t.Context())
	if err == nil || looks.Load() <= servedLooks {
		t.Errorf("got %v after %d looks", err, looks.Load())
	}
}

func TestAUIDIsNoPath(t *testing.T) {
	for _, uid := range []string{"", "../a", "a b", strings.Repeat("a", 200)} {
		if _, err := NewPod("/run", uid); err == nil {
			t.Errorf("accepted %q", uid)
		}
	}
}
