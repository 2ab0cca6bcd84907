package bridge

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/endpoint/vhostuser"
	"github.com/rdmatap/rdmatap/internal/engine"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/linux/pace"
	"github.com/rdmatap/rdmatap/internal/linux/parent"
	"github.com/rdmatap/rdmatap/internal/linux/routing"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
	"github.com/rdmatap/rdmatap/netlinkwatch"
)

// yieldTime is how long another process takes to notice that a tenant's address has
// become a NIC's own: a poll and a round.
const yieldTime = netlinkwatch.PollInterval + 300*time.Millisecond

// launch is the one way in which a NIC starts.
func (g *Group) launch(spec nic.Spec, origin engine.Origin, ended func()) (*Bridge, error) {
	if err := g.check(spec); err != nil {
		return nil, err
	}
	b := &Bridge{group: g, name: spec.Name, changed: pace.NewWakeup(), life: life{opened: make(chan struct{}), done: make(chan struct{})}}
	b.log = eventlog.New(cmp.Or(origin.Logger, g.options.Logger).With(zap.String("name", spec.Name)), g.options.Cure)
	b.job = job{loop: g.loop, stage: nicStage, round: b.converge}
	b.roundRetry.wake = b.wake
	if err := g.admit(b); err != nil {
		return nil, err
	}
	err := (&assembly{Bridge: b, wanted: spec.Clone(), Origin: origin}).run()
	if err == nil {
		b.ended = ended
	}
	close(b.opened)
	if err != nil {
		b.end(closed)
		_ = b.wait() // the first error is the one to tell
		return nil, err
	}
	return b, nil
}

// check refuses a Spec that no NIC of the group could have.
func (g *Group) check(spec nic.Spec) error {
	if err := spec.Validate(); err != nil {
		return err
	}
	shared := errors.New("the NIC shares its workers: give --cpus and --busy-poll to `rdmatap serve --replace`")
	switch {
	case g.options.Workers != 0 && len(spec.CPUs) != 0:
		return nic.Cure(shared, nic.KeyCPUs, "")
	case g.options.Workers != 0 && spec.BusyPoll:
		return nic.Cure(shared, nic.KeyBusyPoll, "")
	}
	return checkCPUs(spec.CPUs)
}

// assembly puts the parts of a NIC together, and then applies its Spec as any change
// would. What may be refused comes before any change to an adopted TAP.
type assembly struct {
	*Bridge
	engine.Origin
	wanted   nic.Spec
	location mlx5.Location
	// offer is nil unless the NIC takes over from another.
	offer *offer
	// cardQueues is the card's default, and tapQueues, unless 0, all that the TAP can have.
	cardQueues, tapQueues int
}

func (a *assembly) run() (err error) {
	if a.Offer != nil {
		if a.offer, err = readOffer(a.Offer.State); err != nil {
			return err
		}
		a.Applied, a.fate = a.offer.NIC.Applied, endpoint.LeftToAnother
	}
	if err := a.group.runSlowStep(a.openEndpoint); err != nil {
		return err
	}
	if err := a.loop.call(a.joinPort); err != nil {
		return err
	}
	if err := a.claimOwnMAC(); err != nil {
		return err
	}
	if a.offer != nil {
		err = a.join()
	} else {
		err = a.start()
	}
	if err == nil {
		a.awaitReach()
		a.logUp()
	}
	return err
}

// start puts the NIC in charge of its TAP. After a failure an adopted one gets its MAC and
// its MTU back, since the next start would take the new ones for its user's.
func (a *assembly) start() error {
	var found netlinkwatch.State
	err := a.apply(a.wanted, nil, func() { a.phase, found = running, a.link.State })
	if err == nil || a.endpoint.Facts().Created {
		return err
	}
	_ = a.call(func() error { // the first error is the one to tell
		a.phase = opening
		return a.link.restore(found)
	})
	return err
}

