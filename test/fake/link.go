package fake

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/linux/routing"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// This file has an openTAP's parts endpoint.Link and endpoint.IP.

// read gives the state also beside an error, as the last good one. That is never behind the TAP.
func (e *openTAP) read(kind string) (netlinkwatch.State, error) {
	err := e.handle.do(kind, nothing)
	m, l := e.p.m, e.link
	defer m.lock()()
	if m.reap(); l.gone {
		return netlinkwatch.State{Gone: true}, err
	}
	return netlinkwatch.State{
		Namespace: uint64(m.namespaceOf(l)), Foreign: l.Namespace != "", Name: l.Name, Index: l.Index, MAC: l.MAC, MTU: l.MTU, Master: l.Master,
		Up: l.Up, Carrier: l.Up && l.Carrier, Promiscuous: l.Promiscuous, Unicast: slices.Clone(l.unicast), GRO: true, AttachedQueues: len(l.queues),
	}, err
}

func (e *openTAP) Latest() (netlinkwatch.State, error) { return e.read("tap.Latest") }
func (e *openTAP) Read() (netlinkwatch.State, error)   { return e.read("tap.Read") }

func (e *openTAP) Facts() endpoint.Facts {
	defer e.p.m.lock()()
	facts := e.facts
	facts.Descriptors, facts.Steered = len(e.fds), true
	return facts
}

func (e *openTAP) OffloadsInUse() (endpoint.Features, error) {
	return get(e, "tap.OffloadsInUse", func() (endpoint.Features, error) { return granted(e.link.Offload), nil })
}

// set makes a change that is in the history, if it is one. change returns an error in place of changing anything.
func (e *openTAP) set(method string, value any, change func(*TAP) error) error {
	return e.do("tap."+method, func() (err error) {
		if e.p.m.edit(e.link, func(t *TAP) { err = change(t) }) {
			e.link.history = append(e.link.history, strings.TrimSpace(fmt.Sprint(method, " ", value)))
		}
		return err
	})
}

// assign sets a field, if the kernel finds the value valid.
func assign[T any](field *T, value T, valid bool) error {
	if !valid {
		return syscall.EINVAL
	}
	*field = value
	return nil
}

func (e *openTAP) SetCarrier(on bool) error {
	return e.set("SetCarrier", on, func(t *TAP) error { return assign(&t.Carrier, on, true) })
}

func (e *openTAP) SetMAC(mac [6]byte) error {
	return e.set("SetMAC", nic.MACString(mac), func(t *TAP) error { return assign(&t.MAC, mac, isUnicast(mac)) })
}

func (e *openTAP) SetMTU(mtu int) error {
	return e.set("SetMTU", mtu, func(t *TAP) error { return assign(&t.MTU, mtu, mtu >= nic.MinMTU && mtu <= nic.MaxMTU) })
}

func (e *openTAP) SetUp() error {
	return e.set("SetUp", "", func(t *TAP) error { return assign(&t.Up, true, true) })
}

func (e *openTAP) SetPersist(on bool) error {
	return e.set("SetPersist", on, func(t *TAP) error { return assign(&t.Persistent, on, true) })
}

func (e *openTAP) SetOffload(on bool) error {
	return e.set("SetOffload", on, func(t *TAP) error {
		t.Offload, e.facts.Features = on, granted(on)
		return nil
	})
}

func (e *openTAP) SetSpeed(uint32) error     { return e.do("tap.SetSpeed", nothing) }
func (e *openTAP) RestoreQueueLength() error { return e.do("tap.RestoreQueueLength", nothing) }
func (e *openTAP) Harden() error             { return e.do("tap.Harden", nothing) }
func (e *openTAP) Reclaim() error            { return e.do("tap.Reclaim", nothing) }
func (e *openTAP) Announce() error           { return e.do("tap.Announce", nothing) }

func (e *openTAP) Reannounce(endpoint.Move) error { return e.do("tap.Reannounce", nothing) }

func (e *openTAP) BridgeTable(int) ([]rtnl.ForwardingEntry, error) {
	return nil, e.do("tap.BridgeTable", nothing)
}

func (e *openTAP) Groups() (endpoint.Groups, error) {
	return get(e, "tap.Groups", func() (endpoint.Groups, error) {
		groups := endpoint.Groups{Joined: slices.Clone(e.link.groups), All: e.link.Promiscuous}
		e.link.groups, e.link.lateGroups = slices.Concat(e.link.groups, e.link.lateGroups), nil
		return groups, nil
	})
}

func (e *openTAP) Check()                                            {}
func (e *openTAP) SetDetail(netlinkwatch.Detail)                     {}
func (e *openTAP) NameGone() bool                                    { return false }
func (e *openTAP) Introduce([]netip.Addr, func(endpoint.TakenError)) {}
func (e *openTAP) Settle()                                           {}
func (e *openTAP) Problems() []error                                 { return nil }

// AwaitAddresses has nothing to wait for, since no address is ever tentative.
func (e *openTAP) AwaitAddresses([]netip.Prefix, time.Duration) error { return nil }

func (e *openTAP) Addresses() ([]netip.Prefix, error) {
	return get(e, "tap.Addresses", func() ([]netip.Prefix, error) { return slices.Clone(e.link.Addresses), nil })
}

func (e *openTAP) Probe(addresses []netip.Addr) ([]endpoint.TakenError, error) {
	return get(e, "tap.Probe", func() (taken []endpoint.TakenError, err error) {
		if !e.link.Up || !e.link.Carrier {
			return nil, endpoint.ErrNoCarrier
		}
		for _, ip := range addresses {
			if mac := e.p.m.neighbours[ip]; mac != nil {
				taken = append(taken, endpoint.TakenError{Address: ip, MAC: mac})
			}
		}
		return taken, nil
	})
}

func (e *openTAP) AddAddress(address netip.Prefix) error {
	return e.set("AddAddress", address, func(t *TAP) error {
		if !slices.Contains(t.Addresses, address) {
			t.Addresses = append(t.Addresses, address)
			slices.SortFunc(t.Addresses, netip.Prefix.Compare)
		}
		return nil
	})
}

func (e *openTAP) RemoveAddress(address netip.Prefix) error {
	return e.set("RemoveAddress", address, func(t *TAP) error {
		remove(&t.Addresses, address)
		return nil
	})
}

func (e *openTAP) AddGateway(gateway netip.Addr) error {
	return e.set("AddGateway", gateway, func(t *TAP) error {
		if !t.reaches(gateway) {
			return syscall.ENETUNREACH
		}
		t.Gateways = append(slices.DeleteFunc(t.Gateways, func(other netip.Addr) bool { return other.Is4() == gateway.Is4() }), gateway)
		slices.SortFunc(t.Gateways, netip.Addr.Compare)
		return nil
	})
}

func (e *openTAP) RemoveGateway(gateway netip.Addr) error {
	return e.set("RemoveGateway", gateway, func(t *TAP) error {
		remove(&t.Gateways, gateway)
		return nil
	})
}

func (e *openTAP) Want(links []routing.Link) {
	defer e.p.m.lock()()
	if e.usable("tap.Want") == nil {
		e.link.Routed = len(links) != 0 && !links[0].Unmanaged
	}
}
