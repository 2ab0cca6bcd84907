//go:build compat

package compat

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/bench/traffic"
	"github.com/rdmatap/rdmatap/test/rig"
)

// described lists the values that `show` gives for a NIC's settings, and for their effect.
func (v version) described(r *rig.Rig, name string) (facts []string) {
	v.t.Helper()
	status := rig.Decode[map[string]any](v.t, v.expect(r, "show "+name+" --json", 0))
	for _, key := range strings.Fields("link mac mtu vlan trust max_rate_in max_rate_out queues rx_queue_size served owner") {
		facts = append(facts, fmt.Sprintf("%s=%v", key, status[key]))
	}
	for key, value := range status["settings"].(map[string]any) {
		facts = append(facts, fmt.Sprintf("settings.%s=%v", key, value))
	}
	return facts
}

// upgradeServe has the release serve two NICs, and today's code take them over while
// TCP runs both ways through one. The other is confined.
func upgradeServe(t *testing.T, release, today version, takeOver func(r *rig.Rig, old *rig.Process)) {
	r := newRig(t)
	web, db := container(r, "web"), container(r, "db")
	old := release.serve(r, "")
	release.expect(r, addLine+withAddress+"--netns web --gateway "+lab.FarIP, 0)
	release.expect(r, "add "+parent+" --name db0 --netns db --ifname eth0 --addr 192.0.2.11/24 --mtu 1400 --vlan 10 --trust off"+
		" --max-rate-in 100mbit --max-rate-out 200mbit --queues 2 --rx-queue-size 512", 0)
	r.AwaitCarrier(web, rig.TAP, true)
	r.AwaitCarrier(db, "eth0", true)
	r.IP(web, "route add 203.0.113.0/24 via "+lab.FarIP)
	links := func() string { return identity(r, web, rig.TAP) + identity(r, db, "eth0") }
	before := links()
	described := map[string][]string{rig.TAP: release.described(r, rig.TAP), "db0": release.described(r, "db0")}
	streams := []*rig.Stream{r.Stream(r.Far, web, rig.TAPIP), r.Stream(web, r.Far, lab.FarIP)}

	takeOver(r, old)
	if code := old.Wait(); code != 0 {
		t.Errorf("the release's daemon exits with %d", code)
	}
	for _, stream := range streams {
		stream.AwaitProgress()
		stream.Finish()
	}
	today.assertCarried(r, rig.TAP)
	if after := links(); after != before {
		t.Errorf("the TAPs' indexes, MACs and routes were\n%sand are\n%s", before, after)
	}
	for name, facts := range described {
		assertKept(t, name, facts, today.described(r, name))
		today.expect(r, "down "+name, 0)
	}
	if r.HasLink(web, rig.TAP) || r.HasLink(db, "eth0") {
		t.Error("down left a TAP")
	}
}

func TestServeHandsOverUnderTCP(t *testing.T) {
	lastRelease(t, func(t *testing.T, release, today version) {
		upgradeServe(t, release, today, func(r *rig.Rig, _ *rig.Process) { today.serve(r, "--replace") })
	})
}

func TestServeKeepsTheReleasesFlags(t *testing.T) {
	lastRelease(t, func(t *testing.T, release, today version) {
		r := newRig(t)
		release.serve(r, "--workers 3 --metrics=127.0.0.1:9477 --busy-poll=no --cpus 0 --log-level debug")
		rig.AssertContains(t, today.serve(r, "--replace").Output(), "--cpus 0 --metrics 127.0.0.1:9477 --log-level debug --workers 3", `"workers": 3`)
	})
}

// Either way there may be doubles.
func TestHandOversWithTheReleaseLoseNoDatagram(t *testing.T) {
	lastRelease(t, func(t *testing.T, release, today version) {
		r := newRig(t)
		running := release.serve(r, "")
		ends := []traffic.End{{Namespace: r.Far, IP: netip.MustParseAddr(lab.FarIP)}}
		for i := range 12 {
			name, ip := fmt.Sprint("nic", i), netip.AddrFrom4([4]byte{192, 0, 2, byte(100 + i)})
			place := container(r, name)
			release.expect(r, fmt.Sprintf("add %s --name %s --netns %[2]s --addr %s/24 --rx-queue-size 1024", parent, name, ip), 0)
			if r.Ping(place, lab.FarIP); i%11 == 0 {
				ends = append(ends, traffic.End{Namespace: place, IP: ip})
			}
		}
		var streams []*traffic.Numbered
		for i, from := range ends {
			for _, to := range slices.Delete(slices.Clone(ends), i, i+1) {
				stream, err := traffic.StartNumbered(from, to)
				r.Must(err)
				r.Eventually("a datagram", func() bool { return stream.Arrived() != 0 })
				streams = append(streams, stream)
			}
		}
		for _, next := range []version{today, release, today} {
			old := running
			running = next.serve(r, "--replace")
			old.Wait()
		}
		for _, stream := range streams {
			if tally, err := stream.Stop(simtest.Patience / 4); err != nil || tally.Lost != 0 {
				t.Errorf("%+v, %v; lost at %s", tally, err, stream.LostAt())
			}
		}
	})
}

