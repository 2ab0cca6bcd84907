package mlx5

import (
	"fmt"
	"slices"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
)

// behindBond accepts a bond that the card itself runs. It then has one verbs
// device, on the first member's PCI function, for all members. named is the
// member that was asked for, if one was.
func (m *machine) behindBond(bond, named rtnl.Summary) (Location, error) {
	members, err := m.members(bond)
	if err != nil {
		return Location{}, err
	}
	first := slices.IndexFunc(members, func(member rtnl.Summary) bool {
		_, ok := m.deviceOf(member)
		return ok
	})
	if first < 0 {
		return Location{}, m.whyNoBondPort(bond, members)
	}
	shared, _ := m.deviceOf(members[first])
	location, err := m.locate(shared, members[first])
	if err != nil {
		return Location{}, err
	}
	location.Interface, location.Index, location.MTU, location.Bond, location.named = bond.Name, bond.Index, bond.MTU, true, ""
	for _, member := range members {
		function, ok := m.functionAmong(shared.function.siblings(), member)
		if !ok || !m.sharesPort(member, location) {
			return Location{}, splitBondError(bond, members[first], member)
		}
		if function != shared.function {
			if err := whyNotTheCardsBond(bond, shared.function, function); err != nil {
				return Location{}, err
			}
		}
		if member.Index == named.Index {
			location.named = function
		}
	}
	return location, nil
}

// sharesPort reports whether a bond's member on the same card has no port of
// its own beside the bond's.
func (m *machine) sharesPort(member rtnl.Summary, bond Location) bool {
	device, ok := m.deviceOf(member)
	if !ok {
		return true
	}
	own, err := m.locate(device, member)
	return err == nil && device == bond.device && own.Port == bond.Port
}

// whyNotTheCardsBond looks for another reason why libibverbs lists no device on a member's
// function, as in a container that was given only the first one's node.
//
// The card's bond removes that function's device altogether (mlx5_rdma_supported in Linux).
// It forms only in three modes (mlx5_handle_changeupper_event), and with VFs only in
// switchdev mode (mlx5_lag_check_prereq).
func whyNotTheCardsBond(bond rtnl.Summary, first, other function) error {
	var sign string
	hasLegacyVFs := func(f function) bool { return f.has("virtfn0") && !f.isInSwitchdevMode() }
	switch {
	case !slices.Contains([]rtnl.BondMode{0, rtnl.ActiveBackup, rtnl.BalanceXOR, rtnl.LACP}, bond.BondMode):
		sign = "its mode is not active-backup, balance-xor or 802.3ad"
	case hasLegacyVFs(first) || hasLegacyVFs(other):
		sign = "a member has VFs in legacy mode"
	case other.auxiliary("multiport") != "":
		sign = "the card is in dual-port RoCE mode"
	case other.auxiliary("rdma") != "" || len(other.list("infiniband_verbs")) != 0:
		sign = other.name() + " has a verbs device of its own, which cannot be used from here"
	default:
		return nil
	}
	return fmt.Errorf("the card does not run %s %q, so a share of the flows would be missed: %s; %s", bond.Kind, bond.Name, sign, bondCure)
}
