package verbs

// #include "verbs.h"
import "C"

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"unsafe"
)

// Device is a verbs device that libibverbs has a driver for.
type Device struct {
	// Name, such as mlx5_0, and Path, its directory in sysfs, are as they were
	// when the device was listed. udev renames a device soon after it appears.
	Name, Path string
	// Node is its character device under /dev/infiniband, such as uverbs0, and
	// NodePath is that node's directory in sysfs. A rename changes neither.
	Node, NodePath string
}

// Context is an open device.
type Context struct {
	c *C.struct_ibv_context // nil once it is closed
}

// prepareLibrary sets the environment that libibverbs reads once, when it first
// lists the devices.
var prepareLibrary = sync.OnceValue(func() error {
	return os.Setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1")
})

func withDevices(use func([]*C.struct_ibv_device)) error {
	if err := prepareLibrary(); err != nil {
		return fmt.Errorf("prepare libibverbs: %w", err)
	}
	var count C.int
	list, errno := C.ibv_get_device_list(&count)
	if list == nil {
		return failed("list verbs devices", errno)
	}
	defer C.ibv_free_device_list(list)
	use(unsafe.Slice(list, count))
	return nil
}

// describe reads the name afresh, because libibverbs keeps the name and the path
// under which it first saw a device (same_sysfs_dev in rdma-core).
func describe(d *C.struct_ibv_device) Device {
	cached := Device{
		Name: C.GoString(&d.name[0]), Path: C.GoString(&d.ibdev_path[0]),
		Node: C.GoString(&d.dev_name[0]), NodePath: C.GoString(&d.dev_path[0]),
	}
	return cached.Renamed()
}

// Renamed returns the device with the name and the path that it has now.
func (d Device) Renamed() Device {
	text, _ := os.ReadFile(filepath.Join(d.NodePath, "ibdev")) // a device that has gone keeps its last name
	name, _, _ := strings.Cut(string(text), "\n")
	if d.NodePath != "" && name != "" {
		d.Name, d.Path = name, filepath.Join(filepath.Dir(d.Path), name)
	}
	return d
}

// Devices lists the verbs devices. The error wraps ENOSYS if the kernel has no
// user verbs at all.
func Devices() ([]Device, error) {
	var devices []Device
	err := withDevices(func(list []*C.struct_ibv_device) {
		for _, d := range list {
			devices = append(devices, describe(d))
		}
	})
	return devices, err
}

// Open opens the device with that name.
func Open(name string) (*Context, error) {
	return open(name, func(d Device) bool { return d.Name == name })
}

// Open opens the device by its node, whatever it is called by now.
func (d Device) Open() (*Context, error) {
	return open(d.Name, func(listed Device) bool { return listed.Node == d.Node })
}

func open(name string, wanted func(Device) bool) (*Context, error) {
	var opened *C.struct_ibv_context
	var errno error = syscall.ENODEV
	err := withDevices(func(list []*C.struct_ibv_device) {
		for _, d := range list {
			if wanted(describe(d)) {
				opened, errno = C.ibv_open_device(d)
				return
			}
		}
	})
	if err != nil {
		return nil, err
	}
	if opened == nil {
		return nil, failed("open "+name, errno)
	}
	if err := syscall.SetNonblock(int(opened.async_fd), true); err != nil {
		C.ibv_close_device(opened)
		return nil, fmt.Errorf("prepare the events of %s: %w", name, err)
	}
	return &Context{opened}, nil
}

// Close closes the device. The kernel destroys whatever was left in it.
func (c *Context) Close() error {
	if c.c == nil {
		return nil
	}
	status, errno := C.ibv_close_device(c.c)
	c.c = nil
	if status != 0 {
		return failed("close the device", errno)
	}
	return nil
}
