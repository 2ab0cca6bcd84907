package doctor

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/internal/log/quote"
	"github.com/rdmatap/rdmatap/internal/reach"
	"github.com/rdmatap/rdmatap/mlx5"
)

func (p process) examinePort(port mlx5.Location, describe func(error) string) []Finding {
	where := fmt.Sprintf("%s port %d", port.Device, port.Port)
	if port.PCIAddress != "" {
		where += " at " + port.PCIAddress
	}
	findings := []Finding{{OK, port.Interface, fmt.Sprintf("%s, MTU %d", where, port.MTU)}}
	if mlx5.CheckEnvironment() == nil { // or the driver refuses to go on, as has been reported
		findings = append(findings, p.tryQueues(port, describe)...)
	}
	for _, warning := range port.Warnings() {
		findings = append(findings, Finding{Verdict: Warning, Text: warning})
	}
	findings = append(findings, Link(port.Interface))
	for i := range findings {
		findings[i].Subject = port.Interface
	}
	return findings
}

func (p process) tryQueues(location mlx5.Location, describe func(error) string) []Finding {
	if reasons, err := thisMachine.unopenable(location); err != nil {
		return append([]Finding{failure("", "%v", err)}, reasons...)
	}
	features, err := mlx5.Probe(location, mlx5.Config{})
	if err != nil {
		return []Finding{failure("", "%s", describe(err))}
	}
	findings := []Finding{{Text: fmt.Sprintf("firmware %s, mode %s, %s", features.Firmware, features.Mode, queuesInWords(features.Queues))}}
	for _, fallback := range features.Fallbacks {
		findings = append(findings, Finding{Verdict: Warning, Text: fallback})
	}
	var measured []Finding
	port, err := mlx5.Open(location, mlx5.Config{})
	if err == nil {
		measured = measureReach(location, port)
		err = port.Close()
	}
	findings = append(findings, p.memlock(features.PinnedBytes, errors.Is(err, syscall.ENOMEM)))
	if err == nil {
		return slices.Concat(findings, []Finding{{Text: "made and destroyed its queues"}, addressList(location)}, measured)
	}
	findings = append(findings, failure("", "%s", describe(err)))
	if errors.Is(err, syscall.EPERM) {
		findings = append(findings, p.confined()...)
	}
	return findings
}

func addressList(location mlx5.Location) Finding {
	list, free, err := reach.FreePlaces(location)
	switch {
	case err != nil:
		return Finding{Verdict: Warning, Text: err.Error()}
	case free == 0:
		return Finding{Verdict: Warning, Text: list.NoPlace("a further NIC", location.Interface).Error()}
	}
	return Finding{Text: fmt.Sprintf("%d of the %d places in its address list are free, and each NIC takes one", free, list.Places)}
}

func measureReach(location mlx5.Location, port *mlx5.Port) (findings []Finding) {
	paths, err := reach.Measure(location, port, time.Second)
	if errors.Is(err, mlx5.ErrNoPlace) {
		err = errors.New("the address list is full; `rdmatap show` has what the running NICs have measured")
	}
	if err != nil {
		return []Finding{{Verdict: Warning, Text: "cannot measure whether the host reaches a NIC: " + err.Error()}}
	}
	for _, path := range paths {
		switch {
		case path.Err != nil:
			findings = append(findings, Finding{Verdict: Warning, Text: path.Err.Error()})
		case !path.Idle:
			findings = append(findings, Finding{Text: fmt.Sprintf("frames pass both ways between the host and a second MAC, through %q", path.Name)})
		}
	}
	return findings
}

func queuesInWords(count int) string {
	if count == 1 {
		return "1 queue"
	}
	return fmt.Sprintf("%d queues", count)
}

// Link checks that a port's interface can carry traffic.
func Link(name string) Finding {
	link, err := rtnl.ReadSummary(rtnl.Query{Name: name})
	switch {
	case err != nil:
		return failure(name, "read the state of %q: %v", name, err)
	case link.Flags&syscall.IFF_UP == 0:
		return failure(name, "the parent %q is down, so the TAP has no carrier: run `ip link set %s up`", name, quote.ForShell(name))
	case link.Flags&syscall.IFF_RUNNING == 0:
		return failure(name, "the parent %q has no carrier, so the TAP has none: check the cable and the switch's port", name)
	}
	return Finding{OK, name, "the link is up"}
}
