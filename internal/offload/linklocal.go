package offload

const (
	// reservedGroup is 01:80:c2:00:00:00, the first of the 16 addresses that no
	// bridge forwards (IEEE 802.1Q, table 8-1).
	reservedGroup = 0x0180c2000000

	etherTypeMACControl    = 0x8808 // PAUSE and PFC
	etherTypeSlowProtocols = 0x8809 // LACP and link OAM
)

// LinkLocal reports whether a frame speaks to the switch's port rather than
// through it, as PAUSE, PFC, STP, LACP, 802.1X and LLDP do. A port also obeys
// MAC control and slow protocols sent to its own address, so they count wherever
// they are sent.
func LinkLocal(frame []byte) bool {
	if len(frame) < ethernetLen {
		return false
	}
	if get64(frame, 0)>>20 == reservedGroup>>4 {
		return true
	}
	etherType, _ := skipTags(frame)
	return etherType == etherTypeMACControl || etherType == etherTypeSlowProtocols
}
