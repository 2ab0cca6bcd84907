package rtnl

import (
	"structs"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// featureNames is struct ethtool_gstrings, with names of ETH_GSTRING_LEN bytes.
type featureNames struct {
	_                   structs.HostLayout
	command, set, count uint32
	names               [maxFeatureBlocks * 32][32]byte
}

// featureBits numbers the features by name. The numbers differ between kernels,
// but not between links.
var featureBits atomic.Pointer[map[string]int]

// ActiveFeatures are the features that `ethtool -k` shows as on.
type ActiveFeatures struct {
	bits   map[string]int
	blocks [maxFeatureBlocks]uint32
}

// Has takes the kernel's name for a feature, such as "rx-gro". One that the
// kernel does not know is off.
func (f ActiveFeatures) Has(name string) bool {
	bit, known := f.bits[name]
	return known && f.blocks[bit/32]&(1<<(bit%32)) != 0
}

// ActiveFeatures reads which of a link's features are on.
func (c *Conn) ActiveFeatures(name string) (active ActiveFeatures, err error) {
	features := ethtoolGetFeatures{command: unix.ETHTOOL_GFEATURES, size: maxFeatureBlocks}
	if err := c.ethtool(name, unsafe.Pointer(&features)); err != nil {
		return active, err
	}
	// The kernel writes all names, whatever room there is for them.
	if features.size > maxFeatureBlocks {
		return active, unix.EOVERFLOW
	}
	for i, block := range features.blocks {
		active.blocks[i] = block.active
	}
	if bits := featureBits.Load(); bits != nil {
		active.bits = *bits
		return active, nil
	}
	const featureSet = 4 // ETH_SS_FEATURES
	list := &featureNames{command: unix.ETHTOOL_GSTRINGS, set: featureSet}
	if err := c.ethtool(name, unsafe.Pointer(list)); err != nil {
		return active, err
	}
	active.bits = make(map[string]int)
	for bit := range int(list.count) {
		active.bits[unix.ByteSliceToString(list.names[bit][:])] = bit
	}
	bits := active.bits
	featureBits.Store(&bits)
	return active, nil
}

// Feature reports whether one of a link's features is on.
func (c *Conn) Feature(name, feature string) (active bool, err error) {
	features, err := c.ActiveFeatures(name)
	return features.Has(feature), err
}
