package cni

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// The capabilities are those of CONVENTIONS.md in github.com/containernetworking/cni,
// and of Multus and containerd.
var (
	honoured = []string{"mac", "ips", "bandwidth", "dns", "ipRanges"}
	// descriptive ones tell of the container, and ask nothing of its link.
	descriptive = []string{"aliases", "cgroupPath", "deviceID", "CNIDeviceInfoFile", "io.kubernetes.cri.pod-annotations"}
	// unmet ones may be declared, and are refused once a container asks for them.
	unmet = map[string]string{
		"portMappings":   "ports cannot be published, since the container's frames do not pass the host: connect to the container's own address",
		"infinibandGUID": `a NIC is Ethernet: ask for a "mac"`,
	}
)

// checkCapabilities refuses a name for which no runtime would ever pass a request.
func (c *config) checkCapabilities(object field) error {
	fields, err := object.fields()
	for _, f := range fields {
		// Runtimes look these up in their exact case.
		known := slices.Contains(honoured, f.key) || slices.Contains(descriptive, f.key) || unmet[f.key] != ""
		switch {
		case string(f.value) == "false" || f.isNull():
		case string(f.value) != "true":
			return f.refuse(fmt.Errorf("got %.60s, want true or false", f.value))
		case !known && !c.isForIPAM(f):
			return f.refuseAsUnknown(honoured)
		}
	}
	return err
}

// checkRuntimeConfig refuses each request that would have no effect.
func (c *config) checkRuntimeConfig(object field) error {
	fields, err := object.fields()
	for _, f := range fields {
		switch {
		case f.isZero(), c.isForIPAM(f):
		case f.is("bandwidth"):
			err = onlyFields(f, "ingressRate", "ingressBurst", "egressRate", "egressBurst")
		case f.is("dns"):
			err = onlyFields(f, "servers", "searches", "options")
		case f.is("ipRanges") && c.IPAM.Type == "":
			err = f.refuse(errors.New(`there is no plugin to hand them out: name host-local in "ipam"`))
		case f.is("deviceID") && len(c.master) == 0:
			err = f.refuse(errors.New(`the container gets a NIC on a port, not a device of its own: name the port in "master"`))
		case unmet[f.key] != "":
			err = f.refuse(errors.New(unmet[f.key]))
		case !f.is(honoured...) && !f.is(descriptive...):
			err = f.refuseAsUnknown(honoured)
		}
		if err != nil {
			break
		}
	}
	return err
}

// bandwidth is a container's own request, in bits a second. Runtimes have to add a burst
// to each rate, whether or not anyone chose one, and a NIC's is fixed.
type bandwidth struct {
	IngressRate uint64 `json:"ingressRate"`
	EgressRate  uint64 `json:"egressRate"`
}

// limit lowers a NIC's rates to those that the container asks for. It never raises
// them, since whoever writes a pod need not be the network's operator.
func (b bandwidth) limit(s *nic.Spec) {
	lower := func(a, b uint64) uint64 { return min(cmp.Or(a, b), cmp.Or(b, a)) }
	s.MaxRateIn, s.MaxRateOut = lower(s.MaxRateIn, b.IngressRate), lower(s.MaxRateOut, b.EgressRate)
}
