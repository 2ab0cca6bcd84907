// Package tap creates or adopts a TAP device, configures it wherever it has
// been moved, and reads and writes its queues.
package tap

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/namespace"
	"github.com/rdmatap/rdmatap/internal/rtnl"
)

// MaxQueues is the kernel's MAX_TAP_QUEUES.
const MaxQueues = 256

// transitName is the pattern for a TAP on its way to another namespace.
const transitName = "rdmatap-new%d"

var (
	// ErrNameTaken means that the name belongs to a link that cannot be adopted.
	ErrNameTaken = errors.New("the name is taken")
	// ErrBusy means that another process has the TAP open.
	ErrBusy = errors.New("the TAP is in use")
	// ErrNotFound means that no link has the name.
	ErrNotFound = errors.New("no such TAP")
	// ErrGone means that the TAP was deleted, alone or with its namespace.
	ErrGone = fmt.Errorf("the TAP was deleted: %w", unix.ENODEV)

	// errRaced means that another process got between looking and acting.
	errRaced = fmt.Errorf("%w: another process is opening it too", ErrBusy)
)

// Adoption says which idle TAPs Open may take over. Any other gives ErrNameTaken.
type Adoption int

const (
	// AdoptAny suits a name that the user chose.
	AdoptAny Adoption = iota
	// AdoptOurs takes only a persistent TAP that has the Mark or our alias. To find
	// the first free name, try each until the error is neither ErrNameTaken nor
	// ErrBusy.
	AdoptOurs
	// AdoptNone always creates.
	AdoptNone
)

// Config describes the TAP to open.
type Config struct {
	Name string
	// Queues is from 1 to MaxQueues. An adopted single-queue TAP gives just one.
	Queues int
	// SingleQueue makes a new TAP that can never have more than one queue. It is
	// quicker to make, and takes far less of the kernel's memory.
	SingleQueue bool
	// Mark is put on a new TAP, and on an adopted one that is Ours.
	Mark Mark
	// Offload lets the kernel leave checksums and segmentation to the reader.
	// Frames carry a virtio header either way.
	Offload bool
	// Namespace is where the TAP is to be. Adopting an idle TAP in another
	// namespace keeps that alive: see Device.Pinned.
	Namespace Namespace
	// MayPin lets a new TAP be made in Namespace rather than moved there, if that
	// is given by a name or a mounted path. The TAP is then Pinned. A move waits
	// for an RCU grace period, some 20 ms, and holds up all other link changes.
	MayPin bool
	Adopt  Adoption
}

// Open creates the TAP, or adopts an idle one of that name. It has no carrier,
// and a new one is down. A failure leaves no new link behind.
func Open(config Config) (*Device, error) { return open(config, runningKernel) }

func open(config Config, kernel kernel) (*Device, error) {
	if err := ValidateName(config.Name); err != nil {
		return nil, err
	}
	if config.Queues < 1 || config.Queues > MaxQueues {
		return nil, fmt.Errorf("a TAP has from 1 to %d queues, not %d", MaxQueues, config.Queues)
	}
	if config.SingleQueue && config.Queues != 1 {
		return nil, fmt.Errorf("a single-queue TAP cannot have %d queues", config.Queues)
	}
	if config.Mark != 0 && !config.Mark.valid() {
		return nil, fmt.Errorf("a TAP's mark is from %#x to %#x, not %#x", firstMark, lastMark, config.Mark)
	}
	target, err := config.Namespace.open()
	if err != nil {
		return nil, err
	}
	if target != nil {
		defer target.Close()
	}
	const attempts = 8
	for attempt := 1; ; attempt++ {
		d := newDevice(kernel)
		err := d.open(config, target)
		if err == nil {
			return d, nil
		}
		d.abandon()
		if errors.Is(err, errRaced) && attempt < attempts {
			time.Sleep(rand.N(time.Duration(attempt) * 5 * time.Millisecond))
			continue
		}
		return nil, fmt.Errorf("open TAP %q: %w", config.Name, explain(err))
	}
}

func (d *Device) open(config Config, target *os.File) error {
	existing, err := find(config.Name, target)
	switch {
	case errors.Is(err, ErrNotFound) && target != nil && config.MayPin && config.Namespace.mounted():
		if err := d.pin(config.Namespace, target); err != nil {
			return err
		}
		return namespace.Do(target, func() error { return d.create(config, nil) })
	case errors.Is(err, ErrNotFound):
		return d.create(config, target)
	case err != nil:
		return err
	case config.Adopt == AdoptNone, config.Adopt == AdoptOurs && !config.Mark.owns(existing):
		return fmt.Errorf("%w by an idle TAP: choose another name, or delete it with `ip link del`", ErrNameTaken)
	case target != nil:
		if err := d.pin(config.Namespace, target); err != nil {
			return err
		}
	}
	if err := namespace.Do(target, func() error { return d.adopt(existing, config) }); err != nil {
		return err
	}
	return d.prepare(config.Offload)
}

func (d *Device) pin(where Namespace, target *os.File) (err error) {
	d.pinnedPath = where.path
	d.pinnedID, err = namespace.Of(target)
	return err
}

// find returns the idle TAP of that name, or why there is none.
func find(name string, target *os.File) (*netlink.Tuntap, error) {
	link, err := lookUp(name, target)
	if errors.Is(err, unix.ENODEV) {
		return nil, ErrNotFound
	} else if err != nil {
		return nil, err
	}
	device, ok := link.(*netlink.Tuntap)
	switch {
	case !ok || device.Mode != netlink.TUNTAP_MODE_TAP:
		return nil, fmt.Errorf("%w by a link that is not a TAP: choose another name", ErrNameTaken)
	case device.Name != name:
		return nil, fmt.Errorf("%w as an alternative name of %q: choose another name", ErrNameTaken, device.Name)
	case device.NonPersist || device.Queues+device.DisabledQueues > 0:
		return nil, errHeld
	}
	return device, nil
}

