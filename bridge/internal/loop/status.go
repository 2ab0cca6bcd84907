package loop

import (
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/internal/setting"
)

// Status has the fields of bridge.Status, which describes them.
type Status struct {
	Name, Link            string
	Index                 int
	Namespace             uint64
	Foreign               bool
	MAC                   string
	MTU                   int
	Up, Carrier           bool
	Promiscuous           bool
	SpeedMbps             int
	Trust                 string
	Persistent            bool
	MaxRateIn, MaxRateOut uint64

	Parent, Device           string
	Port                     int
	PCIAddress               string
	Attached                 bool
	Firmware, Mode           string
	Features, Fallbacks      []string
	Queues                   int
	RxQueueSize, TxQueueSize int
	RSS                      []string
	VLAN                     uint16
	MaxFrame, PinnedBytes    int
	Rules                    []string

	Problems      []string
	LastError     string
	LastErrorTime time.Time
}

const (
	featureTCPMerging = "tcp-merging"
	featureUDPMerging = "udp-merging"
)

// Status returns the state as of the latest round. It never waits for the loop.
func (n *NIC) Status() Status {
	s := *n.status.Load()
	for _, list := range []*[]string{&s.Features, &s.Fallbacks, &s.RSS, &s.Rules, &s.Problems} {
		*list = append([]string{}, *list...)
	}
	// A worker may have stopped merging since.
	merging := n.pump.Merging()
	s.Features = slices.DeleteFunc(s.Features, func(name string) bool {
		return name == featureTCPMerging && !merging.TCP || name == featureUDPMerging && !merging.UDP
	})
	s.LastError, s.LastErrorTime = n.log.LastFailure()
	if text, when := n.port.log.LastFailure(); when.After(s.LastErrorTime) {
		s.LastError, s.LastErrorTime = text, when
	}
	return s
}

// publish makes the outcome of a round the NIC's status.
func (n *NIC) publish(plan *policy.Plan, roundErr error) {
	link, location := &n.link, &n.port.location
	s := &Status{
		Name: n.name, Link: link.Name, Index: link.Index, Namespace: link.Namespace, Foreign: link.Foreign,
		MAC: net.HardwareAddr(link.MAC[:]).String(), MTU: link.MTU, Up: link.Up,
		Carrier: n.carrier, Promiscuous: n.installed.Promiscuous, SpeedMbps: n.mbps,
		Trust: n.config.Trust.String(), Persistent: n.persistent || n.above.sheltered,
		MaxRateIn: uint64(n.config.RateIn), MaxRateOut: uint64(n.config.RateOut),
		Parent: location.Interface, Device: location.Device, Port: int(location.Port), PCIAddress: location.PCIAddress,
		Problems: n.describeProblems(plan, roundErr),
	}
	if n.queues != nil && n.port.base != nil {
		n.describeQueues(s)
	}
	if reflect.DeepEqual(s, n.status.Swap(s)) {
		return
	}
	select {
	case n.changed <- struct{}{}:
	default:
	}
}

// describeProblems lists all that is asked for and not done. It also logs the
// problems that have no log line of their own.
func (n *NIC) describeProblems(plan *policy.Plan, roundErr error) []string {
	describe := func(errs ...error) (texts []string) {
		for _, err := range errs {
			if err != nil {
				texts = append(texts, n.log.Describe(err))
			}
		}
		return texts
	}
	logged := describe(slices.Concat(plan.Problems, []error{n.warnings.addressErr, n.checkFCS()}, n.port.problems(), n.routingProblems())...)
	n.log.Problems(logged)

	others := plan.Stops
	if err := errors.Join(roundErr, n.port.err); err != nil {
		others = append(others, fmt.Errorf("%s: %w", retrying, err))
	}
	if stuck := n.stuck.Load(); stuck != nil {
		others = append(others, *stuck)
	}
	return slices.Concat(logged, describe(others...))
}

func (n *NIC) routingProblems() (problems []error) {
	for _, err := range n.routing.Problems() {
		problems = append(problems, setting.Cure(fmt.Errorf("%w; or do the routing yourself", err), setting.NoPolicyRouting, ""))
	}
	return problems
}

// checkFCS reports an error if the NIC keeps the FCS and the port may write a time
// stamp over it.
func (n *NIC) checkFCS() error {
	if !n.config.Port.KeepFCS || n.port.state != portAttached {
		return nil
	}
	kept, err := n.port.location.KeepsFCS()
	if err != nil {
		return fmt.Errorf("cannot tell whether the port keeps the FCS: %w", err)
	} else if kept {
		return nil
	}
	err = fmt.Errorf("the last four bytes of a frame may be a time stamp and not its FCS: turn rx-fcs on for %q with `ethtool -K`", n.port.location.Interface)
	return setting.Cure(err, setting.KeepFCS, "")
}

func (n *NIC) describeQueues(s *Status) {
	base := n.port.base
	receive, send := n.queues.port.Features(), base.port.Features()
	s.Attached, s.Firmware, s.Mode = true, receive.Firmware, receive.Mode.String()
	s.Queues, s.RxQueueSize, s.TxQueueSize = receive.Queues, receive.RxQueueSize, send.TxQueueSize
	s.RSS = strings.FieldsFunc(receive.RSS.String(), func(r rune) bool { return r == ',' })
	s.VLAN, s.MaxFrame, s.PinnedBytes = n.config.Port.VLAN, n.maxFrame, receive.PinnedBytes
	s.Fallbacks, s.Rules = n.fallbacks(), n.queues.port.Rules()
	if n.installed.Multicast && !n.hasOwnMulticast() {
		s.Rules = append(s.Rules, base.port.Rules()...)
	}

	merging := n.pump.Merging()
	for _, feature := range []struct {
		name string
		used bool
	}{
		{"striding", receive.Striding},
		{"cqe-compression", receive.Compression},
		{"checksum", send.Checksum && n.offloads.Checksum},
		{"lso", send.MaxLSOPayload != 0 && n.offloads.TSO},
		{"uso", n.offloads.USO},
		{"tunnel-gso", n.offloads.Tunnel},
		{featureTCPMerging, merging.TCP},
		{featureUDPMerging, merging.UDP},
		{"back-pressure", n.tap.Features().BackPressure},
		{"loopback", send.Loopback},
		{"keep-fcs", n.config.Port.KeepFCS},
		{"rx-end-padding", n.config.Port.EndPadding},
		{"busy-poll", n.config.Workers.BusyPoll || n.loop.poolWorkers.BusyPoll},
	} {
		if feature.used {
			s.Features = append(s.Features, feature.name)
		}
	}
}

// fallbacks says which defaults the NIC, which has queues, does without.
func (n *NIC) fallbacks() []string {
	fallbacks := slices.Clone(n.queues.port.Features().Fallbacks)
	for _, fallback := range n.port.base.port.Features().Fallbacks {
		if !slices.Contains(fallbacks, fallback) {
			fallbacks = append(fallbacks, fallback)
		}
	}
	if taps := len(n.tap.Queues()); taps < len(n.queues.rings) && !n.tapBorrowed {
		fallbacks = append(fallbacks, fmt.Sprintf("sending from %d of %d queues: this TAP cannot get more queues while it is in use", taps, len(n.queues.rings)))
	}
	return fallbacks
}
