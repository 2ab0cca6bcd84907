package guard

import (
	"fmt"
	"net/netip"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// Reason says why a frame is refused.
type Reason uint8

// The reasons.
const (
	Passed Reason = iota
	// ForeignMAC is in the Ethernet header, in ARP or in neighbour discovery.
	ForeignMAC
	// ForeignAddress is a packet's source, ARP's sender or an advertisement's target.
	ForeignAddress
	Tagged
	ForSwitch
	Router
	DHCPServer
	// Malformed headers cannot be judged.
	Malformed
	// Rewritten is for an offload that would change the headers after they were judged.
	Rewritten
	// Private frames go between two private NICs, which need not be tenants.
	Private
	// Reasons is their number.
	Reasons
)

// Verdict is the outcome of a check. The zero value passes the frame.
type Verdict struct {
	Reason Reason
	holder Holder
	ipv6   bool
	// at is the offset of the MAC, the address or the tag.
	at int32
}

// Refused reports whether the frame is to be dropped.
func (v Verdict) Refused() bool { return v.Reason != Passed }

// Refusal is a verdict that outlasts its frame. Equal ones have the same cure.
type Refusal struct {
	Reason Reason
	holder Holder
	// subject is the address, or has the MAC or the VLAN in its low half.
	subject address
}

// Refusal takes what the verdict is about from its frame.
func (v Verdict) Refusal(frame []byte) Refusal {
	r := Refusal{Reason: v.Reason, holder: v.holder}
	switch {
	case v.Reason == ForeignMAC:
		r.subject.low = uint64(numberOf(frame[v.at:]))
	case v.Reason == Tagged:
		r.subject.low = uint64(tagAt(frame, int(v.at)))
	case v.Reason == ForeignAddress && v.ipv6:
		r.subject = ipv6At(frame[v.at:])
	case v.Reason == ForeignAddress:
		r.subject = ipv4At(frame[v.at:])
	}
	return r
}

// Hash is never 0, and seldom the same for two refusals.
func (r Refusal) Hash() uint64 { return mix(r.subject, uint64(r.Reason)) | 1 }

// MAC is the one of [ForeignMAC].
func (r Refusal) MAC() (mac MAC) {
	bytes := address{0, r.subject.low}.addr().As16()
	return MAC(bytes[10:])
}

// Address is the one of [ForeignAddress].
func (r Refusal) Address() netip.Addr { return r.subject.addr() }

// Describe says what the frames were, and which value of which setting would let them pass.
func (r Refusal) Describe() (frames string, cure nic.Key, value string) {
	switch r.Reason {
	case ForeignMAC:
		mac := nic.MACString(r.MAC())
		if r.MAC()[0]&1 != 0 || r.MAC() == (MAC{}) {
			return fmt.Sprintf("frames from %s, which cannot be a sender's MAC", mac), nic.KeyTrust, string(nic.TrustOn)
		}
		return fmt.Sprintf("frames from the MAC %s, which is not the NIC's", mac), nic.KeyAllow, mac
	case ForeignAddress:
		if r.Address().IsMulticast() {
			return fmt.Sprintf("frames from %s, which cannot be a sender's address", r.Address()), nic.KeyTrust, string(nic.TrustAuto)
		}
		return fmt.Sprintf("frames from the address %s, which %s", r.Address(), whose[r.holder]), nic.KeyAllow, r.Address().String()
	case Tagged:
		if r.subject.low > nic.MaxVLAN {
			return "frames with the tag of the reserved VLAN 4095", nic.KeyTrust, string(nic.TrustAuto)
		}
		return fmt.Sprint("frames with a tag of VLAN ", r.subject.low), nic.KeyAllow, fmt.Sprint(nic.AllowVLAN, r.subject.low)
	case ForSwitch:
		return "frames for the switch itself, such as STP, LACP, LLDP or PAUSE", nic.KeyAllow, nic.AllowSwitch
	case Router:
		return "router advertisements or redirects", nic.KeyAllow, nic.AllowRouter
	case DHCPServer:
		return "frames of a DHCP server or relay", nic.KeyAllow, nic.AllowDHCPServer
	case Rewritten:
		return "frames whose checksum offload would rewrite their headers", nic.KeyTrust, string(nic.TrustOn)
	case Private:
		return "frames to or from another private NIC", nic.KeyPrivate, "no"
	}
	return "frames whose headers are cut short or disguised", nic.KeyTrust, string(nic.TrustOn)
}

var whose = [...]string{
	Nobody: "the NIC was not given", Sibling: "is another NIC's", Gateway: "is a router's", HostElsewhere: "is the host's", Host: "is the host's",
}
