package pump

import "testing"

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
