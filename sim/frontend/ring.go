package frontend

// DescriptorFlags are those of struct virtq_desc.
type DescriptorFlags uint16

// The numbers are those of virtio 1.2, 2.7.5.
const (
	DescriptorNext     DescriptorFlags = 1
	DescriptorWrite    DescriptorFlags = 2
	DescriptorIndirect DescriptorFlags = 4
)

// DescriptorBytes is the size of a descriptor in a table.
const DescriptorBytes = 16

// Descriptor is struct virtq_desc.
type Descriptor struct {
	Address GuestAddress
	Length  uint32
	Flags   DescriptorFlags
	Next    uint16
}

// Table is an array of descriptors: a ring's own, or an indirect one.
type Table []byte

// Set writes descriptor i.
func (t Table) Set(i uint16, d Descriptor) {
	b := t[int(i)*DescriptorBytes:][:DescriptorBytes]
	le.PutUint64(b[0:], uint64(d.Address))
	le.PutUint32(b[8:], d.Length)
	le.PutUint16(b[12:], uint16(d.Flags))
	le.PutUint16(b[14:], d.Next)
}

// Get reads descriptor i.
func (t Table) Get(i uint16) Descriptor {
	b := t[int(i)*DescriptorBytes:][:DescriptorBytes]
	return Descriptor{GuestAddress(le.Uint64(b[0:])), le.Uint32(b[8:]), DescriptorFlags(le.Uint16(b[12:])), le.Uint16(b[14:])}
}

// Both the available and the used ring hold flags, an index, the entries, and an event index.
const (
	flagsAt, indexAt, entriesAt = 0, 2, 4
	availableEntryBytes         = 2
	usedEntryBytes              = 8
	// flagQuiet is NO_INTERRUPT in the available ring, and NO_NOTIFY in the used ring.
	flagQuiet = 1
)

// Ring is the memory of a split virtqueue (virtio 1.2, 2.7). It checks nothing.
// Indices run freely, and are masked on use.
type Ring struct {
	Size int
	// The driver writes Descriptors and Available, and the back end Used.
	Descriptors, Available, Used Block
}

func newRing(memory *Memory, size int) (r Ring, err error) {
	const eventWord = 4
	r.Size = size
	r.Descriptors, err = memory.Allocate(size * DescriptorBytes)
	if err == nil {
		r.Available, err = memory.Allocate(entriesAt + size*availableEntryBytes + eventWord)
	}
	if err == nil {
		r.Used, err = memory.Allocate(entriesAt + size*usedEntryBytes + eventWord)
	}
	return r, err
}

// Table returns the ring's descriptors.
func (r *Ring) Table() Table { return r.Descriptors.Bytes }

func (r *Ring) slot(index uint16) int { return int(index) & (r.Size - 1) }

// SetAvailable writes the head of a chain into the available ring.
func (r *Ring) SetAvailable(index, head uint16) {
	le.PutUint16(r.Available.Bytes[entriesAt+r.slot(index)*availableEntryBytes:], head)
}

// AvailableIndex is what the back end has been given.
func (r *Ring) AvailableIndex() uint16 { return fieldAt(r.Available.Bytes, indexAt).load() }

// SetAvailableIndex gives the back end the entries before index. It does not kick.
func (r *Ring) SetAvailableIndex(index uint16) { fieldAt(r.Available.Bytes, indexAt).store(index) }

// SetNoInterrupt asks for no calls. It counts only without EventIndex.
func (r *Ring) SetNoInterrupt(on bool) {
	fieldAt(r.Available.Bytes, flagsAt).store(uint16(bit(on)) * flagQuiet)
}

// SetUsedEvent asks for a call when the entry at index is used. It counts only with EventIndex.
func (r *Ring) SetUsedEvent(index uint16) {
	fieldAt(r.Available.Bytes, entriesAt+r.Size*availableEntryBytes).store(index)
}

// UsedIndex is what the back end has given back.
func (r *Ring) UsedIndex() uint16 { return fieldAt(r.Used.Bytes, indexAt).load() }

// UsedEntry returns a chain's head, and the bytes that the back end says it wrote there.
func (r *Ring) UsedEntry(index uint16) (head, written uint32) {
	entry := r.Used.Bytes[r.usedEntryAt(index):]
	return le.Uint32(entry), le.Uint32(entry[4:])
}

func (r *Ring) usedEntryAt(index uint16) int { return entriesAt + r.slot(index)*usedEntryBytes }

// NoNotify reports whether the back end wants no kicks. It counts only without EventIndex.
func (r *Ring) NoNotify() bool { return fieldAt(r.Used.Bytes, flagsAt).load()&flagQuiet != 0 }

// AvailableEvent is the entry for which the back end wants a kick. It counts only with EventIndex.
func (r *Ring) AvailableEvent() uint16 { return r.availableEvent().load() }

func (r *Ring) availableEvent() shared16 {
	return fieldAt(r.Used.Bytes, entriesAt+r.Size*usedEntryBytes)
}

// startAt makes the ring look as if all before index had been sent and used.
func (r *Ring) startAt(index uint16) {
	r.SetAvailableIndex(index)
	fieldAt(r.Used.Bytes, indexAt).store(index)
	r.availableEvent().store(index)
}
