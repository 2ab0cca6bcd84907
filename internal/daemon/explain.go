package daemon

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/doctor"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// explain adds the likely causes to an error from making queues.
func (l *launcher) explain(err error, s nic.Spec) error {
	err = doctor.Explain(err, s.Parent, l.role.profile().CardConfig(s))
	// Those queues may fit the limit by themselves, and not beside the process's others.
	if !errors.Is(err, unix.ENOMEM) || errors.Is(err, mlx5.ErrMemlock) || len(l.nics.all()) == 0 {
		return err
	}
	limit, applies := doctor.MemlockLimit()
	if !applies {
		return err
	}
	return errors.Join(err, fmt.Errorf("the daemon's memlock limit of %d KiB must have room for these queues beside all that it has already: "+
		"raise it (shell: ulimit -l; systemd: LimitMEMLOCK=), or grant CAP_IPC_LOCK", limit>>10))
}
