package bridge

import (
	"errors"
	"fmt"
	"maps"
	"net"

	"github.com/rdmatap/rdmatap/internal/linkmon"
	"github.com/rdmatap/rdmatap/internal/parent"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// uplink is the parent: the port's own interface, and what we hold on it. The
// card's rules only sort the frames that reach its PCI function; on a VF it is
// the parent's address lists that let them in.
type uplink struct {
	links  *linkmon.Monitor
	netdev *parent.Parent
	watch  *netlinkwatch.Watcher
	state  netlinkwatch.Snapshot
}

func (b *Bridge) openUplink(location mlx5.Location) (err error) {
	u := new(uplink)
	if u.links, err = linkmon.New(); err != nil {
		return err
	}
	if u.netdev, err = parent.Open(u.links, location.Index, nil); err != nil {
		u.links.Close()
		return err
	}
	if u.watch, err = netlinkwatch.Watch(location.Index); err != nil {
		_ = u.netdev.Close()
		u.links.Close()
		return err
	}
	b.uplink, b.location, b.unusable = u, location, nil
	if u.state = <-u.watch.Changes(); u.state.Gone {
		_ = b.closeUplink()
		return fmt.Errorf("%w: %q has just been removed", mlx5.ErrNotFound, location.Interface)
	}
	b.parentChanged(u.state)
	return nil
}

func (b *Bridge) closeUplink() error {
	u := b.uplink
	if u == nil {
		return nil
	}
	b.uplink = nil
	defer u.links.Close()
	return errors.Join(u.watch.Close(), u.netdev.Close())
}

// claimAll claims the addresses of a filter, and returns why for each that is
// not ours to steer. The parent's own is among them unless takeParent is set.
func (u *uplink) claimAll(filter mlx5.Filter, takeParent bool) (map[mlx5.MAC]error, error) {
	refused := map[mlx5.MAC]error{}
	for _, mac := range addressesOf(filter) {
		var err error
		if takeParent && mac == u.state.MAC {
			_, err = u.netdev.TakeOver()
		} else {
			err = u.netdev.Claim(mac)
		}
		if err != nil {
			refused[mac] = err
		}
	}
	conflicts, err := u.netdev.Conflicts()
	maps.Copy(refused, conflicts)
	return refused, err
}

// register asks for the classes of frames that the installed filter uses, and
// gives up the addresses that it does not.
func (u *uplink) register(filter mlx5.Filter) error {
	return errors.Join(u.netdev.SetAllMulticast(filter.Multicast), u.netdev.SetPromiscuous(filter.Promiscuous),
		u.netdev.KeepOnly(addressesOf(filter)))
}

func describeRefusal(mac mlx5.MAC, why error) string {
	return fmt.Sprintf("%s is not steered to the TAP, and will be tried again: %v", net.HardwareAddr(mac[:]), why)
}
