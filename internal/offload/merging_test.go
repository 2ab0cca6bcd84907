package offload

import (
	"testing"

	"pgregory.net/rapid"
)

func TestMergedFramesStayBelowTheLinksLimit(t *testing.T) {
	// Three segments of 100 bytes make a packet of 340 bytes in IPv4 and 360 in IPv6.
	for _, tc := range []struct {
		ipv6          bool
		size, forIPv4 int
		want          string
	}{
		{false, 0, 341, "[[0 1 2] [3]]"},
		{false, 0, 340, "[[0 1] [2 3]]"},
		{false, 340, 0, "[[0 1] [2 3]]"},
		{false, 1, 65536, "[[0 1 2 3]]"},
		{true, 361, 1, "[[0 1 2] [3]]"},
		{true, 360, 0, "[[0 1] [2 3]]"},
		{true, 1, 0, "[[0] [1] [2] [3]]"},
		{true, 0, 1, "[[0 1 2 3]]"},
	} {
		m := Merging{TCP: true, MaxSize: tc.size, MaxSizeIPv4: tc.forIPv4}
		wantGroups(t, coalesce(t, m, true, framesOf(spec{ipv6: tc.ipv6}.with(400).split(100))), tc.want)
	}
}

func TestAdmitsWhatMergingWouldMake(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, mss := drawPayload(t, drawAny(t), 1)
		if len(p.payload) <= mss {
			mss = 0
		}
		m := Merging{
			TCP: !rarely(t, "no TCP"), UDP: !rarely(t, "no UDP"),
			MaxSize: rapid.SampledFrom([]int{0, 1, 3000, 1 << 19}).Draw(t, "size"),
		}
		want := len(coalesce(t, m, true, framesOf(p.split(mss)))) == 1
		if got := m.Admits(p.fromTAP(mss)); got != want {
			t.Fatalf("Admits = %v, want %v", got, want)
		}
	})
	if mergeAll.Admits(spec{udp: true}.with(65).fromTAP(1)) {
		t.Error("65 datagrams are admitted")
	}
}

func TestOnlyPlainTCPOverIPv4IsMergedBeyond64KiB(t *testing.T) {
	const mss, segments = 1400, 100
	big := Merging{TCP: true, UDP: true, MaxSize: 1 << 18, MaxSizeIPv4: 1 << 18}
	lower, older, tunnelled := big, big, big
	lower.MaxSizeIPv4, older.MaxSizeIPv4, tunnelled.Tunnels = 60*mss+40, 0, everyTunnel(VXLAN).Tunnels
	plain := framesOf(spec{}.with(segments * mss).split(mss))
	for name, tc := range map[string]struct {
		merging Merging
		frames  [][]byte
		want    int
	}{
		"TCP":                {big, plain, segments},
		"below the limit":    {lower, plain, 59},
		"before Linux 6.3":   {older, plain, 46},
		"TCP over IPv6":      {big, framesOf(spec{ipv6: true}.with(segments * mss).split(mss)), 46},
		"UDP":                {big, framesOf(spec{udp: true}.with(segments * mss).split(mss)), 46},
		"TCP inside a VXLAN": {tunnelled, tunnelSpec{kind: VXLAN, inner: spec{}.with(segments * mss)}.split(mss), 46},
	} {
		if got := len(coalesce(t, tc.merging, true, tc.frames)[0].Frames); got != tc.want {
			t.Errorf("%s: %d frames were merged, want %d", name, got, tc.want)
		}
	}
}
