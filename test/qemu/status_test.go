//go:build qemu

package qemu

import (
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/test/rig"
)

// socket returns "vhost_user" of `show --json`.
func (h *host) socket(name string) nic.VhostUser {
	h.t.Helper()
	return *rig.Decode[rig.Status](h.t, h.MustCLI("show", name, "--json")).VhostUser
}

func (h *host) awaitState(name string, state nic.FrontEndState) {
	h.t.Helper()
	h.Eventually(name+" to be "+string(state), func() bool {
		status := h.Named(name).Status()
		return status.VhostUser.State == state && status.Carrier == (state == nic.Running)
	})
}

// awaitAnswer has the far end ask for the guest's MAC, and ping it.
func (h *host) awaitAnswer() {
	h.t.Helper()
	h.IP(h.Far, "neigh flush all")
	h.KeepPinging(h.Far, guestIP).Stop()
}
