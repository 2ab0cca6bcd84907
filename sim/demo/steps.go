package demo

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
)

const (
	tap         = "rdmatap0"
	tapIP       = "198.51.100.10"
	secondMAC   = "02:00:00:00:01:02"
	strangerIP  = "192.0.2.99"
	strangerMAC = "02:00:00:00:09:09"

	pings = 3
)

// linkAttribute reads a link's file in sysfs. It is empty if there is no such link.
func linkAttribute(n *lab.Namespace, link, file string) string {
	text, _ := os.ReadFile(n.File("/sys/class/net/" + link + "/" + file))
	return strings.TrimSpace(string(text))
}

func (d *demo) tapAttribute(file string) string { return linkAttribute(d.host.Namespace, tap, file) }

func (d *demo) startDaemon() (err error) {
	d.daemon, err = d.start(d.host, "rdmatap up "+simctl.HostLink+" &")
	if err != nil {
		return err
	}
	if err := d.awaitWhile(d.daemon, "the carrier of "+tap, func() bool { return d.tapAttribute("operstate") == "up" }); err != nil {
		return err
	}
	counters, err := d.lab.Control.Counters()
	if err != nil {
		return err
	}
	d.show(d.daemon)
	d.conclude("%s has carrier, and the card has %d rules for it", tap, counters.Objects.Flows)
	return nil
}

func (d *demo) addAddress() error {
	if err := d.expect(d.host, "ip address add "+tapIP+"/24 dev "+tap); err != nil {
		return err
	}
	own, hosts := "ip route get "+lab.FarIPForHost+" from "+tapIP, "ip route get "+lab.FarIPForHost
	if err := d.await("rdmatap to route the address", func() (bool, error) {
		ownWay, _ := d.command(d.host, own).Output()
		hostsWay, _ := d.command(d.host, hosts).Output()
		return strings.Contains(string(ownWay), "dev "+tap) && strings.Contains(string(hostsWay), "dev "+simctl.HostLink), nil
	}); err != nil {
		return err
	}
	if err := errors.Join(d.expect(d.host, own, "dev "+tap), d.expect(d.host, hosts, "dev "+simctl.HostLink)); err != nil {
		return err
	}
	d.conclude("in the host's own subnet, %s sends through %s and the host through %s", tapIP, tap, simctl.HostLink)
	return nil
}

func (d *demo) showLink() error {
	mac := d.tapAttribute("address")
	if err := d.expect(d.host, "ip -brief link", tap, mac, simctl.HostMAC); err != nil {
		return err
	}
	if err := d.expect(d.host, "ip -brief -4 address show "+tap, tapIP+"/24"); err != nil {
		return err
	}
	if err := d.awaitSteering(mac); err != nil {
		return err
	}
	d.conclude("the card steers %s to rdmatap's rings; %s keeps its own MAC", mac, simctl.HostLink)
	return nil
}

// awaitRules waits until the card's rules are accepted.
func (d *demo) awaitRules(what string, accept func([]simctl.Rule) bool) error {
	return d.await(what, func() (bool, error) {
		rules, err := d.lab.Control.Rules()
		return accept(rules), err
	})
}

// awaitSteering waits until the card takes frames for mac, and for no other.
func (d *demo) awaitSteering(mac string) error {
	return d.awaitRules("the card to steer "+mac+" alone", func(rules []simctl.Rule) bool {
		taking := slices.DeleteFunc(rules, func(r simctl.Rule) bool { return r.DontTrap })
		return len(taking) > 0 && !slices.ContainsFunc(taking, func(r simctl.Rule) bool { return r.DstMAC != mac || r.Drops })
	})
}

// traffic is what crossed rdmatap's rings, as the card counts it.
type traffic struct{ framesIn, framesOut, bytesIn, bytesOut, lsoRequests uint64 }

// measure returns the traffic while action ran.
func (d *demo) measure(action func() error) (traffic, error) {
	before, err := d.lab.Control.Counters()
	if err != nil {
		return traffic{}, err
	}
	if err := action(); err != nil {
		return traffic{}, err
	}
	after, err := d.lab.Control.Counters()
	return traffic{
		framesIn: after.Receive.Frames - before.Receive.Frames, bytesIn: after.Receive.Bytes - before.Receive.Bytes,
		framesOut: after.Send.Frames - before.Send.Frames, bytesOut: after.Send.Bytes - before.Send.Bytes,
		lsoRequests: after.Send.LSORequests - before.Send.LSORequests,
	}, err
}

