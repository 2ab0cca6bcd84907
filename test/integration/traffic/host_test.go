package traffic

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/sim/simtest"
	load "github.com/rdmatap/rdmatap/test/bench/traffic"
	"github.com/rdmatap/rdmatap/test/rig"
)

const (
	link      = "net1"
	broadcast = "ff:ff:ff:ff:ff:ff"
	// streamPause keeps a TCP stream near 3 MB/s, in bursts.
	streamPause = 40 * time.Millisecond
)

// host is a rig whose links send nothing of their own accord.
type host struct {
	*rig.Rig
	t *testing.T
	// serve is the daemon, once one has been started.
	serve   *rig.Process
	tenants int
}

func newHost(t *testing.T, card simctl.Config) *host {
	t.Parallel()
	h := &host{Rig: rig.New(t, rig.Options{Quiet: true, Card: card}), t: t}
	h.IP(h.Far, "address add "+lab.FarIP+"/24 dev "+simctl.FarLink)
	return h
}

// must runs a command that has to succeed.
func (h *host) must(args ...string) string {
	h.t.Helper()
	result := h.CLI(args...)
	if result.Code != 0 {
		h.t.Fatalf("rdmatap %s: %+v", strings.Join(args, " "), result)
	}
	return result.Stdout
}

// startServe starts a daemon with one worker, which all NICs must then share.
func (h *host) startServe(flags ...string) {
	h.t.Helper()
	h.serve = h.Serve(append([]string{"--workers", "1"}, flags...)...)
}

// tenant is a container with one NIC.
type tenant struct {
	*lab.Namespace
	name, mac, ip string
	// flags describe the NIC, and process is its `up`, if it has one.
	flags   []string
	process *rig.Process
}

func (h *host) newTenant(flags ...string) *tenant {
	h.tenants++
	n := &tenant{
		Namespace: h.Container(), name: fmt.Sprint("nic", h.tenants),
		mac: fmt.Sprintf("02:00:00:00:02:%02x", h.tenants), ip: fmt.Sprintf("192.0.2.%d", 100+h.tenants),
	}
	h.Sysctl(n.Namespace, "ipv6/conf/default/disable_ipv6", "1")
	n.flags = slices.Concat([]string{simctl.HostLink, "--name", n.name, "--ifname", link, "--netns", n.Path(), "--mac", n.mac, "--addr", n.ip + "/24"}, flags)
	return n
}

// add gives `serve` a NIC in a container of its own.
func (h *host) add(flags ...string) *tenant {
	h.t.Helper()
	if h.serve == nil {
		h.startServe()
	}
	n := h.newTenant(flags...)
	h.must(append([]string{"add"}, n.flags...)...)
	return n
}

// up runs a NIC in a container of its own, by itself.
func (h *host) up(flags ...string) *tenant {
	h.t.Helper()
	n := h.newTenant(flags...)
	n.process = h.Launch(n.name, h.Command(append([]string{"up"}, n.flags...)...)).Process
	return n
}

func (h *host) status(n *tenant) rig.Status { return h.Named(n.name).Status() }

func (h *host) stats(n *tenant) rig.Stats { return h.Named(n.name).Stats() }

// inBothKinds runs a test with NICs of `up`, and of `serve`.
func inBothKinds(t *testing.T, test func(h *host, start func(flags ...string) *tenant)) {
	t.Parallel()
	t.Run("up", func(t *testing.T) {
		h := newHost(t, simctl.Config{})
		test(h, h.up)
	})
	t.Run("serve", func(t *testing.T) {
		h := newHost(t, simctl.Config{})
		test(h, h.add)
	})
}

// losingNothing runs changes under numbered datagrams and TCP, both ways between
// a tenant and each of its peers. It fails if a datagram is lost, doubled or overtaken, or if
// the carrier or a count is lost.
func (h *host) losingNothing(n *tenant, siblings []*tenant, changes ...func()) {
	h.t.Helper()
	near := load.End{Namespace: n.Namespace, IP: netip.MustParseAddr(n.ip)}
	peers := append([]*tenant{{Namespace: h.Far, ip: lab.FarIP}}, siblings...)
	numbered := map[string]*load.Numbered{} // by direction
	var streams []*rig.Stream
	for _, peer := range peers {
		streams = append(streams, h.PacedStream(peer.Namespace, n.Namespace, n.ip, streamPause), h.PacedStream(n.Namespace, peer.Namespace, peer.ip, streamPause))
		far := load.End{Namespace: peer.Namespace, IP: netip.MustParseAddr(peer.ip)}
		for _, ends := range [][2]load.End{{near, far}, {far, near}} {
			stream, err := load.StartNumbered(ends[0], ends[1])
			h.Must(err)
			numbered[fmt.Sprint(ends[0].IP, " to ", ends[1].IP)] = stream
		}
	}

	carrier, counted := h.LinkAttribute(n.Namespace, link, "carrier_changes"), h.stats(n)
	for i, change := range changes {
		change()
		for _, stream := range numbered {
			before := stream.Arrived()
			h.Eventually("more datagrams", func() bool { return stream.Arrived() > before })
		}
		now := h.stats(n)
		if now.Rx().Frames <= counted.Rx().Frames || now.Tx().Frames <= counted.Tx().Frames {
			h.t.Errorf("change %d: the counters have gone from %+v to %+v", i, counted, now)
		}
		counted = now
	}

	var total load.Tally
	for direction, stream := range numbered {
		tally, err := stream.Stop(simtest.Patience / 4)
		h.Must(err)
		if tally.Lost != 0 {
			h.t.Errorf("%s: lost what was sent at %s", direction, stream.LostAt())
		}
		if tally.Doubled != 0 || tally.Reordered != 0 {
			h.t.Errorf("%s: %+v", direction, tally)
		}
		total = total.Plus(tally)
	}
	for _, stream := range streams {
		stream.Finish()
	}
	h.t.Logf("%d changes: %+v", len(changes), total)
	if now := h.LinkAttribute(n.Namespace, link, "carrier_changes"); total.Lost != 0 || now != carrier {
		h.t.Errorf("%+v; the carrier has changed %s times, from %s; the NIC has counted %+v, and the card %+v", total, now, carrier, h.stats(n), h.Counters())
		for _, sibling := range siblings {
			h.t.Logf("%s has counted %+v", sibling.name, h.stats(sibling))
		}
	}
}