func (a *assembly) openEndpoint() (err error) {
	options, s := a.group.options, a.wanted
	if a.location, err = options.Card.Find(cmp.Or(a.Parent, s.Parent)); err != nil {
		return err
	}
	if err := nic.CheckMTU(askedMTU(a.Former, s, nil), a.location.Interface, a.location.MTU); err != nil {
		return err
	}
	// A TAP gets a queue for each of the card's, so the card is asked how many those will be.
	config := options.CardConfig(s)
	queues := config.Queues
	if queues != 1 {
		features, err := options.Card.Probe(a.location, config)
		if err != nil {
			return err
		}
		queues = features.Queues
	}
	if config.Queues == 0 {
		a.cardQueues = queues
	}

	a.link = &link{log: a.log, detail: detail(s)}
	a.addresses = &addresses{log: a.log, registry: a.Registry, checkHost: a.checkHostLacks, changed: a.wake}
	wanted := endpoint.Config{
		Name: s.Link(), Namespace: namespace.Given(s.Namespace), Queues: queues, Offload: !s.NoOffload, Small: options.SmallTAPs, Ownership: a.Ownership,
		Detail: a.link.detail, Changed: a.touch, Routing: routing.Hooks{Changed: a.wake, Exposed: a.addresses.introduce},
	}
	if a.Left != nil {
		wanted.Name, wanted.Namespace = a.Left.Link, namespace.Given(a.Left.Namespace)
	}
	if a.offer != nil {
		wanted.From = &endpoint.Exported{State: a.offer.NIC.TAP, Files: a.Offer.Files}
	}
	open := options.Endpoints
	if s.IsSocket() {
		open, wanted.Socket = vhostuser.Open, socketConfig(s, a.log)
	}
	if a.endpoint, err = open(wanted); err != nil {
		return err
	}
	if socket, isSocket := a.endpoint.(endpoint.Socket); isSocket {
		a.frontEnd = &frontEnd{socket: socket, log: a.log, claimRetry: retry{wake: a.wake}}
	}
	a.link.tap, a.addresses.tap = a.endpoint, a.endpoint

	// A TAP that rdmatap makes small, or that is in use, sends from the queues that it has.
	if got := len(a.endpoint.Queues()); got < queues && a.offer == nil && !options.SmallTAPs {
		if config.Queues != 0 {
			err := fmt.Errorf("%q was made without multi_queue, so it cannot have %d queues: make it again with that option, or use one queue", a.name, queues)
			return nic.Cure(err, nic.KeyQueues, "1")
		}
		a.log.Info("using one queue: the TAP was made without multi_queue")
		a.tapQueues = got
	}
	return a.link.record(a.endpoint.Latest())
}

// joinPort makes the parts that need the port, and gives them what an earlier run remembered.
func (a *assembly) joinPort() error {
	p, err := a.group.ports.at(a.location)
	if err != nil {
		return err
	}
	facts, l := a.endpoint.Facts(), a.link
	if facts.Created { // it has gone since the earlier run
		a.Former, a.Applied = nic.Spec{}, nic.Applied{}
	}
	a.addresses.given.Store(new(a.Former))
	l.given = policy.Given{Applied: a.Applied, SetUp: a.Applied != nic.Applied{}, Offload: !a.wanted.NoOffload}
	l.arriving = a.wanted.AwaitsMove && !l.Up
	l.keep, l.persistent = facts.Persistent, facts.Persistent
	if !l.given.SetUp {
		l.askedMTU = policy.FirstMTU(facts.Created, l.MTU, p.location.MTU)
	}
	a.spec, a.port, a.counters = a.Former, p, newCounters(a.endpoint)
	a.macs = &macs{name: a.name, since: time.Now(), port: p, link: l, registry: a.Registry, mayShare: a.wanted.IsSocket(), takesParents: a.wanted.MAC == nic.ParentMAC, yield: a.converge, wake: a.wake}
	a.queues = newNICQueues(p.queues, a.endpoint, a.counters, a.log, a.wake)
	a.queues.defaultQueues, a.queues.tapQueues, a.queues.paused = a.cardQueues, a.tapQueues, !l.given.SetUp
	data := a.queues.pump
	a.tenant = &tenant{name: a.name, port: p, link: l, macs: a.macs, addresses: a.addresses, said: &data.Bindings, mayHaveMissed: true, level: nic.GuardOff}
	p.neighbourhood.recall(a.Routers)
	a.macs.tenant, a.groups, a.refusals = a.tenant, &groups{tap: a.endpoint}, &refusals{workers: &data.Refusals, log: a.log}
	a.looks = looks{Looks: &data.Looks, pace: pace.Pacer{Credit: lookBurst * lookGap}}
	if a.offer != nil {
		a.inherit(&a.offer.NIC)
	}
	a.announced = p.moves.due
	p.nics = append(p.nics, a.Bridge)
	return nil
}

