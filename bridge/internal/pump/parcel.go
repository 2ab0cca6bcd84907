package pump

import (
	"sync"
	"time"

	"github.com/rdmatap/rdmatap/internal/offload"
)

// parcel is a copy of one read of a TAP.
type parcel struct {
	read  []byte
	since time.Duration
	next  *parcel
	class int
}

// parcelPools has the spare parcels of all NICs. Those of class n hold readSize>>n bytes.
// A NIC thus has memory only while frames wait, and the collector frees what nobody uses.
var parcelPools [10]sync.Pool

// parcelOverhead is about the size of a parcel without its bytes.
const parcelOverhead = 48

// newParcel allocates only while more frames wait than lately.
func newParcel(read []byte, now time.Duration) *parcel {
	class := 0
	for class < len(parcelPools)-1 && len(read) <= readSize>>(class+1) {
		class++
	}
	p, _ := parcelPools[class].Get().(*parcel)
	if p == nil {
		p = &parcel{read: make([]byte, 0, readSize>>class), class: class}
	}
	p.read, p.since, p.next = append(p.read[:0], read...), now, nil
	return p
}

func (p *parcel) memory() int { return cap(p.read) + parcelOverhead }

func (p *parcel) frame() []byte { return p.read[min(len(p.read), offload.VirtioHeaderLen):] }

// segments is how many frames it would make on the wire. A bad one counts as one.
func (p *parcel) segments(mtu int) int {
	if len(p.frame()) == 0 {
		return 1
	}
	segments, _, _ := offload.Measure(offload.VirtioHeader(p.read), p.frame(), mtu)
	return max(segments, 1)
}

func (p *parcel) free() {
	p.next = nil
	parcelPools[p.class].Put(p)
}
