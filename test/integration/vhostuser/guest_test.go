package vhostuser

import (
	"bytes"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/frontend"
)

const everyProtocol = frontend.ProtocolMultiqueue | frontend.ProtocolLog | frontend.ProtocolRARP | frontend.ProtocolReplyAck | frontend.ProtocolMTU

// linux has more buffers than all flows have frames on their way, since a sibling's frame waits for none.
// Its indices soon wrap.
var linux = frontend.Config{Features: frontend.Linux, Protocol: everyProtocol, RingSize: 1024, FirstIndex: 65500}

func withFeatures(features frontend.Features) frontend.Config {
	c := linux
	c.Features = features
	return c
}

func withPairs(pairs int) frontend.Config {
	c := withFeatures(frontend.Linux | frontend.Multiqueue)
	c.Pairs = pairs
	return c
}

// guest is a virtual machine. Like a real one it looks at a receive ring only when it is
// called, so a lost call shows as a lost frame.
type guest struct {
	*station
	*frontend.Device
	nic *testNIC
	// slowness is how long it takes for each frame that it gets.
	slowness time.Duration

	sending   sync.Mutex
	listening sync.WaitGroup
	deaf      atomic.Bool
}

// newGuest makes one that is neither connected nor listening.
func (s *site) newGuest(n *testNIC, config frontend.Config) *guest {
	s.t.Helper()
	device, err := frontend.New(config)
	s.Must(err)
	g := &guest{station: s.newStation("the guest of "+n.Name, n.mac), Device: device, nic: n}
	g.transmit = func(lane int, frame []byte) error { return g.sendOn(lane, frontend.Header{}, frame) }
	s.t.Cleanup(func() {
		g.stopListening()
		s.Must(g.Close())
	})
	return g
}

// boot returns a guest whose frames move.
func (s *site) boot(n *testNIC, config frontend.Config) *guest {
	s.t.Helper()
	g := s.newGuest(n, config)
	g.connect()
	g.awaitUp()
	return g
}

func (g *guest) dial() *frontend.Conn {
	g.site.t.Helper()
	conn, err := frontend.Dial(g.nic.socket)
	g.site.Must(err)
	return conn
}

// connect starts the rings where they are, through a new connection.
func (g *guest) connect() {
	g.site.t.Helper()
	g.stopListening()
	g.Disconnect()
	g.site.Must(g.Reconnect(g.dial()))
	g.listen()
}

func (g *guest) awaitUp() {
	g.site.t.Helper()
	g.site.Eventually(g.name+" to be up", func() bool {
		status := g.nic.Status()
		return status.State() == "up" && status.VhostUser.QueuePairs == len(g.Pairs)
	})
}

// quit hangs up, and waits until the NIC knows.
func (g *guest) quit() {
	g.site.t.Helper()
	g.stopListening()
	g.Disconnect()
	g.site.awaitState(g.nic, "no-front-end")
}

func (g *guest) sendOn(lane int, header frontend.Header, frame []byte) error {
	g.sending.Lock()
	defer g.sending.Unlock()
	return g.Pairs[lane%len(g.Pairs)].Out.Send(header, frame, frontend.Layout{})
}

func (g *guest) listen() {
	g.deaf.Store(false)
	for _, pair := range g.Pairs {
		g.listening.Go(func() {
			for !g.deaf.Load() {
				if err := g.receiveOrSleep(pair.In); err != nil {
					g.site.t.Errorf("%s: %v", g.name, err)
					return
				}
			}
		})
	}
}

func (g *guest) receiveOrSleep(in *frontend.ReceiveQueue) error {
	header, parts, err := in.Next()
	if err != nil {
		return err
	} else if parts != nil {
		r := frontend.Received{Header: header, Frame: bytes.Join(parts, nil)[g.Config.Features.HeaderBytes():]}
		time.Sleep(g.slowness)
		err = in.Refill()
		g.arrive(r)
		return err
	}
	if in.Arm() {
		_, err = in.Call.Await(time.Now().Add(time.Hour))
	}
	in.Disarm()
	return err
}

// stopListening brings the receive queues to rest.
func (g *guest) stopListening() {
	g.deaf.Store(true)
	for _, pair := range g.Pairs {
		_ = pair.In.Call.Signal() // a full one wakes its listener too
	}
	g.listening.Wait()
}

// unreadBytes is 0 once the back end has read all that was sent.
func (g *guest) unreadBytes() (count int) {
	g.site.t.Helper()
	raw, err := g.Conn.Socket.SyscallConn()
	g.site.Must(err)
	g.site.Must(raw.Control(func(fd uintptr) { count, err = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) }))
	g.site.Must(err)
	return count
}
