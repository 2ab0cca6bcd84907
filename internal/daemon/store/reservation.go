package store

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/log/quote"
)

const reservationSuffix = ".mac"

// Reservation keeps a MAC on a port for one NIC, so that no tenant gets it
// while the NIC is stopped or has no rules. It is a symbolic link to the
// NIC's name, which counts while that name is claimed or its record agrees.
type Reservation struct {
	MAC string `json:"mac"`
	// Port is a name for the port that outlasts renames and driver reloads.
	Port string `json:"port"`
	// Shared is set for a vhost-user NIC. Those may have one MAC, so that a guest can migrate
	// between them. The link then names any of them.
	Shared bool `json:"shared,omitempty"`
}

func (r Reservation) path(dir control.Dir) string {
	return filepath.Join(string(dir), url.PathEscape(r.MAC+"@"+r.Port)+reservationSuffix)
}

// Holder names the NIC that has the reservation, or is empty. For a free
// MAC that takes one system call.
func (r Reservation) Holder(dir control.Dir) string {
	name, err := os.Readlink(r.path(dir))
	if err != nil {
		return ""
	}
	record, err := Read(dir, name)
	if err == nil && record.Reservation.path(dir) == r.path(dir) && !record.Transient || IsClaimed(dir, name) {
		return name
	}
	return ""
}

// Take reserves the MAC for a NIC, unless another has it whose TAP locate still finds.
func (r Reservation) Take(dir control.Dir, name string, locate func(Record) (*Whereabouts, error)) error {
	err := os.Symlink(name, r.path(dir))
	if !errors.Is(err, fs.ErrExist) {
		return dir.Explain(err)
	}
	if holder, _ := os.Readlink(r.path(dir)); holder == name {
		return nil
	}
	if holder := r.Holder(dir); r.isSharedWith(dir, holder) {
		return nil
	} else if holder != "" && !forgetIfGone(dir, holder, locate) {
		return r.refusal(dir, holder, locate)
	}
	// Of those who find the link stale, only one may replace it.
	unlock, err := lockDirectory(dir)
	if err != nil {
		return dir.Explain(err)
	}
	defer unlock()
	if holder := r.Holder(dir); r.isSharedWith(dir, holder) {
		return nil
	} else if holder != "" {
		return r.refusal(dir, holder, locate)
	}
	if err := removeIfThere(r.path(dir)); err != nil {
		return dir.Explain(err)
	}
	return dir.Explain(os.Symlink(name, r.path(dir)))
}

func (r Reservation) isSharedWith(dir control.Dir, holder string) bool {
	record, err := Read(dir, holder)
	return r.Shared && err == nil && record.Settings.IsSocket()
}

// refusal names the holder as its user knows it. One that is about to end is worth waiting for.
func (r Reservation) refusal(dir control.Dir, holder string, locate func(Record) (*Whereabouts, error)) error {
	record, _ := Read(dir, holder) // Without a record only its name is known.
	who, cure := fmt.Sprintf("the NIC %q", holder), fmt.Sprintf("remove that with `rdmatap down %s`", quote.ForShell(holder))
	if record.Owner != (control.Owner{}) {
		who = fmt.Sprintf("%s, on the network %q (%s)", describeOwner(record.Owner), record.Owner.Network, who)
	}
	switch {
	case record.Served && isLosingItsTAP(record, locate):
		return fmt.Errorf("the MAC %s is still in use by %s, whose namespace or link has been deleted: %s, or %w", r.MAC, who, cure, control.ErrTryAgain)
	case record.Owner != (control.Owner{}):
		return fmt.Errorf("the MAC %s is in use by %s: stop that, or choose another MAC", r.MAC, who)
	}
	return fmt.Errorf("the MAC %s is in use by %s, running or stopped: %s, or choose another MAC", r.MAC, who, cure)
}

func describeOwner(o control.Owner) string {
	switch {
	case o.PodName == "" && o.IfName == "":
		return fmt.Sprintf("the container with Docker's endpoint %.12q", o.ContainerID)
	case o.PodName == "":
		return fmt.Sprintf("the container %q", o.ContainerID)
	case o.PodNamespace == "":
		return fmt.Sprintf("the container %q", o.PodName)
	}
	return fmt.Sprintf("the pod %q", o.PodNamespace+"/"+o.PodName)
}

// isLosingItsTAP reports whether a TAP has gone or is about to. The kernel deletes a
// namespace's links some time after its name has gone, and the daemon hears of that later still.
func isLosingItsTAP(record Record, locate func(Record) (*Whereabouts, error)) bool {
	if given := record.Settings.Namespace; given != "" {
		if id, err := namespace.Given(given).ID(); err != nil || id != record.Namespace {
			return true
		}
	}
	left, err := locate(record)
	if left != nil && record.Settings.AwaitsMove { // Docker keeps a path to each namespace that it uses.
		_, reachable := left.Setting()
		return !reachable
	}
	return err == nil && left == nil
}

// Free ends a NIC's reservation, if it has that one. A shared one passes to the next NIC.
func (r Reservation) Free(dir control.Dir, name string) error {
	if holder, _ := os.Readlink(r.path(dir)); holder != name {
		return nil
	}
	if err := removeIfThere(r.path(dir)); err != nil || !r.Shared {
		return dir.Explain(err)
	}
	records, _ := List(dir) // Those that can be read will do.
	for _, heir := range records {
		if heir.Reservation == r && heir.Name != name && (!heir.Transient || IsClaimed(dir, heir.Name)) {
			_ = os.Symlink(heir.Name, r.path(dir)) // It fails if another has been quicker.
		}
	}
	return nil
}

// forgetIfGone forgets a stopped NIC whose TAP no longer exists.
func forgetIfGone(dir control.Dir, name string, locate func(Record) (*Whereabouts, error)) bool {
	claim, err := SeatOf(dir, name).Claim()
	if err != nil {
		return false
	}
	defer func() { _ = claim.Release() }()
	record, err := Read(dir, name)
	if err != nil {
		return true
	}
	left, err := locate(record)
	return err == nil && left == nil && ForgetTAP(dir, record) == nil
}

// sweepReservations frees those of a NIC that its record does not name, as
// a process that was killed leaves them.
func sweepReservations(dir control.Dir, name string) {
	record, _ := Read(dir, name) // Without a record it keeps none.
	entries, _ := os.ReadDir(string(dir))
	for _, entry := range entries {
		path := filepath.Join(string(dir), entry.Name())
		if !strings.HasSuffix(path, reservationSuffix) || path == record.Reservation.path(dir) {
			continue
		}
		if holder, _ := os.Readlink(path); holder == name {
			_ = os.Remove(path) // One that is left holds only while the name is claimed.
		}
	}
}

func lockDirectory(dir control.Dir) (unlock func(), err error) {
	const patience = 2 * time.Second
	fd, err := unix.Open(string(dir), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return func() { unix.Close(fd) }, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || time.Since(start) > patience {
			unix.Close(fd)
			return nil, fmt.Errorf("lock it: %w", err)
		}
	}
}
