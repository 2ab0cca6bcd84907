package faults

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

var (
	soakTime = flag.Duration("soak.time", 20*time.Second, "how long TestSoak runs, shared among the modes")
	soakSeed = flag.Uint64("soak.seed", 1, "the seed of TestSoak's choices")
)

// checkInterval is how often the streams' hashes are checked, and progress shown.
const checkInterval = 15 * time.Second

// TestSoak keeps one daemon in each mode under load, and deals it a random mix
// of faults and link changes. After each, all must be as it was before.
func TestSoak(t *testing.T) {
	t.Parallel()
	t.Logf("-soak.seed=%d -soak.time=%s", *soakSeed, *soakTime)
	for i, m := range modes {
		t.Run(m.Name, func(t *testing.T) {
			k := newSoak(t, m, rand.New(rand.NewPCG(*soakSeed, uint64(i))))
			k.run(*soakTime / time.Duration(len(modes)))
		})
	}
}

type soak struct {
	*setup
	random *rand.Rand
	faults deck[fault]
	links  deck[linkChange]

	rules    []string
	objects  simctl.Objects
	baseline footprint

	history []string
	struck  int
	// longestOutage is the longest that traffic has taken to resume after a fault.
	longestOutage time.Duration
}

// deck deals in random order, but everything once before anything twice.
type deck[T any] struct{ all, left []T }

func (d *deck[T]) draw(random *rand.Rand) T {
	if len(d.left) == 0 {
		d.left = slices.Clone(d.all)
		random.Shuffle(len(d.left), func(i, j int) { d.left[i], d.left[j] = d.left[j], d.left[i] })
	}
	card := d.left[0]
	d.left = d.left[1:]
	return card
}

func newSoak(t *testing.T, m rig.Mode, random *rand.Rand) *soak {
	k := &soak{setup: newSetup(t, m, rig.Options{}), random: random, links: deck[linkChange]{all: linkChanges}}
	// The streams are near 6 MB/s throughout, so that link changes meet traffic too.
	k.PingInterval, k.streamPause = 4*time.Millisecond, 20*time.Millisecond
	k.up()
	k.load()
	for _, f := range slices.Concat(queueFaults, deviceFaults, tapFaults, controlFaults(random)) {
		if f.occursIn(m) && f.card == (simctl.Config{}) {
			k.faults.all = append(k.faults.all, f)
		}
	}
	k.objects = k.settledObjects()
	k.rules, k.baseline = ruleShapes(k.checkedRules()), k.footprint()
	return k
}

func (k *soak) run(length time.Duration) {
	defer func() {
		if k.t.Failed() {
			k.t.Logf("the last of %d steps, with -soak.seed=%d: %q", len(k.history), *soakSeed, k.history[max(len(k.history)-10, 0):])
		}
	}()
	k.t.Logf("at the start: %s", k.baseline)
	start := time.Now()
	for checked := start; !k.t.Failed(); {
		k.step()
		over := time.Since(start) >= length
		if over || time.Since(checked) >= checkInterval {
			k.checkStreams(time.Since(start))
			checked = time.Now()
		}
		if over {
			break
		}
	}
	k.finish()
}

// step is a fault, a link change and its undoing, or a fault between the two.
func (k *soak) step() {
	switch k.random.IntN(3) {
	case 0:
		k.strike()
	case 1:
		k.change(func() {})
	case 2:
		k.change(k.strike)
	}
	k.awaitRules(k.rules)
	k.awaitObjects(k.objects)
	k.awaitFootprint(k.baseline)
	for _, v := range k.TakeViolations() {
		k.t.Errorf("violation: %s", v)
	}
}

func (k *soak) strike() {
	f := k.faults.draw(k.random)
	k.history = append(k.history, f.name)
	k.longestOutage = max(k.longestOutage, k.endure(f))
	k.struck++
}

func (k *soak) change(meanwhile func()) {
	c := k.links.draw(k.random)
	k.history = append(k.history, c.name)
	undo := c.apply(k.setup)
	k.echo.await()
	meanwhile()
	undo()
	k.awaitTraffic()
}

func (k *soak) checkStreams(elapsed time.Duration) {
	k.finishStreams()
	k.assertNoDamage()
	k.assertOrderlyLog()
	k.startStreams()
	k.t.Logf("%s: %d faults (back within %s), %d link changes, %s verified; %s", elapsed.Round(time.Second),
		k.struck, k.longestOutage.Round(time.Millisecond), len(k.history)-k.struck, mebibytes(k.bytesIn+k.bytesOut), k.footprint())
}

func mebibytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }
