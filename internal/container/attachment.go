// Package container gives a container a NIC of `rdmatap serve`. It holds what
// the CNI, netavark and Docker plugins share: the NIC's name and settings, the calls
// to the daemon, and the addresses and routes inside the container. It has no cgo.
package container

import (
	"errors"
	"fmt"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
)

// Attachment is one link of one container on one network.
type Attachment struct {
	Network   string `json:"network"`
	Container string `json:"container"`
	Interface string `json:"interface"`
}

// NIC is the name of the attachment's NIC in the daemon. It follows from what a
// runtime repeats when it detaches, so that needs no stored state and cannot
// reach another container's NIC.
func (a Attachment) NIC() string { return a.owner().NICName() }

func (a Attachment) owner() control.Owner {
	return control.Owner{Network: a.Network, ContainerID: a.Container, IfName: a.Interface}
}

// Request asks for a NIC.
type Request struct {
	Attachment
	// Spec has the settings that the network gives. Trust is off unless it says otherwise.
	Spec nic.Spec
	// Sandbox is the container's network namespace. Without one the TAP is made at
	// home, under the NIC's name, for the runtime to move.
	Sandbox *Sandbox
	// Pod and PodNamespace say in `rdmatap show` and the metrics whose NIC it is.
	Pod, PodNamespace string
}

// maxLabel bounds each name that the daemon stores and prints for a NIC. The
// longest name in Kubernetes has 253 bytes.
const maxLabel = 255

func (r Request) validate() error {
	for _, label := range []struct{ what, text string }{
		{"network's name", r.Network},
		{"container's id", r.Container},
		{"pod's name", r.Pod},
		{"pod's namespace", r.PodNamespace},
	} {
		if len(label.text) > maxLabel {
			return fmt.Errorf("the %s is too long: it has %d bytes, and the limit is %d", label.what, len(label.text), maxLabel)
		}
	}
	return CheckSpec(r.Spec)
}

// CheckSpec is Validate for the settings of a container, which cannot have the parent's MAC.
func CheckSpec(s nic.Spec) error {
	if s.MAC == nic.ParentMAC {
		return nic.Cure(errors.New("a container cannot take the parent's MAC: use one such as 02:00:5e:10:00:01"), nic.KeyMAC, "")
	}
	return s.Validate()
}
