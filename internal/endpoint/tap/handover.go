package tap

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
)

const stateVersion = 1

// exportedState is what a Device knows and its descriptors do not tell. Another
// release reads it, so fields may be added and none may change its meaning.
type exportedState struct {
	Version    int               `json:"version"`
	Queues     int               `json:"queues"`
	Features   endpoint.Features `json:"features"`
	Ours       bool              `json:"ours"`
	PinnedPath string            `json:"pinned_path,omitempty"`
	PinnedID   namespace.ID      `json:"pinned_id,omitempty"`
	// Writer says that the last of the queues is the detached one.
	Writer bool `json:"writer,omitempty"`
}

// Export returns what Inherit needs to use the same queues, in this process or
// another. The caller closes the files.
func (d *Device) Export() (state []byte, files []*os.File, err error) {
	d.shared.Store(true)
	err = d.control("export the TAP", func(int) error {
		for _, queue := range d.allQueues() {
			fd, err := unix.FcntlInt(uintptr(queue.fd), unix.F_DUPFD_CLOEXEC, 0)
			if err != nil {
				return err
			}
			files = append(files, os.NewFile(uintptr(fd), clonePath))
		}
		state, err = json.Marshal(exportedState{stateVersion, len(files), d.features, d.ours, d.pinnedPath, d.pinnedID, d.writer != nil})
		return err
	})
	if err != nil {
		for _, file := range files {
			file.Close()
		}
		return nil, nil, err
	}
	return state, files, nil
}

// Inherit makes a Device from what Export returned. It changes nothing on the
// TAP, and leaves the files to the caller.
func Inherit(state []byte, files []*os.File) (*Device, error) {
	var from exportedState
	if err := json.Unmarshal(state, &from); err != nil {
		return nil, fmt.Errorf("inherit a TAP: %w", err)
	}
	if from.Version != stateVersion {
		return nil, fmt.Errorf("inherit a TAP: its state has version %d, and this release reads %d", from.Version, stateVersion)
	}
	if len(files) == 0 || len(files) == 1 && from.Writer || len(files) != from.Queues {
		return nil, fmt.Errorf("inherit a TAP: got %d descriptors for %d queues", len(files), from.Queues)
	}
	d := newDevice(runningKernel)
	d.features, d.ours, d.pinnedPath, d.pinnedID = from.Features, from.Ours, from.PinnedPath, from.PinnedID
	for i, file := range files {
		if err := d.inheritQueue(file); err != nil {
			return nil, errors.Join(fmt.Errorf("inherit queue %d of a TAP: %w", i, err), d.Release())
		}
	}
	if last := len(d.queues) - 1; from.Writer {
		d.useWriter(d.queues[last], d.queues[:last:last])
	}
	d.prepared, d.wasPersistent = true, d.IsPersistent()
	d.shared.Store(true)
	return d, nil
}

func (d *Device) inheritQueue(file *os.File) error {
	fd, err := duplicate(file)
	if err != nil {
		return err
	}
	d.queues = append(d.queues, newQueue(fd))
	_, flags, err := identify(fd)
	switch {
	case errors.Is(err, unix.EBADFD):
		return endpoint.ErrGone
	case err != nil:
		return err
	case flags&unix.IFF_TAP == 0 || flags&unix.IFF_VNET_HDR == 0:
		return errors.New("it is not a TAP with a virtio header")
	}
	if size, err := unix.IoctlGetUint32(fd, unix.TUNGETVNETHDRSZ); err != nil {
		return err
	} else if size != HeaderSize {
		return fmt.Errorf("its virtio header has %d bytes, and this release reads %d", size, HeaderSize)
	}
	// Passing a file on can make it blocking, for every process that has it.
	return unix.SetNonblock(fd, true)
}
