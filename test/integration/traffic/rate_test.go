package traffic

import (
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
)

// How near a limit TCP comes is for the benchmark to show. These tests show that
// the limit holds, which a busy machine cannot spoil.

const (
	limit         = "8mbit"
	bytesASecond  = 1e6
	limitedBytes  = 1 << 20
	longestCredit = 300 * time.Millisecond
)

// transferSlowly fails if data crosses faster than the limit lets it.
func (h *host) transferSlowly(from, to *tenant) {
	h.t.Helper()
	start := time.Now()
	h.Transfer(from.Namespace, to.Namespace, to.ip, limitedBytes)
	if took := time.Since(start); (took + longestCredit).Seconds() < limitedBytes/bytesASecond {
		h.t.Errorf("%d bytes went from %s to %s in %s", limitedBytes, from.ip, to.ip, took)
	}
}

func TestRateLimitsHoldWhateverTheTenantDoes(t *testing.T) {
	inBothKinds(t, func(h *host, start func(...string) *tenant) {
		n, sibling := start("--max-rate-out", limit, "--queues", "2", "--trust", "off"), start()
		far := &tenant{Namespace: h.Far, ip: lab.FarIP}
		h.Run(n.Namespace, "tc", "qdisc", "replace", "dev", link, "root", "pfifo")
		for _, peer := range []*tenant{far, sibling} {
			h.transferSlowly(n, peer)
		}
		drops := h.stats(n).Tx().Drops
		if delete(drops, "rate_limit"); len(drops) != 0 {
			h.t.Errorf("frames were dropped for other reasons than the limit: %v", drops)
		}

		h.must("set", n.name, "--max-rate-out", "0", "--max-rate-in", limit)
		for _, peer := range []*tenant{far, sibling} {
			h.transferSlowly(peer, n)
		}
		if s, drops := h.status(n), h.stats(n).Rx().Drops; s.MaxRateIn != 8*bytesASecond || s.MaxRateOut != 0 || drops["rate_limit"] == 0 {
			h.t.Errorf("the limits are %d and %d, and the drops %v", s.MaxRateIn, s.MaxRateOut, drops)
		}
	})
}

func TestChangesLoseNoDatagramWhileTCPFillsALimit(t *testing.T) {
	inBothKinds(t, func(h *host, start func(...string) *tenant) {
		n := start(roomy, "--max-rate-out", limit, "--queues", "2")
		set := func(flags ...string) func() {
			return func() { h.must(append([]string{"set", n.name}, flags...)...) }
		}
		filled := func() {
			h.Eventually("TCP above the limit", func() bool { return h.stats(n).Tx().Drops["rate_limit"] != 0 })
		}
		h.losingNothing(n, nil, filled, func() { h.replace(n) }, set("--queues", "4"), set("--max-rate-out", "0"))
		if drops := h.stats(n).Tx().Drops; len(drops) != 1 {
			h.t.Errorf("frames were dropped for other reasons than the limit: %v", drops)
		}
	})
}
