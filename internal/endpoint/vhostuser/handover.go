package vhostuser

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/endpoint"
)

// exported is a frozen device. The next release reads it too.
type exported struct {
	MAC      [6]byte          `json:"mac"`
	MTU      int              `json:"mtu"`
	Carrier  bool             `json:"carrier"`
	Offload  bool             `json:"offload"`
	Queues   int              `json:"queues"`
	Turns    fileNumber       `json:"turns"`
	Listener fileNumber       `json:"listener"`
	Node     node             `json:"node"`
	Session  *exportedSession `json:"session"`
}

type exportedSession struct {
	terms
	Conn     fileNumber   `json:"conn"`
	Memory   []fileNumber `json:"memory"`
	LogFile  fileNumber   `json:"log_file"`
	Kicks    []fileNumber `json:"kicks"`
	Calls    []fileNumber `json:"calls"`
	Partial  []byte       `json:"partial"`
	Pending  []fileNumber `json:"pending"`
	HeardOwn bool         `json:"heard_own"`
}

// Freeze implements [endpoint.Socket].
func (d *Device) Freeze() error {
	d.turn.Lock()
	defer d.turn.Unlock()
	if d.thawed != nil {
		return errors.New("the socket is being handed over already")
	}
	common, err := unix.MemfdCreate("rdmatap-turns", unix.MFD_CLOEXEC)
	if err != nil {
		return fmt.Errorf("make the rings' locks: %w", err)
	}
	defer unix.Close(common)
	return d.freeze(common)
}

func (d *Device) freeze(common int) error {
	turns, err := openTurns(common)
	if err != nil {
		return err
	}
	d.thawed = make(chan struct{})
	d.turns.Store(turns)
	d.awaitBatches()
	return nil
}

// Thaw implements [endpoint.Socket].
func (d *Device) Thaw() {
	d.turn.Lock()
	defer d.turn.Unlock()
	if d.thawed != nil {
		d.endTurns()
		// The other process may have died between using a buffer and the signal for that.
		for _, v := range d.rings {
			v.signalAgain()
		}
		close(d.thawed)
		d.thawed = nil
	}
}

// Export implements [endpoint.Endpoint]. The device must be frozen.
func (d *Device) Export() (state []byte, files []*os.File, err error) {
	d.turn.Lock()
	defer d.turn.Unlock()
	if d.thawed == nil {
		return nil, nil, errors.New("the socket is not frozen")
	}
	var p packing
	link, _ := d.Latest()
	e := exported{MAC: link.MAC, MTU: link.MTU, Carrier: link.Carrier, Offload: d.Facts().Checksum, Queues: len(d.Queues())}
	// A duplicate would keep our locks alive after our death.
	e.Turns = p.keep(unix.Open(pathOf(d.turns.Load().fd), unix.O_RDWR|unix.O_CLOEXEC, 0))
	if d.listener != nil {
		e.Listener, e.Node = p.keep(duplicate(d.listener.fd)), d.listener.node
	}
	if s := d.session; s != nil {
		e.Session = &exportedSession{
			terms: s.terms, Conn: p.keep(duplicate(s.conn)), Kicks: p.addAll(s.kicks[:len(s.Rings)]), Calls: p.addAll(s.calls[:len(s.Rings)]),
			Partial: s.partial, Pending: p.addAll(s.pending), HeardOwn: d.sources.heardOwn.Load(),
		}
		for _, m := range s.memory.mappings {
			e.Session.Memory = append(e.Session.Memory, p.add(m.file))
		}
		if s.log != nil {
			e.Session.LogFile = p.add(s.log.file)
		}
	}
	if p.err != nil {
		for _, f := range p.files {
			_ = f.Close()
		}
		return nil, nil, p.err
	}
	state, _ = json.Marshal(e) // it is plain data
	return state, p.files, nil
}

// inherit leaves the device frozen.
func (d *Device) inherit(from *endpoint.Exported) error {
	var e exported
	u := unpacking{files: from.Files, err: json.Unmarshal(from.State, &e)}
	if f := u.take(e.Listener); f != nil {
		d.listener = &listener{fd: f.fd, path: d.config.Path, node: e.Node}
	}
	common := u.take(e.Turns)
	if common == nil {
		return fmt.Errorf("read the offer of a vhost-user socket: %w", errors.Join(u.err, unix.EINVAL))
	}
	defer closeFiles(common)
	if err := errors.Join(d.freeze(common.fd), d.AddQueues(e.Queues), d.SetMAC(e.MAC), d.SetMTU(e.MTU), d.SetOffload(e.Offload)); err != nil {
		return err
	}
	if e.Session != nil {
		// A front end that has spoilt its files must not keep the other NICs from being handed over.
		if err := d.inheritSession(e.Session, &u); u.err != nil {
			return fmt.Errorf("take the connection over: %w", u.err)
		} else if err != nil {
			d.config.Failed(fmt.Errorf("the connection cannot be taken over: %w", err))
			d.dropSession(false)
		}
	}
	d.publish()
	return d.SetCarrier(e.Carrier)
}

func (d *Device) inheritSession(e *exportedSession, u *unpacking) (err error) {
	conn := u.take(e.Conn)
	if conn == nil {
		u.err = errors.Join(u.err, unix.EBADF)
		return u.err
	}
	s := newSession(d, conn.fd)
	d.session = s
	s.partial, s.pending = e.Partial, u.takeAll(e.Pending)
	copy(s.kicks[:], u.takeAll(e.Kicks))
	copy(s.calls[:], u.takeAll(e.Calls))
	memory, log := u.takeAll(e.Memory), u.take(e.LogFile)
	if u.err != nil {
		closeFiles(append(memory, log)...)
		return u.err
	}
	s.terms = e.terms
	d.sources.heardOwn.Store(e.HeardOwn)
	if s.memory, err = mapTable(e.Regions, memory); err != nil {
		closeFiles(log)
	} else if log != nil {
		s.log, err = mapFile(log, e.Log.Offset, e.Log.Size)
	}
	if err != nil {
		return err
	}
	return errors.Join(s.apply(), watch(d.epoll, s.conn, unix.EPOLLIN))
}
