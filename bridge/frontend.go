package bridge

import (
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// frontEnd owns what a NIC that is a vhost-user socket knows of the other side. A TAP's is nil.
type frontEnd struct {
	socket endpoint.Socket
	log    *eventlog.Log
	// latest is read before the link, so the round has acted on all that it says.
	latest endpoint.FrontEnd
	// claimRetry hurries the claim of a MAC that a migration's source is about to give up.
	claimRetry retry
}

func socketConfig(s nic.Spec, log *eventlog.Log) endpoint.SocketConfig {
	failed := func(err error) { log.Failure("trouble with a front end", err) }
	return endpoint.SocketConfig{Path: s.VhostUser, Client: s.VhostUserClient, Owner: s.VhostUserOwner, Failed: failed}
}

func (f *frontEnd) observe() {
	if f == nil {
		return
	}
	former := f.latest.State
	if f.latest = f.socket.FrontEnd(); former != "" && former != f.latest.State {
		f.log.State("front end: "+string(f.latest.State), zap.Int("queue_pairs", f.latest.QueuePairs))
	}
}

// awaitMAC takes the refusal of the NIC's own MAC, or nil.
func (f *frontEnd) awaitMAC(refusal error) {
	if f != nil {
		f.claimRetry.after(refusal)
	}
}

// problems lists what is wrong with a guest. absence says why there is none, which needs no line in the log.
func (f *frontEnd) problems(own mlx5.MAC, mtu int, allowed nic.Allowed) (problems []error, absence error) {
	if f == nil {
		return nil, nil
	}
	problems = slices.Clone(f.latest.Faults)
	if stranger := f.latest.Stranger; stranger != (mlx5.MAC{}) && !slices.Contains(allowed.MACs, stranger) {
		err := fmt.Errorf("the guest sends from the MAC %s, and the NIC's is %s: start the virtual machine with that, or make the NIC with the guest's",
			nic.MACString(stranger), nic.MACString(own))
		problems = append(problems, nic.Cure(err, nic.KeyMAC, nic.MACString(stranger)))
	}
	if asked := f.latest.GuestMTU; asked > mtu {
		err := fmt.Errorf("the front end gives its guest an MTU of %d, above the NIC's %d: lower its host_mtu, or raise the parent's and the NIC's", asked, mtu)
		problems = append(problems, nic.Cure(err, nic.KeyMTU, fmt.Sprint(asked)))
	}
	return problems, f.latest.Absence
}

func (f *frontEnd) describe(s *nic.Status) {
	if f != nil {
		s.VhostUser, s.Foreign = new(f.latest.VhostUser), false
	}
}

// freeze and thaw enclose a hand-over. They must not run on the loop, since a front end can hold them up.
func (f *frontEnd) freeze() error {
	if f == nil {
		return nil
	}
	return f.socket.Freeze()
}

func (f *frontEnd) thaw() {
	if f != nil {
		f.socket.Thaw()
	}
}

func (f *frontEnd) examine() []string {
	if f == nil {
		return nil
	}
	if err := f.socket.CheckPath(); err != nil {
		return []string{err.Error()}
	}
	return nil
}
