package pump

import (
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/guard"
)

// Interest says which multicast a NIC gets. It never changes once a worker may see it.
// A nil Interest gets all.
type Interest struct {
	// subjects are sorted: the groups that it has joined, and the addresses that it was given.
	subjects []subject
	// overhears says of which reaches it may get frames on other subjects.
	overhears [reaches]bool
	// guard, unless nil, narrows the VLANs and, unless allARP is set, the ARP requests.
	guard  *guard.Rules
	allARP bool

	// since is when the NIC may have joined what the one before lacks, and table the first
	// of the switch that has this one.
	since time.Duration
	table generation
	// past has those before it, the oldest first, each with the time at which it ended.
	past  []Interest
	ended time.Duration
}

// pastTime is longer than any frame waits, or is made up for.
const pastTime = 3 * maxWait

// Follow returns the next Interest of a NIC, which may have had those groups for some time.
func (i *Interest) Follow(groups endpoint.Groups, rules *guard.Rules, age time.Duration) *Interest {
	next := &Interest{guard: rules, allARP: groups.All || rules == nil, since: clock() - age}
	for _, group := range groups.Joined {
		next.subjects = append(next.subjects, groupSubject(group))
	}
	otherAddresses := true
	if rules != nil {
		listed, others := rules.IPv4Addresses()
		for _, ip := range listed {
			next.subjects = append(next.subjects, addressSubject(ip.As4()))
		}
		otherAddresses = others
	}
	slices.Sort(next.subjects)
	next.subjects = slices.Compact(next.subjects)
	next.overhears = [reaches]bool{toAll: true, toMembers: groups.All || groups.MaybeAll, toNeighbours: groups.All, toHolders: next.allARP || otherAddresses}
	if i != nil {
		former := *i
		former.past, former.ended = nil, clock()
		next.past = slices.DeleteFunc(append(slices.Clone(i.past), former), func(old Interest) bool { return former.ended-old.ended > pastTime })
	}
	return next
}

func (i *Interest) concerns(t *topic) bool {
	if i == nil {
		return false
	}
	_, found := slices.BinarySearch(i.subjects, t.subject)
	return found
}

// getsAnyway reports whether the NIC gets a frame whose subject does not concern it. tagged
// says that the TAP would see a tag on it.
func (i *Interest) getsAnyway(t *topic, tagged bool) bool {
	return i == nil || i.overhears[t.reach] && (t.reach != toHolders || i.allARP || i.guard.MayHave(t.subject.address(), tagged))
}

func (i *Interest) wants(t *topic, tagged bool) bool { return i.getsAnyway(t, tagged) || i.concerns(t) }

func (i *Interest) mayTag(vlan guard.VLAN) bool {
	return i == nil || i.guard == nil || i.guard.MayTag(vlan)
}

func (i *Interest) mayUseTags() bool { return i == nil || i.guard == nil || i.guard.MayUseTags() }

// pastFrom returns the former Interests that the NIC has had from a table on.
func (i *Interest) pastFrom(table generation) []Interest {
	if i == nil || table >= i.table {
		return nil
	}
	first := len(i.past) - 1
	for first > 0 && i.past[first].table > table {
		first--
	}
	return i.past[first:]
}

// asOf returns the Interest that the NIC had in a table.
func (i *Interest) asOf(table generation) *Interest {
	if past := i.pastFrom(table); len(past) != 0 {
		return &past[0]
	}
	return i
}
