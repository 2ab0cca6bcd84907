package offload

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestVirtioHeaderLayout(t *testing.T) {
	known := VirtioHeader{unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, unix.VIRTIO_NET_HDR_GSO_TCPV6 | unix.VIRTIO_NET_HDR_GSO_ECN}
	must(binary.Encode(known[2:], binary.NativeEndian, []uint16{86, 1428, 54, 16}))

	var h VirtioHeader
	h.SetFlags(NeedsChecksum)
	h.SetGSOType(GSOTCPv6 | GSOECN)
	h.SetHeaderLen(86)
	h.SetGSOSize(1428)
	h.SetChecksumStart(54)
	h.SetChecksumOffset(16)
	if h != known {
		t.Errorf("wrote %x, want %x", h, known)
	}
	read := []uint16{uint16(known.Flags()), uint16(known.GSOType()), known.HeaderLen(), known.GSOSize(), known.ChecksumStart(), known.ChecksumOffset()}
	if want := []uint16{1, 0x84, 86, 1428, 54, 16}; !slices.Equal(read, want) {
		t.Errorf("read %v, want %v", read, want)
	}
	if DataValid != unix.VIRTIO_NET_HDR_F_DATA_VALID {
		t.Errorf("DataValid is %d", DataValid)
	}
}

func TestInsertVLAN(t *testing.T) {
	for name, p := range kinds {
		for _, mss := range []int{0, 1000} {
			t.Run(name, func(t *testing.T) {
				p := p.with(2500)
				h, frame := p.fromTAP(mss)
				h.SetHeaderLen(uint16(p.headerLen()))
				buf := append([]byte{9, 9, 9, 9}, frame...)
				InsertVLAN(&h, buf, 4094)
				p.vlans = []uint16{4094}
				wire, _ := toWire(t, fullCard, h, buf)
				wantFrames(t, wire, framesOf(p.split(mss)))
				if int(h.HeaderLen()) != p.headerLen() {
					t.Errorf("hdr_len is %d, want %d", h.HeaderLen(), p.headerLen())
				}
			})
		}
	}
}

func TestInsertVLANDoesNotInventOffsets(t *testing.T) {
	var h VirtioHeader
	InsertVLAN(&h, make([]byte, 18), 1)
	if h != (VirtioHeader{}) {
		t.Errorf("an empty header became %x", h)
	}
	h.SetFlags(NeedsChecksum)
	h.SetChecksumStart(0xfffe)
	InsertVLAN(&h, make([]byte, 18), 1)
	if h.ChecksumStart() < 0xfffe {
		t.Errorf("csum_start wrapped to %d", h.ChecksumStart())
	}
}
