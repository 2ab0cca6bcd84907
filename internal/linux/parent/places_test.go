package parent

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/rdmatap/rdmatap/test/nstest"
)

// openShort opens the parent with room for two MACs beside its own.
func openShort(t *testing.T) *Parent {
	p := open(t)
	p.AgreeOnPlaces(3, 0)
	return p
}

func TestALongerListCountsOnlyAfterAReload(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort)
		first, second := open(t), open(t)
		got := []int{first.AgreeOnPlaces(300, 1), second.AgreeOnPlaces(1024, 1)}
		check(t, first.Close())
		if got = append(got, open(t).AgreeOnPlaces(1024, 1), open(t).AgreeOnPlaces(1024, 2)); !slices.Equal(got, []int{300, 300, 300, 1024}) {
			t.Errorf("got %v", got)
		}
	})
}

func TestAMACWithoutAPlaceIsStillTaken(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort)
		p, other := openShort(t), openShort(t)
		check(t, errors.Join(p.Claim(mac(2)), p.Claim(mac(3)), p.Claim(mac(4))))
		if placeless := p.Placeless(); !maps.Equal(placeless, map[[6]byte]bool{mac(4): true}) {
			t.Fatalf("without a place: %v", placeless)
		}
		wantError(t, other.Claim(mac(4)), ErrListed, "another rdmatap")
		check(t, errors.Join(other.Inherit(mac(4)), other.Inherit(mac(3)), other.Release(mac(4)), p.Release(mac(4))))
		check(t, other.CheckFree(mac(4)))
		if len(other.Placeless()) != 0 {
			t.Error("an inherited MAC has lost its place")
		}
	})
}

func TestRivalsNeverOverfillTheList(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort)
		rivals := []*Parent{openShort(t), openShort(t), openShort(t), openShort(t)}
		for round := range 100 {
			var racers sync.WaitGroup
			errs := make([]error, len(rivals))
			for i, p := range rivals {
				racers.Go(func() { errs[i] = p.Claim(mac(byte(2 + i))) })
			}
			racers.Wait()
			check(t, errors.Join(errs...))
			if placed := slices.DeleteFunc(slices.Clone(rivals), func(p *Parent) bool { return len(p.Placeless()) != 0 }); len(placed) != 2 {
				t.Fatalf("round %d gave %d places away", round, len(placed))
			}
			for i, p := range rivals {
				check(t, p.Release(mac(byte(2+i))))
			}
		}
	})
}

func TestAnOwnMACWaitsForAnotherProcessToGiveUpAnExtraOne(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort)
		a, b, own := openShort(t), openShort(t), [][6]byte{mac(2)}
		check(t, errors.Join(a.Claim(mac(2)), b.Claim(mac(3))))
		shell(t, "bridge fdb add 02:00:00:00:00:50 dev p0")
		room, err := a.SharePlaces(own)
		if check(t, err); !room.Again || len(a.Placeless()) != 0 {
			t.Fatalf("it has given way at once: %+v", room)
		}
		_, err = b.SharePlaces(nil)
		check(t, err)
		if room, err = a.SharePlaces(own); err != nil || room.Again || len(a.Placeless()) != 0 {
			t.Errorf("it still has to give way: %+v, %v", room, err)
		}
	})
}

func TestAMACThatAnotherListsTooIsGivenUpOnlyOnce(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort)
		old, successor := openShort(t), openShort(t)
		check(t, errors.Join(old.Claim(mac(2)), old.Claim(mac(3)), successor.Inherit(mac(2)), successor.Inherit(mac(3))))
		for _, step := range []struct {
			verb string
			want int
		}{{"add", 1}, {"del", 0}} {
			script := "bridge fdb " + step.verb + " 02:00:00:00:00:50 dev p0"
			shell(t, script)
			for range 3 {
				_, err := old.SharePlaces(nil)
				if check(t, err); len(old.Placeless()) != step.want {
					t.Fatalf("after %q it has given up %v", script, old.Placeless())
				}
			}
		}
	})
}

func TestAPlaceThatANICWaitsForIsNotSpare(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort)
		a, b := openShort(t), openShort(t)
		check(t, errors.Join(a.Claim(mac(2)), a.Claim(mac(3)), b.Claim(mac(4))))
		_, err := b.SharePlaces([][6]byte{mac(4)})
		check(t, errors.Join(err, a.Release(mac(3))))
		if room, err := a.SharePlaces(nil); err != nil || room.Spare != 0 {
			t.Errorf("got %+v, %v", room, err)
		}
	})
}

func TestTheHostComesFirstAndExtraMACsLast(t *testing.T) {
	nstest.Run(t, func() {
		shell(t, makePort)
		a, b := openShort(t), openShort(t)
		const ownOfA, extraOfA, ownOfB = 2, 3, 4
		check(t, errors.Join(a.Claim(mac(ownOfA)), a.Claim(mac(extraOfA)), b.Claim(mac(ownOfB))))
		for _, step := range []struct{ script, placeless string }{
			{"", "[3]"},
			{"bridge fdb add 02:00:00:00:00:50 dev p0", "[3 4]"},
			{"bridge fdb add 02:00:00:00:00:51 dev p0", "[2 3 4]"},
			{"bridge fdb del 02:00:00:00:00:50 dev p0; bridge fdb del 02:00:00:00:00:51 dev p0", "[3]"},
		} {
			shell(t, step.script)
			var placeless []int
			for i, p := range []*Parent{b, a, b, a} {
				nstest.Eventually(t, "the grace ends", func() bool {
					room, err := p.SharePlaces([][6]byte{mac(ownOfA), mac(ownOfB)})
					check(t, err)
					return !room.Again || i < 2
				})
			}
			for _, m := range slices.Concat(slices.Collect(maps.Keys(a.Placeless())), slices.Collect(maps.Keys(b.Placeless()))) {
				placeless = append(placeless, int(m[5]))
			}
			if slices.Sort(placeless); fmt.Sprint(placeless) != step.placeless {
				t.Errorf("after %q, %v have no place, want %s", step.script, placeless, step.placeless)
			}
			expect(t, "bridge fdb show dev p0 | grep -c ^02:00", "2")
		}
	})
}
