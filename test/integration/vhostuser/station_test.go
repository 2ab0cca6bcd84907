package vhostuser

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/rdmatap/rdmatap/sim/frontend"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/frames"
	"github.com/rdmatap/rdmatap/test/rig"
)

// station sends and receives frames: the far end, the host, the user of a TAP, or a guest.
type station struct {
	site      *site
	name, mac string
	// transmit keeps the frames of one lane in order. It is safe for concurrent use.
	transmit func(lane int, frame []byte) error
	// inbox has all that has come, except the frames of flows.
	inbox chan frontend.Received

	mu       sync.Mutex
	numbered map[flowID]arrivals
}

func (s *site) newStation(name, mac string) *station {
	return &station{site: s, name: name, mac: mac, inbox: make(chan frontend.Received, 4096), numbered: map[flowID]arrivals{}}
}

func (s *site) onLink(name, mac string, n *lab.Namespace, link string) *station {
	s.t.Helper()
	st, socket := s.newStation(name, mac), s.Frames(n, link)
	st.transmit = func(_ int, frame []byte) error { return socket.Send(frame) }
	go func() {
		for {
			if frame, err := socket.Receive(time.Hour); err == nil {
				st.arrive(frontend.Received{Frame: frame})
			} else if errors.Is(err, os.ErrClosed) || s.t.Context().Err() != nil {
				return
			}
		}
	}()
	return st
}

func (s *site) wire() *station { return s.onLink("the wire", simctl.FarMAC, s.Far, simctl.FarLink) }
func (s *site) host() *station { return s.onLink("the host", simctl.HostMAC, s.Host, parent) }

// tap makes a NIC with a TAP, and returns its user.
func (s *site) tap(by maker, name string, flags ...string) *station {
	s.t.Helper()
	mac := s.newMAC()
	s.awaitState(by(name, append([]string{"--mac", mac}, flags...)...), "up")
	s.AwaitCarrier(s.Host, name, true)
	return s.onLink(name, mac, s.Host, name)
}

func (st *station) arrive(r frontend.Received) {
	if st.noteNumbered(r.Frame) {
		return
	}
	select {
	case st.inbox <- r:
	default: // a test that wants it will miss it
	}
}

func (st *station) send(all ...[]byte) {
	st.site.t.Helper()
	for _, frame := range all {
		st.site.Must(st.transmit(0, frame))
	}
}

func (st *station) next(awaited string) frontend.Received {
	st.site.t.Helper()
	select {
	case r := <-st.inbox:
		return r
	case <-time.After(simtest.Patience):
		st.site.t.Fatalf("%s has not got %s", st.name, awaited)
		return frontend.Received{}
	}
}

// until returns what comes before a frame.
func (st *station) until(last []byte) (before [][]byte) {
	st.site.t.Helper()
	for {
		frame := st.next(fmt.Sprintf("%x, but %d other frames", last[:18], len(before))).Frame
		if bytes.Equal(frame, last) {
			return before
		}
		before = append(before, frame)
	}
}

// expect fails unless exactly these frames come next.
func (st *station) expect(all ...[]byte) {
	st.site.t.Helper()
	for i, want := range all {
		if got := st.next(fmt.Sprintf("frame %d of %d, %x", i+1, len(all), want[:18])).Frame; !bytes.Equal(got, want) {
			st.site.t.Fatalf("%s, frame %d of %d:\n got %d bytes, %.80x\nwant %d bytes, %.80x", st.name, i+1, len(all), len(got), got, len(want), want)
		}
	}
}

// reaches sends a frame, and returns what the receiver has got before it.
func (st *station) reaches(to *station) (before [][]byte) {
	st.site.t.Helper()
	marker := st.site.Marker(to.mac, st.mac)
	st.send(marker)
	return to.until(marker)
}

func (st *station) talksWith(other *station) {
	st.site.t.Helper()
	st.reaches(other)
	other.reaches(st)
}

// probes returns different frames of one size.
func (st *station) probes(to string, count, size int) (all [][]byte) {
	for i := range count {
		all = append(all, rig.Probe(to, st.mac, i, size))
	}
	return all
}

func between(from, to string) frames.Sender {
	return frames.Sender{From: frames.MAC(rig.MAC(from)), To: frames.MAC(rig.MAC(to))}
}