func TestStoredNICsOfServeComeBackUnderTCP(t *testing.T) {
	eachSinceServe(t, func(t *testing.T, release, today version) {
		upgradeServe(t, release, today, func(r *rig.Rig, old *rig.Process) {
			old.Stop()
			today.expect(r, "show", 0, rig.TAP, "db0", "stopped")
			today.serve(r, "")
		})
	})
}

// eachStoppedKind has each release leave the TAP rig.TAP in the namespace web, by `up`
// and by `serve`. resume starts today's daemon of that kind.
func eachStoppedKind(t *testing.T, test func(r *rig.Rig, web *lab.Namespace, today version, resume func() *rig.Process)) {
	const flags = "--netns web --mac " + rig.TAPMAC
	t.Parallel()
	t.Run("up", func(t *testing.T) {
		eachSinceServe(t, func(t *testing.T, release, today version) {
			r := newRig(t)
			web := container(r, "web")
			release.up(r, flags+" --persist").Stop()
			test(r, web, today, func() *rig.Process { return today.up(r, flags+" --persist") })
		})
	})
	t.Run("serve", func(t *testing.T) {
		eachSinceServe(t, func(t *testing.T, release, today version) {
			r := newRig(t)
			web, p := container(r, "web"), release.serve(r, "")
			release.expect(r, addLine+flags, 0)
			p.Stop()
			test(r, web, today, func() *rig.Process { return today.serve(r, "") })
		})
	})
}

func TestStoppedNICKeepsItsMAC(t *testing.T) {
	eachStoppedKind(t, func(r *rig.Rig, _ *lab.Namespace, today version, _ func() *rig.Process) {
		const rival = "up " + parent + " --name rival --detach --mac " + rig.TAPMAC
		today.expect(r, rival, 1, `"tap0"`)
		today.expect(r, "down tap0", 0)
		r.AssertAllGone()
		today.expect(r, rival, 0)
		today.expect(r, "down rival", 0)
	})
}

func TestTAPIsFoundByItsMarkAlone(t *testing.T) {
	eachStoppedKind(t, func(r *rig.Rig, web *lab.Namespace, today version, resume func() *rig.Process) {
		r.IPBatch(web, "link set tap0 down", "link set tap0 name eth0 alias mine address 02:00:00:00:01:99", "link set eth0 up")
		p := resume()
		r.AwaitCarrier(web, "eth0", true)
		today.expect(r, "down tap0", 0)
		if r.HasLink(web, "eth0") {
			today.t.Error("down left the TAP")
		}
		p.Stop()
		r.AssertAllGone()
	})
}

// plugin runs a CNI plugin's command for the link net1 of the namespace pod.
func plugin(r *rig.Rig, binary, command, fields string) {
	cmd := r.Host.Command(binary)
	cmd.Env = append(cmd.Env, "CNI_COMMAND="+command, "CNI_CONTAINERID=id-pod", "CNI_NETNS=/var/run/netns/pod", "CNI_IFNAME=net1",
		"CNI_PATH="+filepath.Dir(binary), "CNI_ARGS=IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME=pod", "RDMATAP_RUN_DIR="+r.RunDir)
	cmd.Stdin = strings.NewReader(fmt.Sprintf(`{"cniVersion": "1.1.0", "name": "fast", "type": "rdmatap", "master": %q%s}`, parent, fields))
	r.Expect(r.Finish(cmd), 0)
}

// DEL finds a NIC by the name that it derives, and GC by the plugin's ledger.
func TestPluginRemovesTheReleasesAttachment(t *testing.T) {
	t.Parallel()
	for command, fields := range map[string]string{"DEL": "", "GC": `, "cni.dev/valid-attachments": []`} {
		t.Run(command, func(t *testing.T) {
			lastRelease(t, func(t *testing.T, release, today version) {
				r := newRig(t)
				pod, old := container(r, "pod"), release.serve(r, "")
				plugin(r, release.binary+"-cni", "ADD", `, "vlan": 10`)
				name := rig.Decode[[]struct{ Name string }](t, release.expect(r, "show --json", 0))[0].Name
				described := release.described(r, name)
				old.Stop()
				today.serve(r, "")
				assertKept(t, name, described, today.described(r, name))

				plugin(r, simtest.Binary(t, "rdmatap-cni"), command, fields)
				if notes, _ := os.ReadDir(filepath.Join(r.RunDir, "cni")); r.HasLink(pod, "net1") || len(notes) != 0 {
					t.Errorf("the TAP is left, or the notes %v", notes)
				}
			})
		})
	}
}

// A package's upgrade brings the commands and the plugin before the daemon is replaced.
func TestTodaysClientsWithTheReleasesDaemon(t *testing.T) {
	lastRelease(t, func(t *testing.T, release, today version) {
		r := newRig(t)
		pod := container(r, "pod")
		release.serve(r, "")
		plugin(r, simtest.Binary(t, "rdmatap-cni"), "ADD", `, "runtimeConfig": {"ips": ["192.0.2.10/24"]}`)
		r.Ping(pod, lab.FarIP)
		today.expect(r, "add "+parent+" --name web0 --private", 1, "lacks this setting", "--replace", "--private")
		today.expect(r, "show web0", 1)
		today.serve(r, "--replace")
		r.Ping(pod, lab.FarIP)
	})
}
