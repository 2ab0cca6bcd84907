package vhostuser

import (
	"errors"
	"fmt"

	"github.com/rdmatap/rdmatap/internal/nic"
)

// handler acts on a request. Its reply is sent if the request always has one, or if the front end asks for one.
type handler struct {
	name          string
	alwaysReplies bool
	act           func(*session, *message) (reply, error)
}

func constant(r reply) func(*session, *message) (reply, error) {
	return func(*session, *message) (reply, error) { return r, nil }
}

// taking adapts a method that takes a payload, and only succeeds or fails.
func taking[T any](act func(*session, T, *message) error) func(*session, *message) (reply, error) {
	return func(s *session, m *message) (reply, error) {
		payload, err := decode[T](m.payload)
		if err != nil {
			return refused, err
		}
		return 0, act(s, payload, m)
	}
}

var handlers = map[request]handler{
	getFeatures:         {"GET_FEATURES", true, constant(reply(offered))},
	getProtocolFeatures: {"GET_PROTOCOL_FEATURES", true, constant(reply(offeredProtocol))},
	getQueueCount:       {"GET_QUEUE_NUM", true, constant(nic.MaxQueuePairs)},
	getRingBase:         {"GET_VRING_BASE", true, (*session).stopRing},
	setLogBase:          {"SET_LOG_BASE", true, taking((*session).setLog)},

	setOwner:            {"SET_OWNER", false, constant(0)},
	resetOwner:          {"RESET_OWNER", false, (*session).stopAll},
	setLogFile:          {"SET_LOG_FD", false, constant(0)},
	setRingErrors:       {"SET_VRING_ERR", false, constant(0)},
	setFeatures:         {"SET_FEATURES", false, taking((*session).setFeatures)},
	setProtocolFeatures: {"SET_PROTOCOL_FEATURES", false, taking((*session).setProtocol)},
	setMemoryTable:      {"SET_MEM_TABLE", false, taking((*session).setMemory)},
	setRingSize:         {"SET_VRING_NUM", false, taking((*session).setSize)},
	setRingAddresses:    {"SET_VRING_ADDR", false, taking((*session).setAddresses)},
	setRingBase:         {"SET_VRING_BASE", false, taking((*session).setBase)},
	setRingKick:         {"SET_VRING_KICK", false, taking((*session).startRing)},
	setRingCall:         {"SET_VRING_CALL", false, taking((*session).setCall)},
	setRingEnabled:      {"SET_VRING_ENABLE", false, taking((*session).enable)},
	sendRARP:            {"SEND_RARP", false, taking((*session).announce)},
	setMTU:              {"NET_SET_MTU", false, (*session).setMTU},
}

// answer fails if the connection is to end.
func (s *session) answer(m *message) error {
	defer func() { closeFiles(m.files...) }()
	h, known := handlers[m.Request]
	result, err := refused, fmt.Errorf("its request %d is of a feature that was not offered", m.Request)
	if known {
		if result, err = h.act(s, m); err != nil {
			result, err = refused, fmt.Errorf("its request %s is wrong: %w", h.name, err)
		}
	}
	if h.alwaysReplies && err == nil || !h.alwaysReplies && m.Flags&needsReply != 0 {
		if sendErr := s.send(result.to(m.messageHeader)); err == nil {
			err = sendErr
		}
	}
	return err
}

func (s *session) setFeatures(chosen features, _ *message) error {
	// The front end gives its guest the MAC and the link's state itself, and some say so.
	const itsOwn features = 1<<5 | 1<<16
	if unknown := chosen &^ (offered | itsOwn); unknown != 0 {
		return fmt.Errorf("the features %#x were not offered", uint64(unknown))
	}
	s.Features, s.HasFeatures = chosen, true
	return s.apply()
}

func (s *session) setProtocol(chosen protocolFeatures, _ *message) error {
	if unknown := chosen &^ offeredProtocol; unknown != 0 {
		return fmt.Errorf("the features %#x were not offered", uint64(unknown))
	}
	s.Protocol = chosen
	return nil
}

func (s *session) setMemory(table tableHeader, m *message) (err error) {
	if table.Regions > maxRegions {
		return fmt.Errorf("it has more than %d regions", maxRegions)
	}
	const tableHeaderLen, regionLen = 8, 32
	regions := make([]region, table.Regions)
	for i := range regions {
		if regions[i], err = decode[region](m.payload[tableHeaderLen+i*regionLen:]); err != nil {
			return err
		}
	}
	files, err := m.takeFiles(len(regions), memoryFile)
	if err != nil {
		return err
	}
	memory, err := mapTable(regions, files)
	if err != nil {
		return err
	}
	defer s.memory.close()
	s.memory, s.Regions = memory, regions
	return s.apply()
}

func (s *session) setLog(area logArea, m *message) error {
	if area.Offset%4 != 0 {
		return errors.New("the log is not aligned")
	}
	files, err := m.takeFiles(1, memoryFile)
	if err != nil {
		return err
	}
	log, err := mapFile(files[0], area.Offset, area.Size)
	if err != nil {
		return err
	}
	defer s.log.close()
	s.log, s.Log = log, area
	return s.apply()
}

func (s *session) announce(mac [6]byte, _ *message) error {
	s.device.sendRARP(mac)
	return nil
}

// setMTU refuses one whose frames would be lost. QEMU then says so, and does not start the device.
func (s *session) setMTU(m *message) (reply, error) {
	mtu, err := decode[uint64](m.payload)
	s.MTU = int(min(mtu, 1<<16-1))
	state, _ := s.device.Latest()
	if s.RefusedMTU = s.MTU < nic.MinMTU || s.MTU > state.MTU; s.RefusedMTU {
		return refused, err
	}
	return 0, err
}
