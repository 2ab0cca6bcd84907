package daemonset

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// needed are the daemon's capabilities, as docs/security.md lists them.
var needed = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_NET_BROADCAST, unix.CAP_IPC_LOCK, unix.CAP_SYS_ADMIN}

// DropCapabilities gives up all that the daemon does not need. The container is
// privileged only to open the card's device, and Kubernetes ignores the list of
// capabilities of such a container.
//
// Each thread has capabilities of its own. So if there were any to give up, the
// program starts anew from this thread, and the call does not return.
func DropCapabilities() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	dropped := false
	for capability := uintptr(0); ; capability++ {
		held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) {
			break // It is past the kernel's last.
		}
		if err == nil && held == 1 && !slices.Contains(needed, capability) {
			err, dropped = unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0), true
		}
		if err != nil {
			return fmt.Errorf("give up capability %d: %w", capability, err)
		}
	}
	if !dropped {
		return nil
	}
	// Root's next program gets the bounding set and the inheritable one: capabilities(7).
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	err := unix.Capget(&header, &sets[0])
	if err == nil {
		sets[0].Inheritable, sets[1].Inheritable = 0, 0
		err = unix.Capset(&header, &sets[0])
	}
	if err != nil {
		return fmt.Errorf("clear the inheritable capabilities: %w", err)
	}
	self, err := os.Executable()
	if err == nil {
		err = unix.Exec(self, os.Args, os.Environ())
	}
	return fmt.Errorf("start again with fewer capabilities: %w", err)
}
