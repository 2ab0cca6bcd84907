package tap

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/linux/rtnl"
	"github.com/rdmatap/rdmatap/internal/linux/tapns"
	"github.com/rdmatap/rdmatap/internal/offload"
)

// Device is an open TAP. Its descriptor is its identity, so its methods work
// after any rename or move, and give ErrGone after a deletion. They are safe
// for concurrent use. In another namespace, all but SetCarrier, SetMAC,
// SetPersist and Locate need CAP_SYS_ADMIN, and fail with namespace.ErrNoEntry.
type Device struct {
	kernel                       kernel
	created, ours, wasPersistent bool
	// prepared is set once no other process has the TAP and we have begun to change
	// its settings.
	prepared bool
	// pinnedPath is set if the TAP was attached to in another namespace, which its queues then keep alive.
	pinnedPath string
	pinnedID   namespace.ID
	guard      tapns.Guard

	// announcements counts the calls of Announce.
	announcements atomic.Uint64
	introductions introductions

	tunnels         atomic.Pointer[offload.Tunnels]
	looksForTunnels atomic.Bool

	// shared is set once another process has had the queues too.
	shared atomic.Bool

	// closing is closed to end the background goroutines.
	closing    chan struct{}
	background sync.WaitGroup

	mu     sync.RWMutex
	queues []*Queue
	// writer, unless nil, is a detached queue that the others write through.
	writer   *Queue
	steered  bool
	features endpoint.Features
	closed   bool
}

func newDevice(kernel kernel) *Device { return &Device{kernel: kernel, closing: make(chan struct{})} }

// Queues returns the queues, which are valid until Close.
func (d *Device) Queues() (queues []endpoint.Queue) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, queue := range d.queues {
		queues = append(queues, queue)
	}
	return queues
}

// Facts asks the kernel nothing.
func (d *Device) Facts() endpoint.Facts {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return endpoint.Facts{
		Created: d.created, Ours: d.ours, Persistent: d.wasPersistent,
		Descriptors: len(d.allQueues()), Steered: d.steered, Features: d.features,
	}
}

// NameGone reports whether the name, path or process id of a pinned namespace no longer
// leads to it. The caller must poll it, and then Close. A reused process id cannot
// mislead: while the namespace is pinned, no other gets its identity.
func (d *Device) NameGone() bool {
	if d.pinnedPath == "" {
		return false
	}
	id, err := namespace.At(d.pinnedPath)
	return err != nil || id != d.pinnedID
}

// control runs a step on the TAP's descriptor, which stays open meanwhile.
func (d *Device) control(step string, call func(fd int) error) error {
	d.mu.RLock()
	defer d.mu.RUnlock()
	err := os.ErrClosed
	if !d.closed {
		err = call(d.queues[0].fd)
	}
	if errors.Is(err, unix.EBADFD) {
		err = endpoint.ErrGone
	}
	if err != nil {
		return fmt.Errorf("%s: %w", step, err)
	}
	return nil
}

// Locate returns the TAP's namespace, which the caller must close soon, and its
// name there. It makes a Device a netlinkwatch.Locator.
func (d *Device) Locate() (place *os.File, name string, err error) {
	err = d.control("locate the TAP", func(fd int) error {
		name, _, err = identify(fd)
		if err != nil {
			return err
		}
		place, err = d.guard.Namespace(fd)
		return err
	})
	return place, name, err
}

var errMoved = fmt.Errorf("the TAP keeps moving or changing its name: %w", unix.EAGAIN)

// configure runs change on a thread in the TAP's namespace.
func (d *Device) configure(change func(*rtnl.Conn, rtnl.Summary) error) (err error) {
	const attempts = 4
	for range attempts {
		err = d.configureOnce(change)
		if !errors.Is(err, errMoved) {
			break
		}
	}
	return err
}

func (d *Device) configureOnce(change func(*rtnl.Conn, rtnl.Summary) error) error {
	place, name, err := d.Locate()
	if err != nil {
		return err
	}
	defer place.Close()
	return namespace.Do(place, func() error {
		conn, err := rtnl.Dial()
		if err != nil {
			return err
		}
		defer conn.Close()
		link, err := conn.Summary(rtnl.Query{Name: name})
		// If the TAP has left, the name may be another link's by now.
		if err := d.checkStillAt(place, name); err != nil {
			return err
		}
		if err == nil {
			err = change(conn, link)
		}
		if errors.Is(err, unix.ENODEV) {
			return errMoved
		}
		return err
	})
}

func (d *Device) checkStillAt(place *os.File, name string) error {
	placeNow, nameNow, err := d.Locate()
	if err != nil {
		return err
	}
	defer placeNow.Close()
	before, errBefore := namespace.Of(place)
	now, errNow := namespace.Of(placeNow)
	if before != now || name != nameNow {
		return errMoved
	}
	return errors.Join(errBefore, errNow)
}

// atHome reports whether the calling thread is in the process's own namespace.
func atHome() bool {
	here, err := namespace.Current()
	home, homeErr := namespace.Home()
	return err == nil && homeErr == nil && here == home
}

// inBackground starts work, which Close waits for, unless Close has begun.
func (d *Device) inBackground(work func()) (started bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.closed {
		return false
	}
	d.background.Go(work)
	return true
}

// pause sleeps, and returns false as soon as Close begins.
func (d *Device) pause(duration time.Duration) bool {
	select {
	case <-d.closing:
		return false
	case <-time.After(duration):
		return true
	}
}

// Close closes the queues, which nobody may be using any more. That deletes the
// TAP unless it is persistent.
func (d *Device) Close() error {
	if !d.ours && d.Facts().Checksum {
		// The user's next program may not expect 64 KiB frames without checksums.
		if _, err := d.setOffloads(0); err != nil {
			_ = d.control("turn offloads off", func(fd int) error { return d.kernel.setOffload(fd, 0) })
		}
	}
	if !d.ours && d.prepared {
		// That program may also count on the default header size, and on all its queues.
		_ = d.setHeaderSize(defaultHeaderSize)
		_ = d.control("end the steering", endSteering)
	}
	if d.shared.Load() && !d.IsPersistent() {
		// A process that has hung in a hand-over would keep it alive.
		_ = d.configure(func(conn *rtnl.Conn, link rtnl.Summary) error { return conn.DeleteLink(link.Index) })
	}
	return d.Release()
}

// Release is Close for a TAP whose queues another Device has too. It changes
// nothing on the TAP.
func (d *Device) Release() error {
	defer d.background.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil
	}
	d.closed = true
	close(d.closing)
	d.guard.Close()
	return closeQueues(d.allQueues())
}

func closeQueues(queues []*Queue) (err error) {
	for _, queue := range queues {
		err = errors.Join(err, unix.Close(queue.fd))
		queue.fd, queue.writeFD = -1, -1
	}
	return err
}
