package vhostuser

import (
	"slices"

	"github.com/rdmatap/rdmatap/internal/endpoint"
)

// sendRARP teaches the switches where a MAC is, without knowing the guest's addresses. The frame
// is a request of RFC 903. It leaves as the guest's own would, so the guard judges it.
func (r *router) sendRARP(mac [6]byte) {
	const shortestFrame = 60
	broadcast, noAddress := slices.Repeat([]byte{0xff}, 6), make([]byte, 4)
	request := []byte{0x80, 0x35, 0, 1, 0x08, 0x00, 6, 4, 0, 3}
	frame := slices.Concat(broadcast, mac[:], request, mac[:], noAddress, mac[:], noAddress)
	select {
	case r.announcements <- append(frame, make([]byte, shortestFrame-len(frame))...):
		r.ringBell()
	default: // those that wait say the same
	}
}

func (r *router) forgetAnnouncements() {
	for range cap(r.announcements) {
		select {
		case <-r.announcements:
		default:
		}
	}
}

// Reannounce implements [endpoint.IP].
func (d *Device) Reannounce(move endpoint.Move) error {
	for _, mac := range move.MACs {
		d.sendRARP(mac)
	}
	return nil
}
