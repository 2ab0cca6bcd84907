package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// foresee refuses a change that this machine rules out, before any NIC is touched. It passes over
// a setting that is as stored, so that what has happened to the machine since blocks no other change.
func (c comparison) foresee(d *difference, former nic.Spec, port foundPort) error {
	wanted, replaces := d.table.Spec, d.Action == control.ActionReplace
	if c.occasion == atStart && !replaces {
		return nil
	}
	changed := former.Differences(wanted)
	isNew := func(keys ...nic.Key) bool {
		return replaces || slices.ContainsFunc(keys, func(key nic.Key) bool { return slices.Contains(changed, key) })
	}
	// A mistyped name must not cost a NIC that works.
	const cure = "%w; to have the NIC wait for that, first remove it with `rdmatap down`"
	switch mayAppear := errors.Is(port.err, mlx5.ErrNotFound) || errors.Is(port.err, mlx5.ErrNotReady); {
	case port.err != nil && !mayAppear && isNew(nic.KeyParent):
		return nic.Cure(port.err, nic.KeyParent, "")
	case replaces && errors.Is(d.absent, errNoPort) && former.Parent != wanted.Parent:
		return nic.Cure(fmt.Errorf(cure, d.absent), nic.KeyParent, "")
	case replaces && errors.Is(d.absent, errNoNamespace):
		return nic.Cure(fmt.Errorf(cure, d.absent), nic.KeyNamespace, "")
	}
	var place, mtu, mac error
	if wanted.IsSocket() && isNew(nic.KeyVhostUser, nic.KeyVhostUserOwner) {
		place = c.checkSocket(wanted)
	} else if !wanted.IsSocket() && isNew(nic.KeyName, nic.KeyNamespace, nic.KeyIfName) {
		place = checkPlace(wanted)
	}
	if port.err == nil && isNew(nic.KeyMTU) {
		mtu = nic.CheckMTU(wanted.MTU, port.Interface, port.MTU)
	}
	if port.err == nil && isNew(nic.KeyMAC) {
		mac = c.checkMAC(wanted, port.Location)
	}
	return cmp.Or(place, mtu, mac)
}

// checkPlace fails if a TAP cannot have its name in its namespace. A TAP there may be adopted, or be about to go.
func checkPlace(s nic.Spec) error {
	given := namespace.Given(s.Namespace)
	file, err := given.Open()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return nic.Cure(fmt.Errorf("%s is no network namespace that can be used: name another, or remove it with `ip netns delete`", given.Path()), nic.KeyNamespace, "")
	}
	defer closeFiles(file)
	if link, err := rtnl.LinkIn(file, s.Link()); err == nil && link.Kind != "tun" {
		return nic.Cure(fmt.Errorf("the link %q exists there, and is no TAP: choose another name", s.Link()), nic.KeyIfName, "")
	}
	return nil
}

// checkMAC fails for a MAC that the port has, or a NIC that no file can take it from.
func (c comparison) checkMAC(s nic.Spec, port mlx5.Location) error {
	mac, named := s.OwnMAC()
	if !named {
		return nil
	}
	holder := store.Reservation{MAC: s.MAC, Port: portKey(port)}.Holder(c.dir)
	record, _ := store.Read(c.dir, holder) // It is zero for none.
	switch parent, _ := rtnl.LinkIn(nil, port.Interface); {
	case mac == parent.MAC:
		return nic.Cure(errors.New("that is the port's own MAC: choose another"), nic.KeyMAC, "")
	case !record.Declared && c.hasTAP(record) && (!s.IsSocket() || !record.Settings.IsSocket()):
		return nic.Cure(fmt.Errorf("the NIC %q has that MAC: choose another", holder), nic.KeyMAC, "")
	}
	return nil
}
