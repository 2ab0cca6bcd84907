package guard

// table maps an address on a VLAN to a value that is not zero. It is open addressing, since
// the two or three lookups of a frame in Go's maps would take all the time that a check has.
// Only the operator chooses its keys. The zero value is empty.
type table[V ~uint8] struct {
	// slots has a power of two, of which at most half are used.
	slots []slot[V]
	used  int
}

type slot[V ~uint8] struct {
	address
	vlan  VLAN
	value V
}

// find returns the slot that has a key, or would get it.
func (t *table[V]) find(vlan VLAN, a address) *slot[V] {
	for i := mix(a, uint64(vlan)) >> 32; ; i++ {
		if s := &t.slots[i&uint64(len(t.slots)-1)]; s.value == 0 || s.address == a && s.vlan == vlan {
			return s
		}
	}
}

func (t *table[V]) get(vlan VLAN, a address) V {
	if t.used == 0 {
		return 0
	}
	return t.find(vlan, a).value
}

func (t *table[V]) set(vlan VLAN, a address, value V) {
	if 2*(t.used+1) > len(t.slots) {
		old := t.slots
		t.slots = make([]slot[V], max(4*len(old), 8))
		for _, s := range old {
			if s.value != 0 {
				*t.find(s.vlan, s.address) = s
			}
		}
	}
	s := t.find(vlan, a)
	if s.value == 0 {
		t.used++
	}
	*s = slot[V]{a, vlan, value}
}
