package mlx5

import (
	"cmp"
	"errors"
	"math/bits"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/rdmatap/rdmatap/rings"
	"github.com/rdmatap/rdmatap/verbs"
)

type caps = verbs.Capabilities

// planFor plans for a card that has everything, but for what change takes away.
func planFor(config Config, change func(*caps)) (*plan, error) {
	card := caps{
		MaxRequests: 32768, MaxPieces: 30, MaxCompletions: 1<<22 - 1, MaxTableSize: 2048, MaxLSO: 256 << 10,
		Checksum: true, StripVLAN: true, KeepFCS: true, EndPadding: true, Moderation: true,
		MLX5: true, CQEVersion1: true, InnerHash: true, SoftwareParser: true, Compression: verbs.CompressHash | verbs.CompressStrideIndex,
		Striding: verbs.StridingLimits{MinLogSize: 6, MaxLogSize: 13, MinLogCount: 3, MaxLogCount: 16},
	}
	if change != nil {
		change(&card)
	}
	config.MaxFrame = cmp.Or(config.MaxFrame, LargestFrame(1500))
	return newPlan(request{Config: config, port: 1}, card, reportedRingLimit(card))
}

// inWords names what a plan uses.
func (p *plan) inWords() string {
	words := []string{p.Mode.String()}
	for _, feature := range []struct {
		name string
		on   bool
	}{
		{"rss", p.Queues > 1 && p.RSS != 0}, {"striding", p.Striding && p.receive.Layout.Striding},
		{"hash-minis", p.Compression && p.compression == verbs.CompressHash},
		{"stride-minis", p.Compression && p.compression == verbs.CompressStrideIndex},
		{"checksum", p.Checksum}, {"lso", p.MaxLSOPayload != 0}, {"loopback", p.Loopback},
	} {
		if feature.on {
			words = append(words, feature.name)
		}
	}
	return strings.Join(words, " ")
}

func TestPlanFallsBackAndSaysWhy(t *testing.T) {
	for name, test := range map[string]struct {
		config    Config
		change    func(*caps)
		want      string
		fallbacks []string
	}{
		"everything":       {Config{}, nil, "dv rss striding stride-minis checksum lso loopback", nil},
		"ibv by choice":    {Config{Mode: ModeVerbs}, nil, "ibv rss checksum loopback", nil},
		"no striding":      {Config{NoStriding: true}, nil, "dv rss hash-minis checksum lso loopback", nil},
		"no multi-segment": {Config{NoMultiSegment: true}, nil, "dv rss hash-minis checksum lso loopback", nil},
		"the bare minimum": {Config{Queues: 1, NoCompression: true, NoLoopback: true}, nil, "dv striding checksum lso", nil},
		"lacks striding": {Config{}, func(c *caps) { c.Striding = verbs.StridingLimits{} },
			"dv rss hash-minis checksum lso loopback", []string{"lacks striding"}},
		"lacks stride minis": {Config{}, func(c *caps) { c.Compression = verbs.CompressHash },
			"dv rss striding checksum lso loopback", []string{"lacks CQE compression"}},
		"lacks TSO": {Config{}, func(c *caps) { c.MaxLSO = 0 },
			"dv rss striding stride-minis checksum loopback", []string{"lacks TSO"}},
		"lacks checksums": {Config{}, func(c *caps) { c.Checksum = false },
			"dv rss striding stride-minis loopback", []string{"lacks checksum offload", "segmenting TCP in software"}},
		"old completions": {Config{}, func(c *caps) { c.CQEVersion1 = false },
			"ibv checksum loopback", []string{"lacks version 1 completions", "one queue"}},
		"lacks RSS": {Config{}, func(c *caps) { c.MaxTableSize = 0 },
			"ibv checksum loopback", []string{"lacks receive work queues", "lacks RSS"}},
		"another vendor": {Config{}, func(c *caps) { c.MLX5, c.CQEVersion1 = false, false },
			"ibv rss checksum", []string{"ibv mode instead of dv", "loopback"}},
		"the longest ibv ring": {Config{Mode: ModeVerbs, TxQueueSize: 32768}, nil, "ibv rss checksum loopback", []string{"send queues of 16384"}},
	} {
		p := must(planFor(test.config, test.change))
		if got := p.inWords(); got != test.want || !slices.EqualFunc(p.Fallbacks, test.fallbacks, strings.Contains) {
			t.Errorf("%s: uses %q and says %q; want %q and %q", name, got, p.Fallbacks, test.want, test.fallbacks)
		}
	}
}

