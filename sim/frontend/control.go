package frontend

import (
	"fmt"
	"net"
)

// Attach takes over a connection, and goes through Negotiate, SendMemory and Start.
func (d *Device) Attach(conn *Conn) error {
	if err := d.Negotiate(conn); err != nil {
		return err
	}
	if err := d.SendMemory(); err != nil {
		return err
	}
	return d.Start()
}

// Reconnect is Attach after a back end has gone without stopping the rings. As in
// QEMU, each goes on at its used index. For another base, set Queue.Base and call Attach.
func (d *Device) Reconnect(conn *Conn) error {
	for _, q := range d.Queues() {
		q.Base = q.UsedIndex()
	}
	return d.Attach(conn)
}

// Negotiate takes over a connection in place of any earlier one, and agrees on the features.
func (d *Device) Negotiate(conn *Conn) error {
	if conn != d.Conn {
		d.Disconnect()
	}
	d.Conn = conn
	if err := d.dropLog(); err != nil {
		return err
	}
	features, err := conn.Get(GetFeatures)
	if err != nil {
		return err
	}
	d.Offered = Offer{Features: Features(features)}
	if missing := d.Config.Features &^ d.Offered.Features; missing != 0 {
		return fmt.Errorf("the back end lacks the features %#x", missing)
	}
	if d.Config.Features.Has(HasProtocol) {
		if err := d.negotiateProtocol(); err != nil {
			return err
		}
	}
	if err := conn.Set(SetOwner, nil); err != nil {
		return err
	}
	return conn.Set(SetFeatures, Words(uint64(d.Config.Features)))
}

func (d *Device) negotiateProtocol() error {
	wanted := d.Config.Protocol
	offered, err := d.Conn.Get(GetProtocolFeatures)
	if err != nil {
		return err
	}
	d.Offered.Protocol = Protocol(offered)
	if missing := wanted &^ d.Offered.Protocol; missing != 0 {
		return fmt.Errorf("the back end lacks the protocol features %#x", missing)
	}
	if err := d.Conn.Set(SetProtocolFeatures, Words(uint64(wanted))); err != nil {
		return err
	}
	d.Conn.Acknowledged = wanted.Has(ProtocolReplyAck)
	if !wanted.Has(ProtocolMultiqueue) {
		return nil
	}
	queues, err := d.Conn.Get(GetQueueNum)
	d.Offered.Queues = int(queues)
	return err
}

// SendMemory sends the table of all regions. The rings may be running.
func (d *Device) SendMemory() error {
	var (
		table []Placement
		fds   []int
	)
	for _, r := range d.Memory.Regions() {
		table, fds = append(table, r.Placement), append(fds, r.FD)
	}
	return d.setAndSync(SetMemTable, MemoryTable(table...), fds...)
}

func (d *Device) setAndSync(request Request, payload []byte, fds ...int) error {
	if err := d.Conn.Set(request, payload, fds...); err != nil {
		return err
	}
	return d.Conn.Sync()
}

// Start starts and enables all rings.
func (d *Device) Start() error {
	for _, q := range d.Queues() {
		if err := d.StartRing(q); err != nil {
			return err
		}
	}
	if !d.Config.Features.Has(HasProtocol) { // Rings then begin enabled.
		return nil
	}
	for _, q := range d.Queues() {
		if err := d.Enable(q, true); err != nil {
			return err
		}
	}
	return nil
}

// StartRing describes a ring to the back end, to go on at its Base, and kicks it. It does not enable it.
func (d *Device) StartRing(q *Queue) error {
	index := Words(uint64(q.Index))
	for _, m := range []Message{
		{Request: SetVringNum, Payload: RingState(q.Index, uint32(q.Size))},
		{Request: SetVringBase, Payload: RingState(q.Index, uint32(q.Base))},
		{Request: SetVringAddr, Payload: d.Addresses(q).Bytes()},
		{Request: SetVringErr, Payload: index, FDs: []int{int(q.Error)}},
		{Request: SetVringCall, Payload: index, FDs: []int{int(q.Call)}},
		{Request: SetVringKick, Payload: index, FDs: []int{int(q.Kick)}},
	} {
		if err := d.Conn.Set(m.Request, m.Payload, m.FDs...); err != nil {
			return err
		}
	}
	if err := q.Kick.Signal(); err != nil {
		return fmt.Errorf("kick ring %d: %w", q.Index, err)
	}
	return d.Conn.Sync()
}

// Addresses returns what SET_VRING_ADDR says of a ring.
func (d *Device) Addresses(q *Queue) RingAddresses {
	return RingAddresses{
		Ring: q.Index, Descriptors: q.Descriptors.Virtual, Used: q.Used.Virtual, Available: q.Available.Virtual,
		Logged: d.Log != nil, LogAt: q.Used.Guest,
	}
}

// Enable enables or disables a ring.
func (d *Device) Enable(q *Queue, on bool) error {
	return d.setAndSync(SetVringEnable, RingState(q.Index, bit(on)))
}

// Stop stops all rings. Start takes them up again.
func (d *Device) Stop() error {
	for _, q := range d.Queues() {
		if err := d.StopRing(q); err != nil {
			return err
		}
	}
	return nil
}

// StopRing stops a ring by GET_VRING_BASE, and keeps the answer in its Base.
func (d *Device) StopRing(q *Queue) error {
	state, err := d.Conn.Ask(Message{Request: GetVringBase, Flags: FlagVersion, Payload: RingState(q.Index, 0)})
	if err != nil {
		return err
	}
	// Nothing tracks chains in flight, so one that was taken and not used would be lost.
	ring, base := uint32(state), uint32(state>>32)
	if used := q.UsedIndex(); ring != uint32(q.Index) || base != uint32(used) {
		return violation("asked to stop ring %d, whose used index is %d, it named ring %d and base %d", q.Index, used, ring, base)
	}
	q.Base = uint16(base)
	return nil
}

// SetMTU tells the back end the guest's MTU. Only with ProtocolReplyAck is a refusal seen.
func (d *Device) SetMTU(mtu int) error { return d.setAndSync(NetSetMTU, Words(uint64(mtu))) }

// Announce asks the back end to send a RARP for a MAC, as after a migration.
func (d *Device) Announce(mac net.HardwareAddr) error {
	var payload [8]byte
	copy(payload[:], mac)
	return d.setAndSync(SendRARP, payload[:])
}
