package bridge

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// Examine implements [engine.NIC].
func (h hosted) Examine() []string {
	latest := h.report.Load()
	return slices.Concat(h.unlistedAddresses(latest), h.otherPort(latest), h.frontEnd.examine())
}

// otherPort tells of a NIC that has come out of a bond with its siblings, and not on the member that it names.
func (h hosted) otherPort(latest *report) []string {
	s, card := latest.status, h.group.options.Card
	if !s.Attached || slices.Contains([]string{s.Parent, s.Device, s.PCIAddress}, latest.spec.Parent) {
		return nil
	}
	named, namedErr := card.Find(latest.spec.Parent)
	if used, err := card.Find(s.Parent); namedErr != nil || err != nil || !used.IsBeside(named) {
		return nil
	}
	return []string{fmt.Sprintf("the NIC was given %q, and runs on the card's other port, %q, as after the end of their bond: to move it, remove it and make it again", latest.spec.Parent, s.Parent)}
}

// unlistedAddresses looks for those that only listen. They cause no refusal, since the TAP
// does not even get the ARP requests for them.
func (h hosted) unlistedAddresses(latest *report) []string {
	if latest.status.Guard != nic.GuardStrict || latest.rules == nil {
		return nil
	}
	addresses, _ := h.endpoint.Addresses() // the status tells of a TAP that cannot be read
	var unlisted []string
	for _, ip := range policy.IPs(addresses) {
		if ip.Is4() && !latest.rules.MayHave(ip.As4(), false) && len(unlisted) < pump.RefusalsPerReason {
			unlisted = append(unlisted, ip.String())
		}
	}
	if len(unlisted) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("the TAP was not given %s, and cannot use that (%s)", strings.Join(unlisted, ", "), flagFor(latest.spec, nic.KeyAllow, unlisted...))}
}