// pingFrom fails unless there are as many answers as it asks for.
func (d *demo) pingFrom(at place, address string) error {
	_, err := d.run(at, fmt.Sprintf("ping -c %d -i 0.2 -w 10 %s", pings, address), "bytes from", "transmitted")
	return err
}

func (d *demo) pingThroughRings(address string) (traffic, error) {
	crossed, err := d.measure(func() error { return d.pingFrom(d.far, address) })
	if err == nil && (crossed.framesIn < pings || crossed.framesOut < pings) {
		err = fmt.Errorf("the pings bypassed the rings, which saw %d frames in and %d out", crossed.framesIn, crossed.framesOut)
	}
	return crossed, err
}

func (d *demo) ping() error {
	crossed, err := d.pingThroughRings(tapIP)
	if err == nil {
		d.conclude("%d frames came in through the rings and %d went out", crossed.framesIn, crossed.framesOut)
	}
	return err
}

// direction is that of a transfer, seen from the TAP.
type direction int

const (
	outbound direction = iota
	inbound
)

var receiverSummary = regexp.MustCompile(`-([\d.]+) +sec .* ([\d.]+) Mbits/sec +receiver`)

func (d *demo) transfer(way direction) error {
	server, err := d.start(d.far, "iperf3 --server --one-off --forceflush &")
	if err != nil {
		return err
	}
	if err := d.awaitOutput(server, "listening"); err != nil {
		return err
	}
	line := "iperf3 --client " + lab.FarIPForHost + " --bind " + tapIP + " --time 2 --format m"
	if way == inbound {
		line += " --reverse"
	}
	var report string
	crossed, err := d.measure(func() (err error) {
		report, err = d.run(d.host, line, "sender", "receiver")
		return err
	})
	if err != nil {
		return err
	}
	if err := d.finish(server, 0, "error"); err != nil {
		return err
	}

	summary := receiverSummary.FindStringSubmatch(report)
	if summary == nil {
		return fmt.Errorf("iperf3 printed no rate:\n%s", report)
	}
	seconds, _ := strconv.ParseFloat(summary[1], 64)
	mbps, _ := strconv.ParseFloat(summary[2], 64)
	bytes, how := crossed.bytesIn, fmt.Sprintf("came in through the rings, in %d frames", crossed.framesIn)
	if way == outbound {
		bytes, how = crossed.bytesOut, fmt.Sprintf("left through the rings; the card cut up %d large sends", crossed.lsoRequests)
	}
	// The rings also carry the headers, which outweigh iperf3's rounding.
	if payload := mbps * 1e6 / 8 * seconds; payload < 1e6 || float64(bytes) < 0.9*payload {
		return fmt.Errorf("iperf3 moved %.0f bytes, and the rings %d", payload, bytes)
	}
	d.conclude("%.0f Mbit/s, simulated. %d MB %s", mbps, bytes/1e6, how)
	return nil
}

func (d *demo) changeMAC() error {
	old := d.tapAttribute("address")
	if err := d.expect(d.host, "ip link set "+tap+" address "+secondMAC); err != nil {
		return err
	}
	if err := d.awaitSteering(secondMAC); err != nil {
		return err
	}
	if err := d.expect(d.far, "ip neighbour flush dev "+simctl.FarLink); err != nil {
		return err
	}
	if _, err := d.pingThroughRings(tapIP); err != nil {
		return err
	}
	if err := d.expect(d.far, "ip neighbour show "+tapIP, secondMAC); err != nil {
		return err
	}
	d.conclude("the card's rules followed; none is left for %s", old)
	return nil
}

func copiesUnicast(rules []simctl.Rule) bool {
	return slices.ContainsFunc(rules, func(r simctl.Rule) bool { return r.DontTrap && r.DstMAC == "00:00:00:00:00:00" })
}

func (d *demo) capture() error {
	tcpdump, err := d.start(d.host, "tcpdump -i "+tap+" -netlq --immediate-mode ether dst "+strangerMAC+" &")
	if err != nil {
		return err
	}
	if err := d.awaitOutput(tcpdump, "listening on"); err != nil {
		return err
	}
	if err := d.awaitRules("the card to copy other hosts' frames", copiesUnicast); err != nil {
		return err
	}
	if err := d.pingStranger(); err != nil {
		return err
	}
	if err := d.pingFrom(d.far, lab.HostIP); err != nil {
		return err
	}
	if err := d.awaitOutput(tcpdump, "> "+strangerMAC); err != nil {
		return err
	}
	d.prompt(d.host, "kill -INT %tcpdump")
	if err := tcpdump.cmd.Process.Signal(syscall.SIGINT); err != nil {
		return fmt.Errorf("stop tcpdump: %w", err)
	}
	if err := d.finish(tcpdump, 0, strangerMAC, "captured"); err != nil {
		return err
	}
	if seen := strings.Count(tcpdump.printed(), "> "+strangerMAC); seen != 1 {
		return fmt.Errorf("tcpdump saw the one frame %d times", seen)
	}
	if err := d.awaitRules("the copying to end", func(rules []simctl.Rule) bool { return !copiesUnicast(rules) }); err != nil {
		return err
	}
	d.conclude("tcpdump saw the frame for %s once, and the host kept answering", strangerMAC)
	return nil
}

