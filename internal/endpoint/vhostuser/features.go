package vhostuser

// features are virtio's bits (virtio 1.2, sections 5.1.3 and 6), and two of vhost's.
type features uint64

const (
	checksum         features = 1 << 0
	guestChecksum    features = 1 << 1
	mtuAdvice        features = 1 << 3
	guestTSO4        features = 1 << 7
	guestTSO6        features = 1 << 8
	hostTSO4         features = 1 << 11
	hostTSO6         features = 1 << 12
	mergeableBuffers features = 1 << 15
	controlQueue     features = 1 << 17 // the front end runs that itself
	guestAnnounce    features = 1 << 21
	multiQueue       features = 1 << 22
	logAll           features = 1 << 26
	anyLayout        features = 1 << 27
	indirectTables   features = 1 << 28
	eventIndex       features = 1 << 29
	hasProtocol      features = 1 << 30
	version1         features = 1 << 32
	inOrder          features = 1 << 35

	// offered may never shrink, nor depend on a card or a setting: QEMU does not
	// reconnect, and a guest cannot migrate, to a back end that lacks what it has agreed on.
	offered = checksum | guestChecksum | mtuAdvice | guestTSO4 | guestTSO6 | hostTSO4 | hostTSO6 | mergeableBuffers | controlQueue |
		guestAnnounce | multiQueue | logAll | anyLayout | indirectTables | eventIndex | hasProtocol | version1 | inOrder
)

// featureNames are QEMU's names for those that are worth showing.
var featureNames = []struct {
	features
	name string
}{
	{checksum, "csum"}, {hostTSO4, "host_tso4"}, {hostTSO6, "host_tso6"}, {guestChecksum, "guest_csum"}, {guestTSO4, "guest_tso4"}, {guestTSO6, "guest_tso6"},
	{mergeableBuffers, "mrg_rxbuf"}, {indirectTables, "indirect_desc"}, {eventIndex, "event_idx"}, {inOrder, "in_order"}, {multiQueue, "mq"},
	{guestAnnounce, "guest_announce"},
}

func (f features) has(all features) bool { return f&all == all }

func (f features) names() []string {
	names := []string{}
	for _, feature := range featureNames {
		if f.has(feature.features) {
			names = append(names, feature.name)
		}
	}
	return names
}

// protocolFeatures are those of QEMU's docs/interop/vhost-user.rst.
type protocolFeatures uint64

const (
	severalQueues protocolFeatures = 1 << iota
	logInFile
	sendsRARP
	repliesOnRequest
	takesMTU

	offeredProtocol = severalQueues | logInFile | sendsRARP | repliesOnRequest | takesMTU
)
