package daemon

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/endpoint/vhostuser"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// checkSocketPath keeps a vhost-user socket from the path of another NIC that is not excused, running or
// stopped. It also keeps it out of the run directory, where it would be taken for a daemon's.
func (l *launcher) checkSocketPath(s nic.Spec, excused func(store.Record) bool) error {
	if !s.IsSocket() {
		return nil
	}
	if isSameDirectory(string(l.dir), filepath.Dir(s.VhostUser)) {
		return nic.Cure(fmt.Errorf("%q is the run directory, which is only for rdmatap: put the socket elsewhere, such as in /run/rdmatap-vhost", l.dir), nic.KeyVhostUser, "")
	}
	records, _ := store.List(l.dir) // Those that can be read will do.
	for _, other := range records {
		path := other.Settings.VhostUser
		isSame := filepath.Base(path) == filepath.Base(s.VhostUser) && isSameDirectory(filepath.Dir(path), filepath.Dir(s.VhostUser))
		if isSame && other.Name != s.Name && !excused(other) && (!other.Transient || store.IsClaimed(l.dir, other.Name)) {
			return nic.Cure(fmt.Errorf("the NIC %q has the socket %q: choose another path", other.Name, path), nic.KeyVhostUser, "")
		}
	}
	return nil
}

func isSameDirectory(a, b string) bool {
	first, _ := os.Stat(a) // One that is missing is like no other.
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

// checkSocket is for a declared NIC. The file decides on the sockets of the others that it has declared.
func (c comparison) checkSocket(s nic.Spec) error {
	isDeclared := false
	err := c.checkSocketPath(s, func(other store.Record) bool {
		isDeclared = isDeclared || other.Declared
		return other.Declared
	})
	if err != nil {
		return err
	}
	stored, _ := store.Read(c.dir, s.Name) // It is zero for a new NIC.
	return vhostuser.Check(s, isDeclared || stored.Settings.VhostUser == s.VhostUser)
}
