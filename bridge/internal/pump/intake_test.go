package pump

import (
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/mlx5"
)

func TestARingAccountsForEveryFrameThatItsRulesHaveTaken(t *testing.T) {
	r := newHeldRing(t)
	check := func(when string, exact bool) {
		t.Helper()
		unread, came := r.Unread(), uint64(len(r.want))
		if intake := r.Intake(); intake > came || intake+unread < came || exact != (unread == 0) {
			t.Errorf("%s: of %d frames %d are in the intake, and up to %d unread", when, came, intake, unread)
		}
	}
	r.arrive(10)
	check("on hold", false)
	r.Open()
	check("once open", true)
	r.arrive(3 * maxReceiveBatch)
	check("behind", false)
	for len(r.card.arrived) != 0 {
		r.Step()
	}
	check("caught up", true)
}

func TestAFormerMACsFramesCountAsTakenOnlyForAMoment(t *testing.T) {
	first, second, third := mlx5.MAC{2, 5: 1}, mlx5.MAC{2, 5: 2}, mlx5.MAC{2, 5: 3}
	set := new(MACSet).With([]mlx5.MAC{first}).With([]mlx5.MAC{second}).With([]mlx5.MAC{third})
	if _, remembered := set.former[first]; !remembered {
		t.Error("a second change has forgotten the first MAC")
	}
	set.former[first], set.former[second] = clock()-lingerTime, clock()+time.Hour
	if set.has(first) || !set.has(second) || !set.has(third) {
		t.Errorf("got %+v", set)
	}
}
