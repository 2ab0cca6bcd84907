package offload

// maxFreeTags is how many VLAN tags do not count toward the MTU. Linux's mlx5e
// leaves room for one when it sets the port's limit (MLX5E_ETH_HARD_MTU).
const maxFreeTags = 1

// Verdict says whether a frame can be sent, or why not.
type Verdict uint8

// The verdicts of Start and Measure.
const (
	Accepted   Verdict = iota
	Runt               // shorter than an Ethernet header
	Oversize           // the frame, or one of its segments, is above the MTU
	BadOffload         // the virtio header does not fit the frame, or asks for what we never offered
)

func (v Verdict) String() string {
	return [...]string{"accepted", "runt", "oversize", "bad offload"}[v]
}

// request is what a frame from a TAP and its virtio header ask for.
type request struct {
	// In a GSO frame that is inTunnel, layout is the inner packet's.
	layout, outer layout
	inTunnel      bool
	// isTransport says that the frame is exactly one TCP or UDP packet, so that
	// all of layout has a meaning.
	isTransport bool
	// segments and wireBytes are 0 unless the frame was accepted.
	segments, wireBytes int
}

// Measure returns the verdict that Segmenter.Start would give, and how many
// frames and bytes would reach the wire. It leaves the frame as it is.
func Measure(h VirtioHeader, frame []byte, mtu int) (segments, wireBytes int, v Verdict) {
	var r request
	v = r.read(&h, frame, mtu)
	return r.segments, r.wireBytes, v
}

// read fills in r, and changes neither h nor the frame.
func (r *request) read(h *VirtioHeader, frame []byte, mtu int) Verdict {
	r.segments, r.wireBytes, r.inTunnel = 0, 0, h.GSOType().InTunnel()
	if len(frame) < ethernetLen {
		return Runt
	}
	if r.inTunnel {
		return r.readTunnel(h, frame, mtu)
	}
	l, gso := &r.layout, h.GSOType() != GSONone
	r.isTransport = l.parseFrame(frame, gso) == transport && l.end == len(frame)
	limit := l.frameLimit(mtu)
	if gso {
		if !r.isTransport || !r.fitsGSO(h) {
			return BadOffload
		}
		if l.end-l.payload > int(h.GSOSize()) {
			return r.countSegments(int(h.GSOSize()), limit)
		}
	}
	if len(frame) > limit {
		return Oversize
	}
	// A checksum in the Ethernet header or a tag would change whose frame this
	// is, after it was checked.
	start := int(h.ChecksumStart())
	if h.Flags()&NeedsChecksum != 0 && (start < l.ip || start+int(h.ChecksumOffset())+2 > len(frame)) {
		return BadOffload
	}
	r.segments, r.wireBytes = 1, len(frame)
	return Accepted
}

func (r *request) countSegments(mss, limit int) Verdict {
	l := &r.layout
	switch {
	case l.payload+mss > limit:
		return Oversize
	case l.payload > MaxHeaderLen:
		return BadOffload
	}
	payloadLen := l.end - l.payload
	r.segments = (payloadLen + mss - 1) / mss
	r.wireBytes = r.segments*l.payload + payloadLen
	return Accepted
}

// fitsGSO reports whether h's request makes sense for the parsed frame.
func (r *request) fitsGSO(h *VirtioHeader) bool {
	if h.GSOSize() == 0 || h.Flags()&NeedsChecksum != 0 && !r.namesOwnChecksum(h) {
		return false
	}
	got, want := h.GSOType()&^gsoTunnel, gsoType(&r.layout)
	return got == want || got == want|GSOECN && want != GSOUDPL4
}

// namesOwnChecksum reports whether h asks for the checksum of the TCP or UDP
// header in layout, rather than for one in its payload.
func (r *request) namesOwnChecksum(h *VirtioHeader) bool {
	start := int(h.ChecksumStart())
	return start == r.layout.l4 && start+int(h.ChecksumOffset()) == r.layout.checksumField()
}
