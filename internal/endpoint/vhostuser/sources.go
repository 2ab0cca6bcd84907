package vhostuser

import (
	"encoding/binary"
	"sync/atomic"
)

// sources finds a guest whose MAC is not the link's. The protocol does not tell, so its frames must.
type sources struct {
	own, stranger atomic.Uint64
	heardOwn      atomic.Bool
}

func packed(mac [6]byte) uint64 {
	return uint64(binary.LittleEndian.Uint32(mac[:])) | uint64(binary.LittleEndian.Uint16(mac[4:]))<<32
}

// hear reports whether that is news.
func (s *sources) hear(mac [6]byte) bool {
	switch {
	case s.heardOwn.Load():
		return false
	case packed(mac) == s.own.Load():
		s.heardOwn.Store(true)
		return s.stranger.Load() != 0
	}
	return s.stranger.Load() == 0 && packed(mac) != 0 && s.stranger.CompareAndSwap(0, packed(mac))
}

func (s *sources) onlyStranger() (mac [6]byte) {
	if !s.heardOwn.Load() {
		copy(mac[:], binary.LittleEndian.AppendUint64(nil, s.stranger.Load()))
	}
	return mac
}

func (s *sources) forget() {
	s.stranger.Store(0)
	s.heardOwn.Store(false)
}
