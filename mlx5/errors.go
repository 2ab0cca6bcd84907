package mlx5

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/rings"
)

// Errors to test for with [errors.Is]. The errors that wrap them name the cure.
var (
	// ErrNotFound: there is no interface, verbs device or PCI function of that name.
	ErrNotFound = errors.New("no such interface")
	// ErrNoDevices: libibverbs lists no device at all.
	ErrNoDevices = errors.New("no verbs devices")
	// ErrNoPort: the interface has no verbs device behind it.
	ErrNoPort = errors.New("no verbs device behind it")
	// ErrNotReady comes with one of the three above if a ConnectX is there, but
	// its drivers do not offer it for use.
	ErrNotReady = errors.New("the card is not ready")
	// ErrUnsupported: the card lacks something that was asked for.
	ErrUnsupported = errors.New("not supported by this card")
	// ErrMemlock comes with ENOMEM if the queues exceed the limit by themselves.
	ErrMemlock = errors.New("the queues exceed the memlock limit")
	// ErrGone: the device was removed or reset. Close the port and find it again.
	ErrGone = errors.New("the device is gone")
	// ErrStuck: the kernel has not returned from destroying something. The call
	// goes on in the background, and holds a thread for as long as it lasts.
	ErrStuck = errors.New("the kernel has not returned from the call")
	// ErrStopped: one ring has stopped, and resetting it is the cure. After
	// any other error of a [Queue] but the next two, close the port and open it again.
	ErrStopped = errors.New("the ring has stopped")
	// ErrFull: there is no room to send until earlier sends complete.
	ErrFull = rings.ErrFull
	// ErrBadPacket: a packet was refused, and the queue is as before.
	ErrBadPacket = errors.New("the packet's header or MSS is outside the port's limits")
)

// SettingError is an error that another value of a field of [Config] would cure.
// Look for it with [errors.As].
type SettingError = nic.SettingError

// isGone recognises the errors of a device that has been removed (EIO, ENODEV),
// or whose firmware has failed (mlx5_internal_err_ret_value and cmd_exec in Linux).
func isGone(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == syscall.EIO || errno == syscall.ENODEV || errno == syscall.ENOLINK || errno == syscall.ENXIO
}

// markGone adds ErrGone to an error that means it.
func markGone(err error) error {
	if isGone(err) && !errors.Is(err, ErrGone) {
		return fmt.Errorf("%w: %w", ErrGone, err)
	}
	return err
}

// explain adds the cure to a verbs error whose number alone misleads.
func explain(err error, pinnedBytes int) error {
	if err == nil {
		return nil
	}
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // cannot fail with these arguments
	switch {
	case errors.Is(err, syscall.ENOMEM) && limit.Cur < uint64(pinnedBytes):
		return fmt.Errorf("%w (%w: they pin %d KiB and the limit is %d KiB; raise it with ulimit -l or LimitMEMLOCK=, or grant CAP_IPC_LOCK)",
			err, ErrMemlock, pinnedBytes>>10, limit.Cur>>10)
	case errors.Is(err, syscall.ENOSPC):
		return fmt.Errorf("%w (the card is at its limit; remove an interface or a MAC)", err)
	case errors.Is(err, syscall.ENOMEM) && pinnedBytes != 0:
		// The firmware's "limits exceeded" is ENOMEM too (cmd_status_to_err in Linux).
		return fmt.Errorf("%w (the card is at its limit, or the memlock limit has no room beside the queues that exist; "+
			"use fewer or shorter queues, or raise the limit with ulimit -l or LimitMEMLOCK=)", err)
	case errors.Is(err, syscall.EPERM): // rdma_dev_has_raw_cap in Linux
		return fmt.Errorf("%w (raw queues and flow rules need CAP_NET_RAW in the initial user namespace or, "+
			"on new kernels with exclusive RDMA namespaces, in the one that owns the device's network namespace)", err)
	}
	return markGone(err)
}

// CheckEnvironment refuses the variables with which libmlx5 would change the
// rings' format, drop its locks or freeze on an error. [Open] calls it.
func CheckEnvironment() error {
	var errs []error
	for _, v := range []struct {
		name, effect string
		anyValue     bool
	}{
		{"MLX5_QP_SIGNATURE", "adds signatures to the send rings", true},
		{"MLX5_RWQ_SIGNATURE", "adds signatures to the receive rings", true},
		{"MLX5_SINGLE_THREADED", "makes libmlx5 abort when two threads use it", false},
		{"MLX5_FREEZE_ON_ERROR_CQE", "makes libmlx5 hang on an error that we recover from", false},
	} {
		if value, set := os.LookupEnv(v.name); set && (v.anyValue || value != "" && value != "0") {
			errs = append(errs, fmt.Errorf("%s is set, which %s; unset it", v.name, v.effect))
		}
	}
	return errors.Join(errs...)
}