func TestPlanLeavesUDPAndTunnelsToTheCardThatCan(t *testing.T) {
	lacksParser := func(c *caps) { c.SoftwareParser = false }
	for name, test := range map[string]struct {
		config       Config
		change       func(*caps)
		udp, tunnels bool
		fallbacks    []string
	}{
		"everything":       {Config{}, nil, true, true, nil},
		"no UDP":           {Config{NoUDPLSO: true}, nil, false, true, nil},
		"no tunnels":       {Config{NoTunnelLSO: true}, lacksParser, true, false, nil},
		"lacks the parser": {Config{}, lacksParser, true, false, []string{"lacks the software parser"}},
		"lacks TSO":        {Config{}, func(c *caps) { c.MaxLSO = 0 }, false, false, []string{"lacks TSO"}},
		"ibv":              {Config{Mode: ModeVerbs}, nil, false, false, nil},
	} {
		p := must(planFor(test.config, test.change))
		if p.UDPLSO != test.udp || p.TunnelLSO != test.tunnels || !slices.EqualFunc(p.Fallbacks, test.fallbacks, strings.Contains) {
			t.Errorf("%s: got %+v", name, p.Features)
		}
	}
}

func TestPlanRefusesByNameWhatWasAskedFor(t *testing.T) {
	for _, test := range []struct {
		config Config
		change func(*caps)
		name   string
	}{
		{Config{Mode: ModeDirect}, func(c *caps) { c.CQEVersion1 = false }, "mode ibv"},
		{Config{Mode: ModeDirect}, func(c *caps) { c.MLX5 = false }, "mode ibv"},
		{Config{Queues: 2}, func(c *caps) { c.MaxTableSize = 0 }, "queues 1"},
		{Config{Queues: 33}, func(c *caps) { c.MaxTableSize = 32 }, "queues 32"},
		{Config{RSS: RSSIPv4}, func(c *caps) { c.MaxTableSize = 0 }, "rss ipv4"},
		{Config{RSS: RSSInner}, func(c *caps) { c.InnerHash = false }, "rss inner"},
		{Config{RxQueueSize: 16384, NoStriding: true}, func(c *caps) { c.MaxRequests = 8192 }, "rx_queue_size 8192"},
		{Config{TxQueueSize: 16384}, func(c *caps) { c.MaxRequests = 8192 }, "tx_queue_size 8192"},
		{Config{VLAN: 5}, func(c *caps) { c.StripVLAN = false }, "vlan"},
		{Config{KeepFCS: true}, func(c *caps) { c.KeepFCS = false }, "keep_fcs"},
		{Config{EndPadding: true}, func(c *caps) { c.EndPadding = false }, "rx_end_padding"},
		{Config{HearSelf: true}, func(c *caps) { c.MLX5 = false }, ""},
	} {
		if _, err := planFor(test.config, nil); err != nil {
			t.Errorf("%s on a card that has it: %v", test.name, err)
		}
		_, err := planFor(test.config, test.change)
		var cure string
		if cause, ok := errors.AsType[*SettingError](err); ok {
			cure = strings.TrimSpace(string(cause.Setting) + " " + cause.Value)
		}
		if !errors.Is(err, ErrUnsupported) || cure != test.name || strings.Contains(err.Error(), "--") {
			t.Errorf("got %v with the cure %q, want ErrUnsupported with %q", err, cure, test.name)
		}
	}
}

func TestPlanKeepsTheDefaultOfAnIPVersionThatIsNotNamed(t *testing.T) {
	const v4, v6 = RSSIPv4TCP | RSSIPv4UDP, RSSIPv6TCP | RSSIPv6UDP
	for asked, want := range map[RSS]RSS{0: v4 | v6, RSSIPv4: RSSIPv4 | v6, RSSIPv6UDP: v4 | RSSIPv6UDP, RSSInner: v4 | v6 | RSSInner} {
		if got := must(planFor(Config{RSS: asked}, nil)).RSS; got != want {
			t.Errorf("%q became %q, want %q", asked, got, want)
		}
	}
}

func powerOfTwo(n int) bool { return bits.OnesCount(uint(n)) == 1 }

