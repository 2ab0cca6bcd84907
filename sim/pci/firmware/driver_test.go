package firmware

import (
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/pci/ifc"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// testWire keeps what the card sends, and gives it what a test has queued.
type testWire struct {
	readable      int
	waiting, sent [][]byte
}

func (w *testWire) Descriptor() int { return w.readable }

func (w *testWire) Read([]byte) (frame []byte) {
	if len(w.waiting) > 0 {
		_, _ = unix.Read(w.readable, make([]byte, 8))
		frame, w.waiting = w.waiting[0], w.waiting[1:]
	}
	return frame
}

func (w *testWire) Write(parts ...[]byte) unix.Errno {
	w.sent = append(w.sent, slices.Concat(parts...))
	return 0
}

func (*testWire) SetCarrier(bool)           {}
func (*testWire) FarEndUp() bool            { return true }
func (*testWire) Follow(func() error) error { return nil }
func (*testWire) Lost() uint64              { return 0 }

// driver is just enough of one to start a function through its BAR. It holds the
// card's lock except in await.
type driver struct {
	*Firmware
	t          *testing.T
	ram        nic.Flat
	free       uint64
	wire       *testWire
	interrupts []int

	uar, pd, domain, eq, cq, physicalKey uint32
	eqRing, cqRing                       uint64
}

const (
	testQueue, testMailboxes = 1 * pageBytes, 2 * pageBytes
	testVector               = 3
)

func newDriver(t *testing.T, config simctl.Config) *driver { return newDrivers(t, config, 1)[0] }

// newDrivers starts each function of a card with that many ports.
func newDrivers(t *testing.T, config simctl.Config, ports int) (drivers []*driver) {
	var cards []*nic.Card
	for port := range ports {
		readable, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK|unix.EFD_SEMAPHORE)
		if err != nil {
			t.Fatal(err)
		}
		d := &driver{t: t, ram: make(nic.Flat, 256*pageBytes), free: 16 * pageBytes, wire: &testWire{readable: readable}}
		d.Firmware = New(Host{d.ram, func(vector int) { d.interrupts = append(d.interrupts, vector) }}, net.HardwareAddr{2, 0, 0, 0, 0, byte(1 + port)})
		card, err := nic.NewOnWire(config, d.wire, d.Firmware)
		if err != nil {
			t.Fatal(err)
		}
		drivers, cards = append(drivers, d), append(cards, card)
	}
	if ports > 1 {
		cards[1].ShareLock(cards[0])
		Join(drivers[0].Firmware, drivers[1].Firmware)
	}
	cards[0].Lock()
	for i, d := range drivers {
		d.Attach(cards[i])
		d.card.Start(nil)
	}
	t.Cleanup(func() {
		for _, d := range drivers {
			d.assertViolation("")
		}
		cards[0].Unlock()
		for _, d := range drivers {
			d.card.Close()
			unix.Close(d.wire.readable)
		}
	})
	for _, d := range drivers {
		d.start()
	}
	return drivers
}

func (d *driver) start() {
	d.write32(commandQueueLow, testQueue)
	d.must("ENABLE_HCA", nil)
	d.must("MANAGE_PAGES", values{ifc.CommandOpMod: 1, ifc.ManagePagesInputNumEntries: bootPages + initPages})
	d.must("INIT_HCA", nil)
	d.uar, d.pd, d.domain = d.must("ALLOC_UAR", nil), d.must("ALLOC_PD", nil), d.must("ALLOC_TRANSPORT_DOMAIN", nil)
	d.physicalKey = d.must("CREATE_MKEY", within(ifc.CreateMkeyMemoryKeyMkeyEntry, values{ifc.KeyPD: d.pd, ifc.KeyLength64: 1, ifc.KeyLW: 1})) << variantBits
	d.eq, d.eqRing = d.createEQ(1<<eventPortChange | 1<<eventQueueError)
	d.cqRing = d.page()
	d.cq = d.must("CREATE_CQ", d.cqContext())
	d.must("ACCESS_REG", values{ifc.AccessRegisterRegisterID: registerStatus},
		within(ifc.AccessRegisterRegisterData, values{ifc.PAOSASE: 1, ifc.PAOSAdminStatus: 1}))
}

