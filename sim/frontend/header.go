package frontend

// HeaderFlags are the first byte of a header.
type HeaderFlags uint8

// The numbers are those of virtio 1.2, 5.1.6.
const (
	NeedsChecksum HeaderFlags = 1
	DataValid     HeaderFlags = 2
)

// GSO says how a large frame is to be cut.
type GSO uint8

// GSOECN is added to one of the others.
const (
	GSONone GSO = 0
	GSOTCP4 GSO = 1
	GSOUDP  GSO = 3
	GSOTCP6 GSO = 4
	GSOECN  GSO = 0x80
)

// Header is struct virtio_net_hdr, which comes before each frame.
type Header struct {
	Flags                         HeaderFlags
	GSO                           GSO
	HeaderLength, SegmentSize     uint16
	ChecksumStart, ChecksumOffset uint16
	NumBuffers                    uint16
}

const legacyHeaderBytes, fullHeaderBytes = 10, 12

// HeaderBytes is the size of the header. A legacy one lacks NumBuffers.
func (f Features) HeaderBytes() int {
	if f&(Version1|Mergeable) == 0 {
		return legacyHeaderBytes
	}
	return fullHeaderBytes
}

type rawHeader [fullHeaderBytes]byte

func (h Header) raw() (b rawHeader) {
	b[0], b[1] = byte(h.Flags), byte(h.GSO)
	for i, field := range [...]uint16{h.HeaderLength, h.SegmentSize, h.ChecksumStart, h.ChecksumOffset, h.NumBuffers} {
		le.PutUint16(b[2+2*i:], field)
	}
	return b
}

func (b *rawHeader) parse() Header {
	return Header{HeaderFlags(b[0]), GSO(b[1]), le.Uint16(b[2:]), le.Uint16(b[4:]), le.Uint16(b[6:]), le.Uint16(b[8:]), le.Uint16(b[10:])}
}

// checkReceived holds the header of a frame of size bytes to virtio 1.2, 5.1.6.4.1.
func (h Header) checkReceived(f Features, size int) error {
	const checksumBytes = 2
	var problem string
	switch {
	case h.Flags&^(NeedsChecksum|DataValid) != 0:
		problem = "an unknown flag"
	case h.Flags != 0 && !f.Has(GuestChecksum):
		problem = "a flag that the guest did not accept"
	case h.Flags&NeedsChecksum != 0 && int(h.ChecksumStart)+int(h.ChecksumOffset)+checksumBytes > size:
		problem = "a checksum outside the frame"
	case h.GSO == GSONone:
		return nil
	case !h.GSO.acceptedBy(f):
		problem = "a kind of large frame that the guest did not accept"
	case h.Flags&NeedsChecksum == 0 || h.SegmentSize == 0:
		problem = "a large frame without NEEDS_CSUM or a segment size"
	case int(h.HeaderLength) > size:
		problem = "headers longer than the frame"
	default:
		return nil
	}
	return violation("%s: %+v before %d bytes", problem, h, size)
}

func (g GSO) acceptedBy(f Features) bool {
	if g&GSOECN != 0 && !f.Has(GuestECN) {
		return false
	}
	kind := g &^ GSOECN
	return kind == GSOTCP4 && f.Has(GuestTSO4) || kind == GSOTCP6 && f.Has(GuestTSO6)
}
