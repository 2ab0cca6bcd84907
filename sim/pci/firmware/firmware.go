// Package firmware is what a driver sees of a ConnectX through BAR 0: the command
// queue, event queues and doorbells. It checks each command and turns it into
// objects of package nic, which moves the frames.
//
// The card's lock guards everything here. Linux's mlx5 driver is the source for
// what each command means; no card was at hand.
package firmware

import (
	"net"
	"time"

	"github.com/rdmatap/rdmatap/sim/nic"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

// Host is the machine that the function is plugged into.
type Host struct {
	// Memory is its RAM, by physical address.
	Memory nic.Memory
	// Interrupt raises an MSI-X vector. It must not block.
	Interrupt func(vector int)
}

// Firmware runs one PCI function.
type Firmware struct {
	card    *nic.Card
	host    Host
	address nic.MAC
	started time.Time
	// functions are all those of the card, in the order of their ports.
	functions []*Firmware
	// stampsOverFCS says that after a reset the port writes time stamps over the FCS.
	stampsOverFCS bool

	registers
	session

	starts, umrs uint64
	// lastEntry numbers the flow entries, which have no numbers in commands.
	lastEntry uint32
	refusals  map[string]string
}

// session is all that a driver has set up, and that a reset forgets.
type session struct {
	enabled, initialised bool
	capabilities         capabilitySet
	// pages is the host memory that the driver has lent to the firmware.
	pages []uint64
	port  port
	vport vport

	heldDoorbell heldDoorbell

	// owners are the users that objects have been made for, by the PID that simctl reports.
	owners map[int]*nic.Owner

	contexts, uars, domains, xrcDomains, sharedQueues table[struct{}]

	pds          table[protectionDomain]
	keys         table[key]
	eqs          table[eventQueue]
	cqs          table[completionQueue]
	qps          table[queuePair]
	sqs          table[sendQueue]
	rqs          table[receiveQueue]
	counterSets  table[counterSet]
	tises        table[sendInterface]
	tirs         table[nic.TIR]
	rqts         table[indirectionTable]
	flowTables   table[flowTable]
	flowGroups   table[flowGroup]
	flowCounters table[nic.FlowCounter]
}

// New returns the firmware of a function whose permanent MAC is address. It is
// the card's nic.FrontEnd, and needs Attach before any other use.
func New(host Host, address net.HardwareAddr) *Firmware {
	f := &Firmware{host: host, started: time.Now(), refusals: map[string]string{}}
	copy(f.address[:], address)
	f.functions = []*Firmware{f}
	return f
}

// Attach gives the firmware its card, and powers it on.
func (f *Firmware) Attach(card *nic.Card) {
	f.card, f.stampsOverFCS = card, card.Config.TimestampOverFCS
	f.Reset()
}

// Reset is a reset of the PCI function.
func (f *Firmware) Reset() {
	f.forget()
	f.registers = registers{mode: interfaceDisabled}
}

// Crash is a fatal error of the firmware. Nothing works until the driver, which
// looks every few seconds, has reset the function and started again.
func (f *Firmware) Crash() {
	if f.virtual() {
		// A VF cannot reset the card. It finds that its physical function has.
		f.Reset()
		return
	}
	f.forget()
	f.crashed = true
}

func (f *Firmware) virtual() bool { return f.card.Config.Profile == simctl.VF }

// forget drops all objects without touching the host's memory again.
func (f *Firmware) forget() {
	for _, owner := range f.owners {
		owner.Dead = true
	}
	f.card.Root, f.card.VXLANPorts, f.card.Config.TimestampOverFCS = nil, nil, f.stampsOverFCS
	if f.isFirst() && f.card.Bond != nil {
		f.setBond(nil)
	}
	f.sqs.releaseAll()
	f.qps.releaseAll()
	f.rqs.releaseAll()
	f.cqs.releaseAll()
	f.keys.releaseAll()
	f.session = session{
		capabilities: f.defaultCapabilities(),
		port:         newPort(),
		vport:        f.newVport(),
		owners:       map[int]*nic.Owner{},

		contexts:     newTable[struct{}]("user context", 1, sharedUID-1),
		uars:         newTable[struct{}]("UAR", firstUAR, BARBytes/pageBytes-1),
		domains:      newTable[struct{}]("transport domain", 1, 1<<logMaxDomains-1),
		xrcDomains:   newTable[struct{}]("XRC domain", 1, lastNumber),
		sharedQueues: newTable[struct{}]("shared receive queue", 1, 1<<logMaxQueues-1),
		pds:          newTable[protectionDomain]("PD", 1, 1<<logMaxQueues-1),
		// Index 1 would give the key that ends a scatter list.
		keys:         newTable[key]("key", 2, lastNumber),
		eqs:          newTable[eventQueue]("EQ", 1, 1<<logMaxEQs-1),
		cqs:          newTable[completionQueue]("CQ", 1, lastNumber),
		counterSets:  newTable[counterSet]("counter set", 1, maxCounterSets),
		tises:        newTable[sendInterface]("TIS", 1, 1<<logMaxQueues-1),
		rqts:         newTable[indirectionTable]("RQT", 1, 1<<logMaxTIRs-1),
		flowTables:   newTable[flowTable]("flow table", 1, lastNumber),
		flowGroups:   newTable[flowGroup]("flow group", 1, lastNumber),
		flowCounters: newTable[nic.FlowCounter]("flow counter", 1, maxFlowCounters),
		// These get numbers apart, so that one number names one queue in a doorbell,
		// a fault or a counter.
		qps:  newTable[queuePair]("QP", 0x100, 1<<logMaxQPs-1),
		tirs: newTable[nic.TIR]("TIR", 0x20000, 0x2ffff),
		sqs:  newTable[sendQueue]("SQ", 0x100000, 0x1fffff),
		rqs:  newTable[receiveQueue]("RQ", 0x200000, 0x2fffff),
	}
	f.updatePort()
}

// owner returns who is blamed for the objects of a PID.
func (f *Firmware) owner(pid int) *nic.Owner {
	if f.owners[pid] == nil {
		f.owners[pid] = &nic.Owner{PID: pid, Spared: pid == simctl.KernelPID}
	}
	return f.owners[pid]
}

func (f *Firmware) kernel() *nic.Owner { return f.owner(simctl.KernelPID) }
