package loop

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/rdmatap/rdmatap/bridge/internal/eventlog"
	"github.com/rdmatap/rdmatap/bridge/internal/policy"
	"github.com/rdmatap/rdmatap/bridge/internal/pump"
	"github.com/rdmatap/rdmatap/internal/linkmon"
	"github.com/rdmatap/rdmatap/internal/parent"
	"github.com/rdmatap/rdmatap/internal/setting"
)

const (
	// Each tick checks every trusted TAP, and so many untrusted ones.
	untrustedPerTick = 4
	// slowTicks is how many ticks pass between the checks that can wait.
	slowTicks = 4
	// unusedPortTime keeps a group's port open for the container that replaces its last.
	unusedPortTime = 2 * time.Second
)

// tick looks at what nothing announces. Idle untrusted NICs take turns, so that
// their number adds next to nothing to its cost.
func (l *Loop) tick() {
	l.ticks++
	for _, p := range slices.Clone(l.ports) {
		if len(p.nics) == 0 && time.Since(p.unusedSince) > unusedPortTime {
			p.close()
			continue
		}
		if l.ticks%slowTicks == 0 && (p.location.Bond || p.refused != nil || p.unfit != nil) || p.state == portAttached && p.location.Renamed() {
			p.wake()
		}
		received := false
		turns := (len(p.nics) + untrustedPerTick - 1) / untrustedPerTick
		for i, n := range p.nics {
			if n.active() {
				l.heart.Beat()
				busy := n.warnAboutDrops()
				n.tick(l.ticks+i, turns, busy)
				received = received || busy && n.config.RateIn == 0 // a limit has the card drop on purpose
			}
		}
		// Reading the card's counter is a firmware command, which an idle port can spare it.
		if received {
			p.warnAboutCardDrops()
		}
	}
}

// tick is a NIC's part. Its turn differs from its siblings', which spreads the checks over time.
func (n *NIC) tick(turn, untrustedTurns int, busy bool) {
	if n.tap.Pinned() && (!n.loop.shared() || turn%slowTicks == 0) && n.tap.NameGone() {
		n.log.Info("the TAP's namespace has lost its name; letting go of it")
		n.end(closed)
		return
	}
	if n.warnings.addressErr != nil {
		n.warnings.addressErr = n.tap.AwaitAddresses(n.config.Addresses, 0)
		n.wake()
	}
	interval := 1
	if n.config.Trust == policy.TrustOff {
		interval = untrustedTurns
		// Some settings that decide on merging change without an event.
		if busy || turn%interval == 0 {
			n.watch.Check()
		}
	}
	if !n.link.Foreign && n.phase == running {
		if turn%interval == 0 && n.tap.Harden() != nil {
			n.touched.Store(true) // the round tries again, and tells of the error
			n.wake()
		}
		if turn%(interval*slowTicks) == 0 {
			n.warnAboutAddresses()
		}
	}
	// A reading for the counters may have been the first to see a change.
	link, stale := n.watch.Latest()
	if n.inDoubt() || stale != nil || !link.Same(n.link) || n.config.Port.KeepFCS && turn%slowTicks == 0 {
		n.wake()
	}
}

func logLink(log *eventlog.Log, message string, s linkmon.State) {
	log.Debug(message, func() []zap.Field {
		return []zap.Field{
			zap.String("link", s.Name), zap.Stringer("mac", net.HardwareAddr(s.MAC[:])), zap.Int("mtu", s.MTU),
			zap.Bool("up", s.Up), zap.Bool("carrier", s.Carrier), zap.Bool("promiscuous", s.Promiscuous),
			zap.Int("extra_macs", len(s.Unicast)), zap.Uint64("namespace", s.Namespace),
		}
	})
}

// warnings is what a NIC has last warned of.
type warnings struct {
	drops     [pump.Drops]uint64
	received  uint64
	addresses []netip.Prefix
	// addressErr is why a configured address cannot be used.
	addressErr error
}

// dropWarnings has the reasons that deserve a line of their own in the log.
var dropWarnings = [pump.Drops]error{
	pump.DropTooLong:    errors.New("dropping frames that are longer than the parent's MTU or the buffers allow"),
	pump.DropRunt:       errors.New("dropping frames that are shorter than an Ethernet header"),
	pump.DropOwnFrame:   errors.New("dropping received frames that have the TAP's own MAC as their source"),
	pump.DropTAPDown:    errors.New("dropping received frames because the TAP is down"),
	pump.DropTAPError:   errors.New("dropping received frames that the kernel refuses"),
	pump.DropBadOffload: errors.New("dropping frames whose offload request does not fit them"),
	pump.DropSpoofed:    untrusted("dropping frames with another source MAC"),
	pump.DropTagged:     untrusted("dropping VLAN-tagged frames on an access port"),
	pump.DropLinkLocal:  untrusted("dropping frames that are meant for the switch itself"),
}

func untrusted(what string) error {
	return setting.Cure(errors.New(what+", since the TAP is not trusted"), setting.Trust, "off")
}

// warnAboutDrops does the logging that the workers must not do for each frame.
// It reports whether frames have come in since the last call.
func (n *NIC) warnAboutDrops() (received bool) {
	drops, frames := n.counters.sums()
	for drop, warning := range dropWarnings {
		if warning != nil && drops[drop] != n.warnings.drops[drop] {
			n.log.Warn(n.log.Describe(warning), zap.Stringer("reason", pump.Drop(drop)), zap.Uint64("total", drops[drop]))
		}
	}
	received = frames != n.warnings.received
	n.warnings.drops, n.warnings.received = drops, frames
	return received
}

var errOutOfBuffer = setting.Cure(errors.New("the card is dropping frames for want of receive buffers; more queues or longer ones may help"), setting.RxQueueSize, "")

func (p *port) warnAboutCardDrops() {
	if total, _ := p.cardDrops.read(); total != p.cardDrops.warned {
		p.cardDrops.warned = total
		p.log.Warn(p.log.Describe(errOutOfBuffer), zap.String("reason", "out_of_buffer"), zap.Uint64("total", total))
	}
}

// warnAboutAddresses says, when the TAP's addresses change, how their traffic
// could end up on the parent. After an error a later tick tries again.
func (n *NIC) warnAboutAddresses() {
	if n.port.state != portAttached || n.link.Foreign {
		n.warnings.addresses = nil
		return
	}
	addresses, err := n.tap.Addresses()
	if err != nil || slices.Equal(addresses, n.warnings.addresses) {
		return
	}
	warnings, err := n.port.parent.Warnings(parent.Guest{Addresses: addresses, MAC: n.link.MAC, VLAN: n.config.Port.VLAN})
	if err != nil {
		return
	}
	n.warnings.addresses = addresses
	for _, warning := range warnings {
		n.log.Warn(warning)
	}
}