func (d *driver) createEQ(subscriptions uint32) (number uint32, ring uint64) {
	ring = d.page()
	return d.must("CREATE_EQ", values{ifc.CreateEQPAS: uint32(ring), ifc.CreateEQEventBitmask: subscriptions},
		within(ifc.CreateEQEQContextEntry, values{ifc.EQLogEQSize: 2, ifc.EQUARPage: d.uar, ifc.EQIntr: testVector})), ring
}

func (d *driver) cqContext() values {
	context := within(ifc.CreateCQCQContext, values{ifc.CQLogCQSize: 6, ifc.CQUARPage: d.uar, ifc.CQCEQNOrAPUElement: d.eq, ifc.CQDBRAddr: uint32(d.page())})
	context[ifc.CreateCQPAS] = uint32(d.cqRing)
	return context
}

func (d *driver) page() uint64 {
	d.free += pageBytes
	return d.free - pageBytes
}

// within moves fields into a structure that is part of another.
func within(outer ifc.Field, inner values) values {
	moved := values{}
	for field, value := range inner {
		moved[ifc.Field{Offset: outer.Offset + field.Offset, Bits: field.Bits}] = value
	}
	return moved
}

func (d *driver) write32(offset uint64, value uint32) { d.Write(offset, be.AppendUint32(nil, value)) }

func (d *driver) read32(offset uint64) uint32 {
	var word [4]byte
	d.Read(offset, word[:])
	return be.Uint32(word[:])
}

// The size of all commands and answers here, which needs three mailboxes.
const testMessageBytes = inlineBytes + 3*mailboxData

// prepare puts a command into slot 0. Later fields override earlier ones.
func (d *driver) prepare(name string, fields ...values) (slot []byte) {
	const token = 0x5a
	in := make(ifc.Struct, testMessageBytes)
	for code, c := range commands {
		if c.name == name {
			in.Set(ifc.CommandOpcode, uint32(code))
		}
	}
	for _, v := range fields {
		v.storeIn(in)
	}
	for i := range 6 {
		box := d.ram[testMailboxes+1024*i:]
		copy(box, mailboxPart(in, i%3))
		be.PutUint64(box[mailboxNext:], uint64(testMailboxes+1024*(i+1)))
		be.PutUint32(box[mailboxNumber:], uint32(i%3))
		box[mailboxToken] = token
	}
	slot = d.ram[testQueue:][:slotBytes]
	copy(slot[slotInput:], in[:inlineBytes])
	be.PutUint32(slot[slotInputLength:], testMessageBytes)
	be.PutUint32(slot[slotOutputLength:], testMessageBytes)
	be.PutUint64(slot[slotInputMailbox:], testMailboxes)
	be.PutUint64(slot[slotOutputMailbox:], testMailboxes+3*1024)
	slot[slotToken], slot[slotStatus] = token, ownedByFirmware
	return slot
}

func (d *driver) run(name string, fields ...values) (out ifc.Struct) {
	d.t.Helper()
	slot := d.prepare(name, fields...)
	d.write32(commandDoorbell, 1)
	if slot[slotStatus] != 0 {
		d.t.Fatalf("%s: the slot's status is %#x", name, slot[slotStatus])
	}
	return ifc.Struct(slices.Concat(slot[slotOutput:][:inlineBytes], d.ram[testMailboxes+3*1024:][:mailboxData]))
}

// must runs a command that has to succeed, and returns the number in its answer.
func (d *driver) must(name string, fields ...values) uint32 {
	d.t.Helper()
	out := d.run(name, fields...)
	if out.Has(ifc.AnswerStatus) {
		d.t.Fatalf("%s: status %#x: %s", name, out[0], d.refusals[name])
	}
	return out.Get(ifc.AnswerNumber)
}

// mustFail runs a command that has to be refused, with that violation or none for "".
func (d *driver) mustFail(violation simctl.ViolationKind, name string, fields ...values) {
	d.t.Helper()
	if !d.run(name, fields...).Has(ifc.AnswerStatus) {
		d.t.Errorf("%s has succeeded", name)
	}
	d.assertViolation(violation)
}

