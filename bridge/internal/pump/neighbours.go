package pump

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/rdmatap/rdmatap/internal/guard"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/mlx5"
)

// Neighbours is what the NICs of a port know of those around them. The zero value knows nobody.
type Neighbours struct {
	taken   atomic.Pointer[guard.Port]
	routers atomic.Pointer[Routers]
}

// Know replaces both tables, which must not change afterwards. Either may be nil.
func (n *Neighbours) Know(taken *guard.Port, routers Routers) {
	n.taken.Store(taken)
	if len(routers) == 0 {
		n.routers.Store(nil)
	} else {
		n.routers.Store(&routers)
	}
}

// Routers has the MAC of each next hop. Workers learn it from what the router sends,
// since the host's tables know nothing of a VLAN that only NICs are on.
type Routers map[guard.OnVLAN]*RouterMAC

// Recall takes a MAC that was seen earlier or elsewhere, unless one is known. It reports
// whether the router is among these.
func (r Routers) Recall(seen nic.Router) bool {
	router := r[guard.OnVLAN{VLAN: guard.VLAN(seen.VLAN), Address: seen.Address}]
	if router != nil {
		router.number.CompareAndSwap(0, uint64(groupSubject(seen.MAC)))
	}
	return router != nil
}

// RouterMAC is the latest MAC of a router. It is safe for concurrent use.
type RouterMAC struct{ number atomic.Uint64 }

// Store replaces it.
func (r *RouterMAC) Store(mac mlx5.MAC) { r.number.Store(uint64(groupSubject(mac))) }

// Load returns zeros while it is unknown.
func (r *RouterMAC) Load() mlx5.MAC {
	var bytes [8]byte
	binary.BigEndian.PutUint64(bytes[:], r.number.Load())
	return mlx5.MAC(bytes[2:])
}

// hear takes a frame from the card, which may have stripped the tag of a VLAN.
func (r *Routers) hear(frame []byte, stripped uint16) {
	if r == nil || !guard.MayBind(frame) {
		return
	}
	if binding, vlan, found := guard.ReadBinding(frame); found {
		if vlan == 0 {
			vlan = guard.VLAN(stripped)
		}
		if router := (*r)[guard.OnVLAN{VLAN: vlan, Address: binding.Address}]; router != nil {
			router.Store(binding.MAC)
		}
	}
}

// Bindings remembers which addresses a tenant has said are at its MACs, and so which entries
// of the host's neighbour table are its own. It is a Bloom filter: a tenant that fills it
// gains no more than it would by saying so of a neighbour's address. It is safe for concurrent use.
type Bindings struct{ words [256]atomic.Uint64 }

func (b *Bindings) bits(binding guard.Binding) (word *atomic.Uint64, mask uint64) {
	hash := binding.Hash()
	return &b.words[hash>>56], 1<<(hash>>50%64) | 1<<(hash>>44%64) | 1<<(hash>>38%64)
}

// Add notes a binding.
func (b *Bindings) Add(binding guard.Binding) {
	word, mask := b.bits(binding)
	word.Or(mask)
}

// Has reports whether a binding has been noted.
func (b *Bindings) Has(binding guard.Binding) bool {
	word, mask := b.bits(binding)
	return word.Load()&mask == mask
}

// Said is the words of Bindings that are not zero, for another process. If that hashes
// otherwise it knows none, and has the host ask the tenant again.
type Said map[uint8]uint64

// Said never returns nil.
func (b *Bindings) Said() Said {
	said := Said{}
	for i := range b.words {
		if word := b.words[i].Load(); word != 0 {
			said[uint8(i)] = word
		}
	}
	return said
}

// Merge notes all that other Bindings have.
func (b *Bindings) Merge(said Said) {
	for i, word := range said {
		b.words[i].Or(word)
	}
}

func (b *Bindings) hear(frame []byte) {
	if !guard.MayBind(frame) {
		return
	}
	if binding, _, found := guard.ReadBinding(frame); found {
		b.Add(binding)
	}
}
