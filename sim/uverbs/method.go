package uverbs

// #include <rdma/ib_user_ioctl_cmds.h>
// #include <rdma/rdma_user_ioctl_cmds.h>
import "C"

import (
	"golang.org/x/sys/unix"
)

// This file is the ioctl ABI (ib_uverbs_cmd_verbs in Linux), for the objects that
// the write ABI lacks. The shim answers ENOTTY for all others.

type methodID struct{ object, method C.__u16 }

var methods = map[methodID]command{
	{C.UVERBS_OBJECT_COUNTERS, C.UVERBS_METHOD_COUNTERS_CREATE}:  {"CREATE_COUNTERS", (*Device).createCounters},
	{C.UVERBS_OBJECT_COUNTERS, C.UVERBS_METHOD_COUNTERS_READ}:    {"READ_COUNTERS", (*Device).readCounters},
	{C.UVERBS_OBJECT_COUNTERS, C.UVERBS_METHOD_COUNTERS_DESTROY}: {"DESTROY_COUNTERS", (*Device).destroyCounters},
}

type attribute = C.struct_ib_uverbs_attr

// invoke runs the method that a client has at address, with the lock held. The
// attributes go back there, since a new object's handle is returned in one.
func (d *Device) invoke(cl *client, address uint64, message []byte) reply {
	const headerSize, attributeSize = C.sizeof_struct_ib_uverbs_ioctl_hdr, C.sizeof_struct_ib_uverbs_attr
	header := decode[C.struct_ib_uverbs_ioctl_hdr](message)
	if len(message) != headerSize+int(header.num_attrs)*attributeSize {
		return reply{errno: unix.EINVAL}
	}
	cmd, known := methods[methodID{header.object_id, header.method_id}]
	if !known {
		return reply{errno: unix.EPROTONOSUPPORT}
	}
	r := &request{client: cl, name: cmd.name}
	for at := headerSize; at < len(message); at += attributeSize {
		r.attributes = append(r.attributes, decode[attribute](message[at:]))
	}
	result := d.run(cmd, r, address+headerSize)
	if result.errno == 0 && !result.wait {
		for _, a := range r.attributes {
			result.body = append(result.body, bytesOf(a)...)
		}
	}
	return result
}

// attribute returns one of a method's attributes, or nil.
func (r *request) attribute(id C.__u16) *attribute {
	for _, a := range r.attributes {
		if a.attr_id == id {
			return a
		}
	}
	return nil
}

// valueOf returns the handle, address or short value that an attribute holds.
func valueOf(a *attribute) uint64 { return *decode[uint64](a.anon0[:]) }

func setValue(a *attribute, value uint64) { copy(a.anon0[:], bytesOf(&value)) }

// handleIn returns the handle in an attribute. Without that it is 0, which names nothing.
func (r *request) handleIn(id C.__u16) handle {
	if a := r.attribute(id); a != nil {
		return handle(valueOf(a))
	}
	return 0
}
