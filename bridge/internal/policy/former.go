package policy

import (
	"slices"
	"time"

	"github.com/rdmatap/rdmatap/mlx5"
)

const (
	// formerLasts is how long frames may wait in a TAP after their MAC has been given up.
	formerLasts = time.Second
	// maxFormer is all that a tenant can hold at once. Beyond it the oldest end.
	maxFormer = MaxExtraMACs + 1
)

// FormerMACs are those that a tenant has just given up. What it has sent from them may
// still be in the TAP, and is no forgery. The zero value has none.
type FormerMACs struct {
	held    []mlx5.MAC
	givenUp []formerMAC
}

type formerMAC struct {
	mac   mlx5.MAC
	since time.Time
}

// Follow takes the MACs that the TAP has and may send from, and returns those that stay
// valid beside them. One that is barred ends at once.
func (f *FormerMACs) Follow(held []mlx5.MAC, now time.Time, barred func(mlx5.MAC) bool) (valid []mlx5.MAC) {
	for _, mac := range LeftOut(f.held, held) {
		f.givenUp = append(f.givenUp, formerMAC{mac, now})
	}
	f.held = held
	f.End(now, func(mac mlx5.MAC) bool { return slices.Contains(held, mac) || barred(mac) })
	f.givenUp = f.givenUp[max(len(f.givenUp)-maxFormer, 0):]
	for _, former := range f.givenUp {
		valid = append(valid, former.mac)
	}
	return valid
}

// End forgets those whose time is over, and those that are barred.
func (f *FormerMACs) End(now time.Time, barred func(mlx5.MAC) bool) {
	f.givenUp = slices.DeleteFunc(f.givenUp, func(former formerMAC) bool { return now.Sub(former.since) > formerLasts || barred(former.mac) })
}

// Any reports whether some have yet to end.
func (f *FormerMACs) Any() bool { return len(f.givenUp) != 0 }