// The rings, the arenas and the list of batches all mask their indices.
func TestPlanSizesArePowersOfTwo(t *testing.T) {
	for _, limit := range []int{1000, 8192, 16351, 32768} {
		for _, mode := range []Mode{ModeDirect, ModeVerbs} {
			for _, size := range []int{0, 256, 8192, 32768} {
				if size > limit {
					continue
				}
				p := must(planFor(Config{Mode: mode, RxQueueSize: size, TxQueueSize: size}, func(c *caps) { c.MaxRequests = limit }))
				sizes := []int{p.TxQueueSize, p.receive.Entries, p.payloadBytes(), p.headerBytes()}
				if slices.ContainsFunc(sizes, func(n int) bool { return !powerOfTwo(n) }) || p.payloadBytes() < 2*MaxBuffer || p.TxQueueSize*p.sendPieces() > limit {
					t.Errorf("%s, queue size %d, limit %d: sends, receives, payload and header bytes are %v", mode, size, limit, sizes)
				}
			}
		}
	}
}

func TestStridingLayoutKeepsWithinAnyLimits(t *testing.T) {
	for size := MinQueueSize; size <= MaxQueueSize; size *= 2 {
		for limits := range allStridingLimits {
			for _, completions := range []int{1<<22 - 1, 1<<14 - 1} {
				layout, entries, ok := stridingLayout(size, caps{Striding: limits, MaxCompletions: completions})
				// Where the card has the strides for the longest frame, they must be found.
				possible := limits.MinLogCount <= 13 && min(limits.MaxLogCount, 13)+limits.MaxLogSize >= 16
				logSize, logCount := log2(layout.PieceSize), log2(layout.Pieces)
				within := powerOfTwo(layout.PieceSize) && limits.MinLogSize <= logSize && logSize <= limits.MaxLogSize &&
					powerOfTwo(layout.Pieces) && limits.MinLogCount <= logCount && logCount <= limits.MaxLogCount && layout.Pieces <= rings.MaxStrides &&
					powerOfTwo(entries) && entries >= 4 && entries*layout.EntryBytes() >= size*2048 && layout.EntryBytes() > 65535 &&
					2*entries*layout.Pieces-1 <= completions
				if ok && !within || !ok && possible && completions > 1<<21 {
					t.Fatalf("queue size %d within %+v and %d completions: %d of %+v, ok %v", size, limits, completions, entries, layout, ok)
				}
			}
		}
	}
}

func allStridingLimits(yield func(verbs.StridingLimits) bool) {
	var l verbs.StridingLimits
	for l.MinLogSize = 6; l.MinLogSize <= 13; l.MinLogSize++ {
		for l.MaxLogSize = l.MinLogSize; l.MaxLogSize <= 13; l.MaxLogSize++ {
			for l.MinLogCount = 3; l.MinLogCount <= 16; l.MinLogCount++ {
				for l.MaxLogCount = l.MinLogCount; l.MaxLogCount <= 16; l.MaxLogCount++ {
					if !yield(l) {
						return
					}
				}
			}
		}
	}
}

func TestPlanHoldsTheLongestFrame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		config := Config{
			Mode: rapid.SampledFrom([]Mode{ModeDirect, ModeVerbs}).Draw(t, "mode"), MaxFrame: rapid.IntRange(MinFrameLimit, MaxFrameLimit).Draw(t, "frame"),
			NoStriding: rapid.Bool().Draw(t, "legacy"), NoMultiSegment: rapid.Bool().Draw(t, "single"), KeepFCS: rapid.Bool().Draw(t, "fcs"),
		}
		maxPieces := rapid.IntRange(1, 32).Draw(t, "pieces")
		p := must(planFor(config, func(c *caps) { c.MaxPieces = maxPieces }))
		layout, fcs := p.receive.Layout, 0
		if config.KeepFCS {
			fcs = 4
		}
		if config.NoMultiSegment {
			maxPieces = 1
		}
		// End padding must stay inside the piece, and a descriptor within 512 bytes.
		if p.MaxFrame < config.MaxFrame || p.MaxFrame+fcs > layout.EntryBytes() || layout.PieceSize%128 != 0 ||
			!layout.Striding && layout.Pieces > min(maxPieces, 32) {
			t.Fatalf("%+v holds frames of %d", layout, p.MaxFrame)
		}
	})
}

func TestTableSpreadsEvenly(t *testing.T) {
	for limit, tolerance := range map[int]float64{65536: 0.04, 2048: 0.04, 512: 0.125} {
		for queues := 1; queues <= MaxQueues; queues++ {
			size := tableSize(queues, limit)
			least, most, fair := size/queues, (size+queues-1)/queues, float64(size)/float64(queues)
			if !powerOfTwo(size) || size > limit || queues == 1 && size != 1 || float64(least) < fair*(1-tolerance) || float64(most) > fair*(1+tolerance) {
				t.Errorf("%d queues within %d: a table of %d gives each %d to %d", queues, limit, size, least, most)
			}
		}
	}
}
