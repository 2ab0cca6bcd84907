package policy

import (
	"slices"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/mlx5"
)

func TestAFormerMACStaysValidForAMoment(t *testing.T) {
	a, b, c := mlx5.MAC{2, 1}, mlx5.MAC{2, 2}, mlx5.MAC{2, 3}
	type macs = []mlx5.MAC
	former, start := FormerMACs{}, time.Now()
	for _, step := range []struct {
		what               string
		at                 time.Duration
		held, barred, want macs
	}{
		{"the start", 0, macs{a}, nil, nil},
		{"a change", 0, macs{b}, nil, macs{a}},
		{"another", time.Second, macs{c}, nil, macs{a, b}},
		{"the first one's time is over", time.Second + 1, macs{c}, nil, macs{b}},
		{"a change back", time.Second + 2, macs{b}, nil, macs{c}},
		{"another NIC takes it", time.Second + 3, macs{b}, macs{c}, nil},
		{"and lets it go", time.Second + 4, macs{b}, nil, nil},
		{"one that is taken away", time.Second + 5, macs{a}, macs{b}, nil},
	} {
		got := former.Follow(step.held, start.Add(step.at), func(mac mlx5.MAC) bool { return slices.Contains(step.barred, mac) })
		if !slices.Equal(got, step.want) || former.Any() != (len(got) != 0) {
			t.Errorf("%s: got %x, want %x", step.what, got, step.want)
		}
	}
}

func TestATenantCannotPileUpFormerMACs(t *testing.T) {
	former, now := FormerMACs{}, time.Now()
	var valid []mlx5.MAC
	for i := range 200 {
		valid = former.Follow([]mlx5.MAC{{2, byte(i)}}, now, func(mlx5.MAC) bool { return false })
	}
	if len(valid) != MaxExtraMACs+1 || !slices.Contains(valid, mlx5.MAC{2, 198}) {
		t.Errorf("it has %x", valid)
	}
}