// pingStranger puts one frame on the wire for a MAC that nobody has.
func (d *demo) pingStranger() error {
	const unanswered = 1
	if err := d.expect(d.far, "ip neighbour add "+strangerIP+" lladdr "+strangerMAC+" dev "+simctl.FarLink); err != nil {
		return err
	}
	ping, err := d.start(d.far, "ping -c 1 -W 1 "+strangerIP)
	if err != nil {
		return err
	}
	if err := d.finish(ping, unanswered, "transmitted"); err != nil {
		return err
	}
	fmt.Fprintln(d.out, "    (nobody has that MAC, so no answer is due)")
	return nil
}

func (d *demo) askDaemon() error {
	if err := d.expect(d.host, "rdmatap show", tap, simctl.HostLink, secondMAC); err != nil {
		return err
	}
	if err := d.expect(d.host, "rdmatap stats "+tap); err != nil {
		return err
	}
	var claimed traffic
	var filtered uint64
	// A frame may be on its way between the two readings.
	if err := d.await("rdmatap's counters to equal the card's", func() (_ bool, err error) {
		claimed, filtered, err = d.daemonTraffic()
		if err != nil {
			return false, err
		}
		card, err := d.lab.Control.Counters()
		// What was filtered just after a join is delivered later, and so counted twice.
		inAgrees := claimed.framesIn <= card.Receive.Frames && card.Receive.Frames <= claimed.framesIn+filtered
		return inAgrees && claimed.framesOut == card.Send.Frames, err
	}); err != nil {
		return err
	}
	d.conclude("rdmatap and the card agree on %d frames in and %d out, beside %d filtered", claimed.framesIn, claimed.framesOut, filtered)
	return nil
}

// daemonTraffic is the frames that rdmatap says it has taken from the card and
// handed to it, and beside those the multicast that did not concern the TAP.
func (d *demo) daemonTraffic() (total traffic, filtered uint64, err error) {
	var stats struct {
		Filtered uint64
		Queues   []struct {
			Rx, Tx struct {
				Frames uint64
				Drops  map[string]uint64
			}
		}
	}
	if err := d.askJSON("rdmatap stats "+tap, &stats); err != nil {
		return total, 0, err
	}
	for _, queue := range stats.Queues {
		total.framesIn += queue.Rx.Frames
		total.framesOut += queue.Tx.Frames
		for _, dropped := range queue.Rx.Drops {
			total.framesIn += dropped
		}
	}
	return total, stats.Filtered, nil
}

func (d *demo) stopDaemon() error {
	if err := d.expect(d.host, "rdmatap down "+tap); err != nil {
		return err
	}
	if err := d.finish(d.daemon, 0, "WARN", "ERROR"); err != nil {
		return err
	}
	links, err := d.run(d.host, "ip -brief link")
	if err != nil {
		return err
	}
	if strings.Contains(links, tap) {
		return errors.New(tap + " is still there")
	}
	return d.awaitIdleCard()
}

// awaitIdleCard ends a step that has stopped the daemon.
func (d *demo) awaitIdleCard() error {
	if err := d.await("the card to hold nothing", func() (bool, error) {
		counters, err := d.lab.Control.Counters()
		return counters.Objects == simctl.Objects{} && counters.PinnedBytes == 0, err
	}); err != nil {
		return err
	}
	d.conclude("rdmatap exited with 0; no TAP, rule, queue or pinned memory is left")
	return nil
}

func (d *demo) verdict() error {
	counters, err := d.lab.Control.Counters()
	if err != nil {
		return err
	}
	violations, err := d.lab.Control.Violations()
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "    frames through the receive rings: %d\n    frames through the send rings:    %d\n    violations:                       %d\n",
		counters.Receive.Frames, counters.Send.Frames, len(violations))
	if len(violations) != 0 {
		return errors.New("rdmatap did something that a card or its kernel driver would punish")
	}
	d.conclude("the simulator saw no bad descriptor, doorbell, rule or state change")
	return nil
}
