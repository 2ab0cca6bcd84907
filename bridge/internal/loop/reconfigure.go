package loop

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rdmatap/rdmatap/internal/setting"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Reconfigure changes a running NIC without losing a frame. After an error it is as before.
func (n *NIC) Reconfigure(config Config) error {
	if err := config.Workers.Check(); err != nil {
		return err
	}
	defer n.routing.Settle()
	return n.call(func() error {
		if err := n.checkChange(config); err != nil {
			return err
		}
		old := n.config
		err := n.change(config)
		if err != nil {
			// The old settings worked a moment ago. The MTU is changed last, so it needs
			// no undoing.
			old.MTU = 0
			err = errors.Join(err, n.change(old))
		}
		n.tapTouched.Store(true)
		n.converge()
		// Once each worker has ended its round, none uses the former settings.
		for _, r := range n.readers {
			r.thread.Do(func() {})
		}
		return err
	})
}

// checkChange refuses what cannot change while the NIC runs.
func (n *NIC) checkChange(c Config) error {
	old := &n.config
	if n.phase == joining {
		return errors.New("the NIC is being taken over from another process: try again when that is done")
	}
	for _, field := range []struct {
		name    setting.Name
		what    string
		changed bool
	}{
		{setting.Parent, "parent", c.Parent != old.Parent},
		{setting.InstanceName, "name", c.Name != old.Name && c.Name != n.name},
		{setting.Link, "link's name", c.Link != old.Link},
		{setting.Namespace, "namespace", c.Namespace != old.Namespace},
		{setting.MAC, "MAC", !slices.Equal(c.MAC, old.MAC) || c.TakeParentMAC != old.TakeParentMAC},
		{setting.Persist, "persistence", c.Persist != old.Persist},
		{setting.Addresses, "addresses", !slices.Equal(c.Addresses, old.Addresses)},
		{setting.Gateways, "gateways", !slices.Equal(c.Gateways, old.Gateways)},
	} {
		if field.changed {
			return setting.Cure(fmt.Errorf("the %s of a running NIC cannot be changed: replace the NIC", field.what), field.name, "")
		}
	}
	if c.MTU != old.MTU {
		return checkMTU(c.MTU, n.port.location)
	}
	return nil
}

// change applies the settings that differ, starting with those most likely to fail.
// n.config says at all times what is in place.
func (n *NIC) change(c Config) error {
	if c.Port != n.config.Port || !c.Workers.equal(n.config.Workers) {
		if err := n.changeQueues(c.Port, c.Workers); err != nil {
			return err
		}
	}
	if c.NoOffload != n.config.NoOffload {
		if err := n.tap.SetOffload(!c.NoOffload); err != nil {
			return err
		}
		n.config.NoOffload = c.NoOffload
	}
	if c.MTU != 0 && c.MTU <= n.port.parentLink.MTU {
		if err := n.setWantedMTU(c.MTU); err != nil {
			return err
		}
		n.config.MTU = c.MTU
	}
	n.config.Trust, n.config.RateIn, n.config.RateOut = c.Trust, c.RateIn, c.RateOut
	n.config.NoPolicyRouting = c.NoPolicyRouting
	n.watch.SetDetail(detail(c.Trust))
	// If this reading fails, the next event or poll causes another.
	_ = n.readTAP()
	return nil
}

func (n *NIC) changeQueues(port mlx5.Config, workers Workers) error {
	if n.port.state != portAttached {
		return fmt.Errorf("%w: change the queues when it is back", mlx5.ErrGone)
	}
	oldPort, oldWorkers, oldQueues := n.config.Port, n.config.Workers, n.queues
	n.config.Port, n.config.Workers = port, workers
	err := n.makeQueues(n.installed)
	if n.queues == oldQueues {
		n.config.Port, n.config.Workers = oldPort, oldWorkers
	}
	if err != nil {
		return err
	}
	n.recovery.tooLarge = 0
	return n.growTAP()
}