// claimOwnMAC chooses the NIC's address and claims it. If another process holds the
// address for a tenant, or may hold the last place for one, that gets yieldTime to give it up.
func (a *assembly) claimOwnMAC() error {
	var mac mlx5.MAC
	err := a.loop.call(func() (err error) {
		mac, err = a.chooseMAC()
		return err
	})
	if err == nil && a.Registry != nil {
		err = a.Registry.Reserve(mac)
	}
	if err != nil {
		return err
	}
	if a.wanted.IsSocket() {
		return a.loop.call(func() error { return a.pinForGuest(mac) })
	}
	// A MAC that the NIC had before cannot fail a hand-over, nor a start on a TAP whose user
	// has chosen another. The rounds claim it if they need it, and report if they cannot.
	userChoseAnother := a.link.MAC != mac && a.wanted.Trust != nic.TrustOff
	optional := mac == a.Applied.MAC && (a.offer != nil || userChoseAnother)

	const pause = 50 * time.Millisecond
	for deadline := time.Now().Add(yieldTime); ; time.Sleep(pause) {
		var heldHere, othersHavePlaces bool
		err = a.loop.call(func() error {
			err := a.macs.pin(mac, !optional)
			if err == nil && mac != a.Applied.MAC {
				err = a.tenant.checkOwnMAC(a.wanted)
			}
			// A NIC that has run before waits for a place, as it would have done without the restart.
			if err == nil && mac != a.Applied.MAC && a.offer == nil {
				othersHavePlaces, err = a.macs.requirePlace(mac)
			}
			heldHere = a.port.macs.claims[mac] != nil
			return err
		})
		if othersHavePlaces && time.Now().Before(deadline) {
			continue
		}
		if !errors.Is(err, parent.ErrInUse) {
			return err
		}
		if a.Registry == nil || heldHere || a.macs.takesParents || time.Now().After(deadline) {
			return nic.Cure(fmt.Errorf("%w: choose another", err), nic.KeyMAC, "")
		}
	}
}

// pinForGuest claims nothing: the rounds do that once a guest runs. Until then another
// process may be running that guest.
func (a *assembly) pinForGuest(mac mlx5.MAC) error {
	err := a.macs.pin(mac, false)
	if err != nil || a.offer != nil {
		return err
	}
	if a.macs.takesParents {
		err = a.macs.claim(mac)
	} else if err = a.tenant.checkOwnMAC(a.wanted); err == nil && a.port.macs.claims[mac] == nil {
		err = a.port.parent.CheckFree(mac)
	}
	if errors.Is(err, parent.ErrListed) {
		return nil
	} else if errors.Is(err, parent.ErrInUse) {
		return nic.Cure(fmt.Errorf("%w: choose another", err), nic.KeyMAC, "")
	}
	return err
}

func (a *assembly) chooseMAC() (mlx5.MAC, error) {
	p, s := a.port, a.wanted
	mac, named := s.OwnMAC()
	// An untrusted TAP's user could choose any address between two runs.
	trusted := s.Trust != nic.TrustOff
	switch {
	case !p.attached():
		return mac, errLostAtStart
	case s.MAC == nic.ParentMAC:
		return p.parentLink.MAC, nil
	case named:
	case trusted && a.link.given.SetUp:
		mac = a.Applied.MAC
	case trusted && !a.endpoint.Facts().Created:
		mac = a.link.MAC
	default:
		permanent, err := p.parent.PermanentMAC()
		if err != nil {
			return mac, err
		}
		mac = deriveMAC(permanent, a.name)
	}
	if mac == p.parentLink.MAC {
		err := fmt.Errorf("%s is the parent's own MAC, so the host would lose its traffic: choose another, or take it over on purpose", nic.MACString(mac))
		return mac, nic.Cure(err, nic.KeyMAC, nic.ParentMAC)
	}
	return mac, nil
}

// deriveMAC must never change: users' DHCP leases and filters depend on it.
func deriveMAC(port mlx5.MAC, name string) mlx5.MAC {
	const local, group = 0x02, 0x01
	sum := sha256.Sum256(fmt.Appendf(nil, "rdmatap/%x/%s", port, name))
	mac := mlx5.MAC(sum[:])
	mac[0] = mac[0]&^group | local
	return mac
}

func (a *assembly) checkHostLacks(ip netip.Addr) error {
	return a.call(func() error {
		if !a.port.attached() {
			return nil
		}
		return a.port.parent.CheckAddress(ip, segmentOf(a.spec))
	})
}

func (a *assembly) logUp() {
	s := a.Status()
	for _, fallback := range s.Fallbacks {
		a.log.Info(fallback)
	}
	if a.wanted.IsSocket() && a.wanted.MAC == "" && a.offer == nil {
		a.log.Info("no MAC was named, so give the virtual machine this one: " + s.MAC)
	}
	a.log.Info("up", zap.String("parent", s.Parent), zap.String("device", s.Device), zap.String("mac", s.MAC),
		zap.String("mode", s.Mode), zap.Int("queues", s.Queues))
}
