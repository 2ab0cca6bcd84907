package container

import (
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/rdmatap/rdmatap/internal/setting"
)

// These are the limits of packages bridge and mlx5, which need cgo.
const (
	minMTU, maxMTU = 68, 65509
	maxVLAN        = 4094
	maxQueues      = 64
)

// Settings describe a container's NIC. Zero values mean the daemon's defaults,
// except that Trust defaults to off.
type Settings struct {
	Parent            string
	VLAN, MTU, Queues int
	Trust             string
	MAC               string
	// MaxRateIn and MaxRateOut are in bits a second, as the container sees them.
	MaxRateIn, MaxRateOut uint64
}

// Validate checks what needs no daemon. Its errors are of type *setting.Error,
// so that each plugin can name the field as its users spell it.
func (s Settings) Validate() error {
	switch {
	case s.Parent == "":
		return setting.Cure(errors.New("it is required: name the ConnectX port, such as eth0"), setting.Parent, "")
	case s.VLAN < 0 || s.VLAN > maxVLAN:
		return setting.Cure(fmt.Errorf("%d is no VLAN: use 1 to %d, or 0 for none", s.VLAN, maxVLAN), setting.VLAN, "")
	case s.MTU != 0 && (s.MTU < minMTU || s.MTU > maxMTU):
		return setting.Cure(fmt.Errorf("an MTU of %d: use at least %d, and at most the port's", s.MTU, minMTU), setting.MTU, "")
	case s.Queues < 0 || s.Queues > maxQueues:
		return setting.Cure(fmt.Errorf("%d queues: use 1 to %d", s.Queues, maxQueues), setting.Queues, "")
	case !slices.Contains([]string{"", "off", "auto", "on"}, s.Trust):
		return setting.Cure(fmt.Errorf("unknown trust %.40q: use off, auto or on", s.Trust), setting.Trust, "")
	case s.MAC != "" && !isUnicastMAC(s.MAC):
		return setting.Cure(fmt.Errorf("%.40q is no unicast Ethernet address: use one such as 02:00:5e:10:00:01", s.MAC), setting.MAC, "")
	}
	return nil
}

func isUnicastMAC(text string) bool {
	mac, err := net.ParseMAC(text)
	return err == nil && len(mac) == 6 && mac[0]&1 == 0 && [6]byte(mac) != [6]byte{}
}
