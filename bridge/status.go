package bridge

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

const (
	featureTCPMerging = "tcp-merging"
	featureUDPMerging = "udp-merging"
)

// report is the outcome of a round, for other goroutines.
type report struct {
	status   nic.Status
	applied  nic.Applied
	standing nic.Standing
	// spec and rules are the guard's. rules is nil without one.
	spec  nic.Spec
	rules *guard.Rules
}

// Status returns the state as of the latest change. It never waits for the card.
func (b *Bridge) Status() Status {
	latest := b.report.Load()
	s := latest.status
	for _, list := range []*[]string{&s.Features, &s.Fallbacks, &s.RSS, &s.Rules, &s.Problems, &s.SteeredMACs, &s.Groups} {
		*list = append([]string{}, *list...)
	}
	if s.VhostUser != nil {
		s.VhostUser = new(*s.VhostUser)
		s.VhostUser.Features = slices.Clone(s.VhostUser.Features)
	}
	b.refusals.addTo(&s, latest.spec)
	// A worker may have stopped merging since.
	merging := b.queues.pump.Merging()
	s.Features = slices.DeleteFunc(s.Features, func(name string) bool {
		return name == featureTCPMerging && !merging.TCP || name == featureUDPMerging && !merging.UDP
	})
	s.LastError, s.LastErrorTime = b.log.LastFailure()
	if text, when := b.port.log.LastFailure(); when.After(s.LastErrorTime) {
		s.LastError, s.LastErrorTime = text, when
	}
	return s
}

func (b *Bridge) publish(plan *policy.Plan, roundErr error) {
	l, location, s := b.link, &b.port.location, nic.NewStatus(b.spec)
	s.Link, s.Index, s.Namespace, s.Foreign = l.Name, l.Index, l.Namespace, l.Foreign
	s.MAC, s.MTU, s.Up, s.Carrier, s.Persistent = nic.MACString(l.MAC), l.MTU, l.Up, l.given.Carrier, l.persistent
	s.Parent, s.Device, s.Port, s.PCIAddress = location.Interface, location.Device, int(location.Port), location.PCIAddress
	s.Promiscuous, s.SpeedMbps = b.queues.installed.Promiscuous, b.port.cable.Mbps
	s.Guard, s.SteeredMACs = b.tenant.level, macStrings(b.queues.installed.Unicast)
	s.Groups, s.AllMulticast = macStrings(b.groups.latest.Joined), b.groups.latest.All || b.groups.latest.MaybeAll
	s.Problems = b.describeProblems(plan, roundErr)
	b.frontEnd.describe(&s)
	if b.queues.set != nil && b.queues.send.set != nil {
		b.describeQueues(&s)
	}
	if now := (&report{s, l.given.Applied, b.tenant.standing(), b.spec, b.tenant.rules}); !reflect.DeepEqual(now, b.report.Swap(now)) {
		b.changed.Raise()
	}
}

func macStrings(macs []mlx5.MAC) (texts []string) {
	for _, mac := range macs {
		texts = append(texts, nic.MACString(mac))
	}
	return texts
}

// describeProblems lists all that is asked for and not done. It also logs the
// problems that have no log line of their own.
func (b *Bridge) describeProblems(plan *policy.Plan, roundErr error) []string {
	describe := func(errs ...error) (texts []string) {
		for _, err := range errs {
			if err != nil {
				texts = append(texts, b.log.Describe(err))
			}
		}
		return texts
	}
	problems := slices.Concat(plan.Problems, b.addresses.problems(b.spec, b.link.MTU), b.port.problems(), []error{b.macs.placeProblem(), b.reachProblem()})
	if b.spec.KeepFCS {
		problems = append(problems, b.port.checkFCS())
	}
	ofGuest, absence := b.frontEnd.problems(b.link.MAC, b.link.MTU, b.tenant.allowed)
	logged := describe(append(problems, ofGuest...)...)
	b.log.Problems(logged)

	others := append(plan.Stops, b.queues.problem(), absence)
	if err := errors.Join(roundErr, b.port.roundErr); err != nil {
		others = append(others, fmt.Errorf("%s: %w", retrying, err))
	}
	return slices.Concat(logged, describe(others...))
}

func (b *Bridge) describeQueues(s *nic.Status) {
	receive, send := b.queues.describe(s)
	s.MaxFrame = b.maxFrame
	if taps := len(b.endpoint.Queues()); taps < s.Queues && b.phase == running {
		s.Fallbacks = append(s.Fallbacks, fmt.Sprintf("sending from %d of %d queues: this TAP cannot get more queues while it is in use", taps, s.Queues))
	}
	merging, offloads := b.queues.pump.Merging(), b.link.offloads
	for _, feature := range []struct {
		name string
		used bool
	}{
		{"striding", receive.Striding},
		{"cqe-compression", receive.Compression},
		{"checksum", send.Checksum && offloads.Checksum},
		{"lso", send.MaxLSOPayload != 0 && offloads.TSO},
		{"udp-lso", send.UDPLSO && offloads.USO},
		{"tunnel-lso", send.TunnelLSO && offloads.Tunnel},
		{"uso", offloads.USO},
		{"tunnel-gso", offloads.Tunnel},
		{featureTCPMerging, merging.TCP},
		{featureUDPMerging, merging.UDP},
		{"back-pressure", b.link.tap.Facts().BackPressure},
		{"loopback", send.Loopback && b.port.reach.problem(b.port.location) == nil && !b.port.places.placeless[b.link.MAC]},
		{"keep-fcs", b.queues.made.KeepFCS},
		{"rx-end-padding", b.queues.made.EndPadding},
		{"busy-poll", b.queues.set.crew.busyPoll},
	} {
		if feature.used {
			s.Features = append(s.Features, feature.name)
		}
	}
}
