package cni

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// The fields in this file are those of other plugins, so that a network needs only its
// type changed. Their meanings are from github.com/containernetworking/plugins and
// github.com/k8snetworkplumbingwg/sriov-cni.

// unsupported are the fields that ask for what a NIC does not do. Each passes with a
// zero value, and with those that say what a NIC does anyway.
var unsupported = []struct {
	keys, harmless []string
	refusal        string
}{
	{[]string{"linkInContainer"}, nil, `the port must be in the host's namespace: remove the field, and name that port in "master"`},
	{[]string{"bcqueuelen"}, nil, `a NIC has no queue for broadcasts alone: remove the field, and size its ring with "rx_queue_size"`},

	{[]string{"vlanProto"}, []string{"802.1q"}, `"vlan" adds only 802.1Q tags: for others leave it out, give "allow": ["vlan:N"], and tag in the container`},
	{[]string{"vlanQoS"}, nil, `the tags of "vlan" have priority 0: remove the field`},
	{[]string{"min_tx_rate"}, nil, `no rate can be guaranteed: remove the field, and limit the other networks with "max_rate_out"`},
	{[]string{"link_state"}, []string{"auto"}, `the link's carrier always follows the port's: write "auto", or remove the field`},
	{[]string{"spoofchk"}, []string{"on", "true"}, `it cannot be turned off by itself: remove the field, and name further MACs and addresses in "allow", ` +
		`or write "trust": "auto" to let the container choose its own`},
	{[]string{"logFile"}, nil, "the log is that of `rdmatap serve`: remove the field, and choose what is logged with \"log_level\""},
	{[]string{"vlanTrunk", "vlan_trunk"}, nil, `write "allow": ["vlan:10", "vlan:20-29"] in its place`},

	{[]string{"device", "hwaddr", "kernelpath", "if0", "parent", "bridge"}, nil,
		`the container gets a NIC on a port: name that in "master", by its interface or PCI address`},
	{[]string{"sysctl", "promisc", "promiscMode", "allmulti", "txQLen", "dataDir"}, nil,
		`put the tuning plugin after this one in "plugins", and set it there`},
	{[]string{"ingressRate", "ingressBurst"}, nil, `write "max_rate_in" in its place, or use the bandwidth capability`},
	{[]string{"egressRate", "egressBurst"}, nil, `write "max_rate_out" in its place, or use the bandwidth capability`},

	{[]string{"ipMasq", "isGateway", "isDefaultGateway", "forceAddress", "hairpinMode"}, nil,
		`the container's frames go straight to the wire, not through the host: remove the field, and give a router's address and "routes" in "ipam"`},
	{[]string{"portIsolation"}, nil, `write "private": true in its place`},
	{[]string{"macspoofchk"}, nil, `remove the field: "trust": "off", the default, does that`},
	{[]string{"enabledad"}, nil, `addresses skip duplicate address detection: remove the field`},
	{[]string{"subnet", "range", "ranges", "addresses", "addr", "gateway", "routes"}, nil, `addresses and routes belong in "ipam"`},
	{[]string{"plugins"}, nil, `this is a list of plugins, given as one plugin: end the file's name in .conflist, and give "type" only inside the list`},
}

// readForeign reports whether a field is another plugin's, and if so acts on it or refuses it.
func (c *config) readForeign(f field) (foreign bool, err error) {
	switch {
	case f.is("vlanId"):
		return true, c.readOption(f, nic.KeyVLAN)
	case f.is("max_tx_rate"):
		return true, c.readMaxTxRate(f)
	case f.is("logLevel"):
		return true, c.readLogLevel(f)
	case f.is("deviceID", "pciBusID"):
		return true, nil // checkDevice needs all fields.
	}
	for _, u := range unsupported {
		switch {
		case !f.is(u.keys...):
		// These have no zero: false is the opposite of what a NIC does.
		case f.is("spoofchk", "link_state") && f.says("false", "0"):
			return true, f.refuse(errors.New(u.refusal))
		case f.isZero(), f.says(u.harmless...):
			return true, nil
		default:
			return true, f.refuse(errors.New(u.refusal))
		}
	}
	return false, nil
}

