package daemon

import (
	"fmt"
	"os"
	"sync"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"
)

// notifier tells systemd how the daemon is doing. Without $NOTIFY_SOCKET it does nothing.
type notifier struct {
	log *zap.Logger
	// watchdog is systemd's timeout, or 0 for none.
	watchdog time.Duration
	stop     chan struct{}

	mu sync.Mutex
	// status is empty before the daemon is ready, and once it has stopped.
	status string
}

// isSupervised reports whether systemd, or the DaemonSet's supervisor, has started this process.
func isSupervised() bool { return os.Getenv("NOTIFY_SOCKET") != "" }

func newNotifier(log *zap.Logger) *notifier {
	watchdog, err := sd.SdWatchdogEnabled(false)
	if err != nil {
		log.Warn("not feeding systemd's watchdog", zap.Error(err))
	}
	return &notifier{log: log, watchdog: watchdog, stop: make(chan struct{})}
}

// becomeMain makes this the unit's main process, so that the unit outlives the
// one before. systemd tells the watchdog's timeout only to a process that it
// started as such, so any other needs its predecessor's.
func (n *notifier) becomeMain(watchdog time.Duration) {
	if n.watchdog == 0 {
		n.watchdog = watchdog
	}
	n.send(fmt.Sprint("MAINPID=", os.Getpid()))
}

// ready reports readiness, with or without carrier, and feeds the watchdog for as
// long as nothing is stuck.
func (n *notifier) ready(status string, stuckFor func() time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.status = status
	if n.send(sd.SdNotifyReady+"\nSTATUS="+status) && n.watchdog > 0 {
		go n.feedWatchdog(n.watchdog, stuckFor)
	}
}

// progress keeps systemd from giving up on a start or a reload that makes many NICs.
func (n *notifier) progress() {
	const longestStep = time.Minute
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.status == "" {
		n.send(fmt.Sprint(sd.SdNotifyWatchdog, "\nEXTEND_TIMEOUT_USEC=", longestStep.Microseconds()))
	}
}

// feedWatchdog looks four times in each timeout, so that a thread that merely
// had to wait for a CPU does not cost a restart.
func (n *notifier) feedWatchdog(timeout time.Duration, stuckFor func() time.Duration) {
	ticker := time.NewTicker(max(timeout/4, time.Millisecond))
	defer ticker.Stop()
	for wasStuck := false; ; {
		stuck := stuckFor() != 0
		if !stuck {
			n.send(sd.SdNotifyWatchdog)
		} else if !wasStuck {
			n.log.Warn("a worker or the control loop is stuck; not feeding systemd's watchdog until it moves on")
		}
		wasStuck = stuck
		select {
		case <-ticker.C:
		case <-n.stop:
			return
		}
	}
}

func (n *notifier) update(status string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.status != "" && status != n.status {
		n.status = status
		n.send("STATUS=" + status)
	}
}

// stopNotifying ends the status updates and the watchdog's feeding, without telling
// systemd that the unit is stopping. After a hand-over it is not.
func (n *notifier) stopNotifying() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.status = ""
	close(n.stop)
}

func (n *notifier) stopping() {
	n.stopNotifying()
	n.send(sd.SdNotifyStopping)
}

func (n *notifier) send(state string) bool {
	sent, err := sd.SdNotify(false, state)
	if err != nil {
		n.log.Warn("cannot notify systemd", zap.Error(err))
	}
	return sent
}