var errHeld = fmt.Errorf("%w by another process: stop that, or choose another name", ErrBusy)

func lookUp(name string, target *os.File) (netlink.Link, error) {
	conn, err := rtnl.Dial()
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if target == nil {
		return conn.LinkByName(name)
	}
	peer, err := conn.Peer(target)
	if err != nil {
		return nil, err
	}
	return conn.LinkInPeer(peer, name)
}

// create makes the TAP in the calling thread's namespace, and moves it to target
// unless that is nil. Its descriptors keep only the former alive.
func (d *Device) create(config Config, target *os.File) error {
	name := config.Name
	if target != nil {
		name = transitName
	}
	flags := interfaceFlags(unix.IFF_TUN_EXCL)
	if !config.SingleQueue {
		flags |= unix.IFF_MULTI_QUEUE
	}
	name, err := d.attachFirst(name, flags, config.Mark.index())
	if errors.Is(err, unix.EBUSY) {
		return errRaced
	} else if err != nil {
		return err
	}
	d.created, d.ours = true, true
	if err := setOwner(d.queues[0].fd, config.Mark); err != nil {
		return err
	}
	if !config.SingleQueue {
		if err := d.attachQueues(name, config.Queues); err != nil {
			return err
		}
	}
	if err := d.prepare(config.Offload); err != nil {
		return err
	}
	return d.configure(func(conn *rtnl.Conn, link netlink.Link) error {
		if err := netlink.LinkSetAlias(link, ownAlias); err != nil {
			return fmt.Errorf("set the alias: %w", err)
		}
		if target == nil {
			return nil
		}
		if err := conn.Move(link.Attrs().Index, target, config.Name); errors.Is(err, unix.EEXIST) {
			return errRaced
		} else if err != nil {
			return fmt.Errorf("move it to namespace %q: %w", config.Namespace, err)
		}
		d.guard.Expect(target)
		return nil
	})
}

// adopt must run in the TAP's namespace.
func (d *Device) adopt(existing *netlink.Tuntap, config Config) error {
	if err := d.attachAlone(existing); err != nil {
		return err
	}
	d.ours = config.Mark.owns(existing)
	multiQueue := existing.Flags&netlink.TUNTAP_MULTI_QUEUE != 0
	var mark Mark
	if d.ours {
		mark = config.Mark
		if err := restoreQueueing(existing, mark != 0 && MarkOf(existing) == 0); err != nil {
			return err
		}
	}
	if mark != 0 || multiQueue && existing.Owner == 0 && existing.Group == 0 {
		if err := setOwner(d.queues[0].fd, mark); err != nil {
			return err
		}
	}
	if !multiQueue {
		return nil
	}
	return d.attachQueues(existing.Name, config.Queues)
}

// attachAlone attaches one queue, then checks that it is the only one. Of any
// processes that race here, at most one can find that it is.
func (d *Device) attachAlone(existing *netlink.Tuntap) error {
	_, err := d.attachFirst(existing.Name, interfaceFlags(existing.Flags&netlink.TUNTAP_MULTI_QUEUE), 0)
	if errors.Is(err, unix.EBUSY) {
		return errHeld
	} else if err != nil {
		return err
	}
	link, err := lookUp(existing.Name, nil)
	if err != nil {
		return err
	}
	// If the TAP vanished meanwhile, attaching has made a new one.
	now, ok := link.(*netlink.Tuntap)
	if !ok || now.Index != existing.Index || now.Queues+now.DisabledQueues > 1 {
		return errRaced
	}
	// A rival that came first and has left may have set other flags.
	if now.Flags&netlink.TUNTAP_VNET_HDR == 0 || now.Flags&netlink.TUNTAP_NO_PI == 0 {
		return errRaced
	}
	return nil
}

// abandon undoes an Open that failed.
func (d *Device) abandon() {
	if d.created {
		// Closing is not enough: water keeps its descriptor when it fails.
		_ = d.configure(func(_ *rtnl.Conn, link netlink.Link) error { return netlink.LinkDel(link) })
	}
	_ = d.Close()
}

func explain(err error) error {
	if errors.Is(err, unix.EPERM) && !errors.Is(err, namespace.ErrNoEntry) {
		return fmt.Errorf("%w (run as root, or with CAP_NET_ADMIN)", err)
	}
	return err
}

// Remove deletes an idle TAP that has the mark or our alias. It fails with
// ErrNotFound, ErrBusy, or, for any other link, ErrNameTaken.
func Remove(name string, where Namespace, mark Mark) error {
	if err := ValidateName(name); err != nil {
		return err
	}
	target, err := where.open()
	if err != nil {
		return err
	}
	if target != nil {
		defer target.Close()
	}
	existing, err := find(name, target)
	if err == nil && !mark.owns(existing) {
		err = fmt.Errorf("%w by a TAP that rdmatap did not create: delete it with `ip link del`", ErrNameTaken)
	}
	if err == nil {
		// Holding the only queue keeps a daemon from starting on it meanwhile.
		d := newDevice(runningKernel)
		err = namespace.Do(target, func() error { return d.attachAlone(existing) })
		if err == nil {
			err = d.SetPersist(false)
		}
		err = errors.Join(err, d.Close())
	}
	if err != nil {
		return fmt.Errorf("remove TAP %q: %w", name, explain(err))
	}
	return nil
}