// readMode takes the words of macvlan and ipvlan beside our own.
func (c *config) readMode(f field) error {
	const others = `use "bridge", or "private" to keep the containers apart`
	switch {
	case f.isNull(), f.says("", "bridge", "l2"):
		return nil
	case f.says("private"):
		return c.set(f, nic.KeyPrivate, "true")
	case f.says(nic.Modes...):
		return c.readOption(f, nic.KeyMode)
	case f.says("vepa"):
		return f.refuse(errors.New(`"vepa" cannot be had, since frames between containers never pass the switch: ` + others))
	case f.says("passthru", "source"):
		return f.refuse(fmt.Errorf("%s cannot be had, since each NIC gets the frames for its own MAC: %s", f.value, others))
	case f.says("l3", "l3s"):
		return f.refuse(fmt.Errorf("%s cannot be had, since the host does not route for the containers: %s", f.value, others))
	}
	return f.refuse(fmt.Errorf("got %.60s: %s, or one of %s for who drives the rings", f.value, others, strings.Join(nic.Modes, ", ")))
}

func (c *config) readMaxTxRate(f field) error {
	if f.isNull() || f.says("0") {
		return nil
	}
	megabits, _ := f.text() // What has none is no number.
	if _, err := strconv.ParseUint(megabits, 10, 32); err != nil {
		return f.refuse(fmt.Errorf(`got %.60s, want a whole number of Mbit/s: "max_rate_out" takes units`, f.value))
	}
	return c.set(f, keyRateOut, megabits+"mbit")
}

// readLogLevel also takes the words of sriov and calico-ipam.
func (c *config) readLogLevel(f field) error {
	switch {
	case f.says("panic", "fatal"):
		return c.set(f, nic.KeyLogLevel, "error")
	case f.says("warning"):
		return c.set(f, nic.KeyLogLevel, "warn")
	}
	return c.readOption(f, nic.KeyLogLevel)
}

// checkDevice refuses a device that is meant to choose the network. Multus writes both
// of these fields for any device that the pod was granted, and beside a master macvlan
// pays no heed to them.
func (c *config) checkDevice(fields []field) error {
	devices := slices.DeleteFunc(slices.Clone(fields), func(f field) bool { return !f.is("deviceID", "pciBusID") || f.isZero() })
	if len(devices) == 0 || len(devices) == 2 && bytes.Equal(devices[0].value, devices[1].value) && len(c.master) > 0 {
		return nil
	}
	return devices[0].refuse(errors.New(`the container gets a NIC on a port, not a device of its own: name the port in "master", ` +
		`and remove this field, or the resourceName annotation for which Multus adds it`))
}

// checkTrust refuses a "trust": "on" that may be sriov's. A trusted VF can still be held to
// its MAC, and never gets the host's frames. Only a network that names its master and has
// no field of sriov's is surely ours.
func (c *config) checkTrust(fields []field) error {
	if c.settings.Trust == "" || c.settings.Trust == nic.TrustOff {
		return nil
	}
	const ours = `"trust": "on" turns all checks off here and lets the container read the host's frames, which sriov's does not: ` +
		`write "trust": "off", with "allow" for further MACs and addresses; or, to turn all off, `
	for _, f := range fields {
		switch {
		case f.isNull():
		case c.settings.Trust == nic.TrustOn && isOfSRIOV(f):
			return badField(c.fieldOf[nic.KeyTrust], fmt.Errorf("%sremove sriov's field %q", ours, f.key))
		case f.is("spoofchk") && f.says("on", "true"):
			return f.refuse(errors.New(`only "trust": "off" holds the container to its MAC: remove one of the two`))
		}
	}
	if c.settings.Trust == nic.TrustOn && len(c.master) == 0 {
		return badField(c.fieldOf[nic.KeyTrust], errors.New(ours+`name the port in "master"`))
	}
	return nil
}

// isOfSRIOV counts a device too, which Multus adds for a network that has a resourceName.
func isOfSRIOV(f field) bool {
	return f.is("spoofchk", "vlanQoS", "vlanProto", "link_state", "min_tx_rate", "max_tx_rate", "logLevel", "logFile") ||
		f.is("deviceID", "pciBusID") && !f.isZero()
}
