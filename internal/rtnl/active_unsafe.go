package rtnl

import (
	"structs"
	"unsafe"

	"golang.org/x/sys/unix"
)

// FeatureIsActive reports whether `ethtool -k` shows a link's feature, such as
// rx-fcs, as on. It goes by name, since the numbers change between kernels.
func (c *Conn) FeatureIsActive(name, feature string) (bool, error) {
	state := &struct { // struct ethtool_gfeatures
		_             structs.HostLayout
		command, size uint32
		blocks        [maxFeatureBlocks]struct{ _, _, active, _ uint32 }
	}{command: unix.ETHTOOL_GFEATURES, size: maxFeatureBlocks}
	if err := c.ethtool(name, unsafe.Pointer(state)); err != nil {
		return false, err
	}
	if state.size > maxFeatureBlocks { // the kernel would write all names, whatever room there is
		return false, unix.EOVERFLOW
	}
	const featureNames = 4 // ETH_SS_FEATURES
	list := &struct {      // struct ethtool_gstrings
		_                   structs.HostLayout
		command, set, count uint32
		names               [32 * maxFeatureBlocks][32]byte
	}{command: unix.ETHTOOL_GSTRINGS, set: featureNames}
	if err := c.ethtool(name, unsafe.Pointer(list)); err != nil {
		return false, err
	}
	for number := range list.count {
		if unix.ByteSliceToString(list.names[number][:]) == feature {
			return state.blocks[number/32].active&(1<<(number%32)) != 0, nil
		}
	}
	return false, nil
}
