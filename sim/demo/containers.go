package demo

import (
	"encoding/json"
	"fmt"
	"syscall"
	"time"

	"github.com/rdmatap/rdmatap/sim/simctl"
)

// container is a named network namespace, whose NIC has the same name.
type container struct {
	place
	ip string
}

// containerLink is what each container calls its NIC.
const containerLink = "eth0"

func (d *demo) startContainers() (err error) {
	d.daemon, err = d.start(d.host, "rdmatap serve &")
	if err != nil {
		return err
	}
	if err := d.awaitOutput(d.daemon, "serving"); err != nil {
		return err
	}
	d.show(d.daemon)
	d.web, err = d.addContainer("web", "192.0.2.11")
	if err != nil {
		return err
	}
	d.db, err = d.addContainer("db", "192.0.2.12")
	if err != nil {
		return err
	}
	if err := d.expect(d.host, "rdmatap show", d.web.name, d.db.name); err != nil {
		return err
	}
	d.conclude("one daemon serves both, and each has a link of its own called %s", containerLink)
	return nil
}

func (d *demo) addContainer(name, ip string) (container, error) {
	// This is `ip netns add`, for a namespace that ends with the lab.
	d.prompt(d.host, "ip netns add "+name)
	namespace, err := d.lab.NewNamespace()
	if err != nil {
		return container{}, err
	}
	if err := d.lab.NameNamespace(namespace, name); err != nil {
		return container{}, err
	}
	c := container{place{name, namespace}, ip}
	line := fmt.Sprintf("rdmatap add %s --name %s --netns %[2]s --ifname %s --addr %s/24 --trust off", simctl.HostLink, name, containerLink, ip)
	if err := d.expect(d.host, line); err != nil {
		return c, err
	}
	return c, d.expect(c.place, "ip -brief -4 address show "+containerLink, ip+"/24")
}

func (d *demo) pingContainers() error {
	for _, c := range []container{d.web, d.db} {
		if _, err := d.pingThroughRings(c.ip); err != nil {
			return err
		}
	}
	if err := d.pingFrom(d.web.place, d.db.ip); err != nil {
		return err
	}
	d.conclude("the far end reaches both through the rings, and they reach each other")
	return nil
}

// handOver replaces the daemon while numbered datagrams cross the wire, and
// pass between the containers.
func (d *demo) handOver() error {
	fmt.Fprintf(d.out, "    (numbered UDP datagrams now go from %s and from %s to %s, which sends each back)\n", d.far.name, d.db.name, d.web.name)
	var streams []*echoes
	for _, from := range []place{d.far, d.db.place} {
		stream, err := startEchoes(from, d.web.place, d.web.ip)
		if err != nil {
			return err
		}
		defer stream.close()
		streams = append(streams, stream)
	}
	if err := d.awaitEchoes(streams); err != nil {
		return err
	}
	if err := d.replaceDaemon(); err != nil {
		return err
	}
	if err := d.awaitEchoes(streams); err != nil {
		return err
	}
	for _, stream := range streams {
		count, err := d.finishEchoes(stream)
		if err != nil {
			return err
		}
		lost := count.sent - count.answered
		fmt.Fprintf(d.out, "    %s: %d sent, %d answered, %d lost, %d duplicates\n", stream.name, count.sent, count.answered, lost, count.duplicates)
		if lost != 0 {
			return fmt.Errorf("%d of %d datagrams were lost from %s", lost, count.sent, stream.name)
		}
		if count.duplicates != 0 {
			return fmt.Errorf("%d of %d datagrams from %s came twice", count.duplicates, count.sent, stream.name)
		}
	}
	d.conclude("no frame was lost or doubled")
	return nil
}

// awaitEchoes waits until each stream has carried some datagrams that are not sent yet.
func (d *demo) awaitEchoes(streams []*echoes) error {
	const further = 100
	for _, stream := range streams {
		goal := stream.counts().sent + further
		if err := d.await("datagrams from "+stream.name, func() (bool, error) { return stream.counts().latest >= goal, nil }); err != nil {
			return err
		}
	}
	return nil
}

// finishEchoes stops a stream, and counts once nothing more can come back.
func (d *demo) finishEchoes(stream *echoes) (count echoCount, err error) {
	// The last datagram may have overtaken others, but not by this much.
	const stragglers = 2 * time.Second
	stream.stopSending()
	lastCame := time.Now()
	err = d.await("the last datagram from "+stream.name, func() (bool, error) {
		count = stream.counts()
		if count.latest < count.sent {
			lastCame = time.Now()
		}
		return count.answered == count.sent || count.latest == count.sent && time.Since(lastCame) > stragglers, nil
	})
	return count, err
}

func (d *demo) replaceDaemon() error {
	old := d.daemon
	successor, err := d.start(d.host, "rdmatap serve --replace &")
	if err != nil {
		return err
	}
	d.daemon = successor
	if err := d.awaitOutput(successor, "serving"); err != nil {
		return err
	}
	d.show(successor, "serving", "WARN", "ERROR")
	if err := d.finish(old, 0, "WARN", "ERROR"); err != nil {
		return err
	}
	for _, c := range []container{d.web, d.db} {
		var status struct{ PID int }
		if err := d.askJSON("rdmatap show "+c.name, &status); err != nil {
			return err
		}
		if status.PID != successor.cmd.Process.Pid {
			return fmt.Errorf("%s is served by process %d, and not by the new daemon", c.name, status.PID)
		}
	}
	fmt.Fprintf(d.out, "    (process %d has exited with 0, and process %d has both NICs)\n", old.cmd.Process.Pid, successor.cmd.Process.Pid)
	return nil
}

// askJSON runs a command of rdmatap with --json, without showing it.
func (d *demo) askJSON(line string, answer any) error {
	output, err := d.command(d.host, line+" --json").Output()
	if err == nil {
		err = json.Unmarshal(output, answer)
	}
	if err != nil {
		return fmt.Errorf("`%s --json`: %w", line, err)
	}
	return nil
}

func (d *demo) stopContainers() error {
	for _, c := range []container{d.web, d.db} {
		if err := d.expect(d.host, "rdmatap down "+c.name); err != nil {
			return err
		}
		if linkAttribute(c.Namespace, containerLink, "address") != "" {
			return fmt.Errorf("%s still has %s", c.name, containerLink)
		}
	}
	d.prompt(d.host, "kill %rdmatap")
	if err := d.daemon.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return fmt.Errorf("stop rdmatap: %w", err)
	}
	if err := d.finish(d.daemon, 0, "WARN", "ERROR"); err != nil {
		return err
	}
	return d.awaitIdleCard()
}
