package rdmanl

import (
	"encoding/binary"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// attributes is a run of netlink attributes: struct nlattr, then the value,
// padded to four bytes.
type attributes []byte

// all yields each attribute's type and value. It stops at one that is cut short.
func (a attributes) all(yield func(attribute, attributes) bool) {
	for len(a) >= unix.SizeofNlAttr {
		length, kind := int(binary.NativeEndian.Uint16(a)), binary.NativeEndian.Uint16(a[2:])
		if length < unix.SizeofNlAttr || length > len(a) || !yield(attribute(kind&nl.NLA_TYPE_MASK), a[unix.SizeofNlAttr:length]) {
			return
		}
		a = a[min((length+3)&^3, len(a)):]
	}
}

// find returns the value of the first attribute of that type, or nil.
func (a attributes) find(wanted attribute) attributes {
	for kind, value := range a.all {
		if kind == wanted {
			return value
		}
	}
	return nil
}

func (a attributes) uint32(wanted attribute) (uint32, bool) {
	value := a.find(wanted)
	if len(value) != 4 {
		return 0, false
	}
	return binary.NativeEndian.Uint32(value), true
}

func (a attributes) text(wanted attribute) string { return unix.ByteSliceToString(a.find(wanted)) }
