package daemonset

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
)

// PodVariable names the environment variable that holds the pod's UID.
const PodVariable = "POD_UID"

// Pod is one pod of the DaemonSet. Its files are in the run directory, which all
// pods of a node share, and which a reboot empties.
type Pod struct{ dir, uid string }

var validUID = regexp.MustCompile(`^[\w-]{1,40}$`)

// NewPod checks a pod's UID.
func NewPod(runDir, uid string) (Pod, error) {
	if !validUID.MatchString(uid) {
		return Pod{}, fmt.Errorf("%s is %.50q: set it to the pod's metadata.uid", PodVariable, uid)
	}
	return Pod{dir: filepath.Join(runDir, "pods"), uid: uid}, nil
}

// freeSocket returns the address of one of the pod's sockets, and removes what
// an earlier container left there.
func (p Pod) freeSocket(suffix string) (*net.UnixAddr, error) {
	path := filepath.Join(p.dir, p.uid+suffix)
	err := os.Remove(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &net.UnixAddr{Name: path}, nil
}

func (p Pod) listenForNotifications() (*net.UnixConn, error) {
	address, err := p.freeSocket(notifySuffix)
	if err != nil {
		return nil, err
	}
	return net.ListenUnixgram("unixgram", address)
}

const notifySuffix, readySuffix = ".notify", ".ready"

// runsDaemon is true while the pod listens for its daemon's notifications.
func (p Pod) runsDaemon() bool {
	conn, err := net.Dial("unixgram", filepath.Join(p.dir, p.uid+notifySuffix))
	return err == nil && conn.Close() == nil
}

// announceReady makes Ready succeed until the listener is closed. Unlike a file,
// a socket cannot outlive a container that is killed.
func (p Pod) announceReady() (net.Listener, error) {
	address, err := p.freeSocket(readySuffix)
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			probe, err := listener.Accept()
			if err != nil {
				return
			}
			probe.Close()
		}
	}()
	return listener, nil
}

// Ready fails unless this pod's own daemon has the NICs. Asking the control
// socket would not do: the old pod answers there, and Kubernetes would delete it
// before it had handed over.
func (p Pod) Ready() error {
	conn, err := net.Dial("unix", filepath.Join(p.dir, p.uid+readySuffix))
	if err != nil {
		return fmt.Errorf("this pod's daemon is not serving: %w", err)
	}
	return conn.Close()
}