// unlocked runs f while the engine may work.
func (d *driver) unlocked(f func()) {
	d.card.Release()
	defer d.card.Lock()
	f()
}

func (d *driver) await(what string, done func() bool) {
	d.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); {
		if time.Now().After(deadline) {
			d.t.Fatalf("still waiting for %s", what)
		}
		d.unlocked(func() { time.Sleep(time.Millisecond) })
	}
}

func (d *driver) takeViolations() (violations []simctl.Violation) {
	d.unlocked(func() { _ = nic.Service{Card: d.card}.Violations(true, &violations) })
	return violations
}

// assertViolation checks that there was one, of that kind, or none for "".
func (d *driver) assertViolation(want simctl.ViolationKind) {
	d.t.Helper()
	got := d.takeViolations()
	if want == "" && len(got) != 0 || want != "" && (len(got) != 1 || got[0].Kind != want) {
		d.t.Errorf("violations: %v, want %q", got, want)
	}
}

// testRing is an SQ or an RQ in one page.
type testRing struct {
	number         uint32
	ring, record   uint64
	postedInBlocks uint16
}

func (d *driver) ringContext(q *testRing, logEntries, logEntryBytes uint32) values {
	q.ring, q.record = d.page(), d.page()
	return values{
		ifc.WQWQType: cyclicRing, ifc.WQPD: d.pd, ifc.WQUARPage: d.uar, ifc.WQLogWQSz: logEntries, ifc.WQLogWQStride: logEntryBytes,
		ifc.WQPAS: uint32(q.ring), ifc.WQDBRAddr: uint32(q.record),
	}
}

// readySQ makes a queue for frames and UMRs.
func (d *driver) readySQ() *testRing { return d.readySQThrough(d.tis(nil)) }

func (d *driver) tis(context values) uint32 {
	return d.must("CREATE_TIS", within(ifc.CreateTISCtx, values{ifc.TISTransportDomain: d.domain}), within(ifc.CreateTISCtx, context))
}

func (d *driver) readySQThrough(tis uint32) *testRing {
	q := &testRing{}
	q.number = d.must("CREATE_SQ", within(ifc.CreateSQCtx, within(ifc.SQWQ, d.ringContext(q, 6, 6))),
		within(ifc.CreateSQCtx, values{ifc.SQCQN: d.cq, ifc.SQRegUMR: 1, ifc.SQTISLstSz: 1, ifc.SQTISNum0: tis}))
	d.must("MODIFY_SQ", values{ifc.CommandNumber: q.number}, within(ifc.ModifySQCtx, values{ifc.SQState: 1}))
	return q
}

// stage puts a WQE in the ring and counts it in the record, without a doorbell.
func (d *driver) stage(q *testRing, opcode byte, wqe []byte) {
	be.PutUint32(wqe, uint32(q.postedInBlocks)<<8|uint32(opcode))
	be.PutUint32(wqe[4:], q.number<<8|uint32(len(wqe)/unitBytes))
	copy(d.ram[q.ring+uint64(q.postedInBlocks)*blockBytes:], wqe)
	q.postedInBlocks += uint16((len(wqe) + blockBytes - 1) / blockBytes)
	be.PutUint32(d.ram[q.record+4:], uint32(q.postedInBlocks))
}

func (d *driver) sendRegister() uint64 { return uint64(d.uar)*pageBytes + firstSendRegister }

// post executes a WQE, and reports whether the queue still works.
func (d *driver) post(q *testRing, opcode byte, wqe []byte) bool {
	d.stage(q, opcode, wqe)
	d.Write(d.sendRegister(), wqe[:8])
	sq := &d.sqs.get(q.number).SQ
	d.card.Drain(sq)
	return sq.State() == nic.Ready
}

// sendTo sends a frame whose destination has these first and last bytes.
func (d *driver) sendTo(q *testRing, first, last byte) {
	frame := d.page()
	d.ram[frame], d.ram[frame+5] = first, last
	if !d.send(q, 60, d.physicalKey, frame) {
		d.t.Fatal("the send has failed")
	}
}

func dataSegment(size int, key uint32, address uint64) []byte {
	return be.AppendUint64(be.AppendUint32(be.AppendUint32(nil, uint32(size)), key), address)
}
