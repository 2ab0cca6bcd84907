package basic

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simctl"
	"github.com/rdmatap/rdmatap/test/rig"
)

func TestCarrierFollowsThePort(t *testing.T) {
	inBothModes(t, func(_ *testing.T, r *rig.Rig, _ *rig.Daemon) {
		for _, plugged := range []bool{false, true} {
			r.Must(r.Control.SetCable(plugged))
			r.AwaitCarrier(r.Host, rig.TAP, plugged)
		}
		r.Ping(r.Host, lab.FarIP)
	})
}

var endings = map[string]func(*rig.Rig, *rig.Daemon) (exitCode int){
	"SIGTERM": func(_ *rig.Rig, d *rig.Daemon) int { return d.Stop() },
	"deleting the TAP": func(r *rig.Rig, d *rig.Daemon) int {
		r.IP(r.Host, "link delete tap0")
		return d.Wait()
	},
}

func BenchmarkEnding(b *testing.B) {
	for name, end := range endings {
		b.Run(name, func(b *testing.B) {
			r := rig.New(b, rig.Options{})
			rig.Latency(b, time.Second, func() time.Duration {
				d := r.Up()
				start := time.Now()
				end(r, d)
				return time.Since(start)
			})
		})
	}
}

func TestEndsWithNothingLeft(t *testing.T) {
	t.Parallel()
	for name, end := range endings {
		for _, m := range rig.DVAndIBV {
			t.Run(name+"/"+m.Name, func(t *testing.T) {
				t.Parallel()
				r := rig.New(t, rig.Options{})
				d := r.Up(m.Flags...)
				r.Ping(r.Host, lab.FarIP)
				if code := end(r, d); code != 0 {
					t.Errorf("exit code %d", code)
				}
				r.AssertNothingLeft()
				if files, _ := os.ReadDir(r.RunDir); r.HasLink(r.Host, rig.TAP) || len(files) != 0 {
					t.Errorf("the TAP is left, or files: %v", files)
				}
				// The kernel would also clean up after a daemon that did not.
				for _, kind := range []string{"FLOW", "QP", "WQ", "CQ"} {
					commands := r.Counters().CommandsByName
					if made, destroyed := commands["CREATE_"+kind], commands["DESTROY_"+kind]; made == 0 || made != destroyed {
						t.Errorf("%s: %d made and %d destroyed", kind, made, destroyed)
					}
				}
			})
		}
	}
}

// The benchmark has the figure. This only tells sleeping from spinning.
func TestSleepsWhenIdle(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig.Rig, d *rig.Daemon) {
		r.Transfer(r.Host, r.Far, lab.FarIP, 1<<20)
		r.Ping(r.Far, rig.TAPIPv6)
		// The daemon gives memory back a second after its start. Then one window
		// counts, so that a quiet moment between two busy ones does not pass.
		const settling, window = 2 * time.Second, 4 * time.Second
		time.Sleep(settling)
		before := d.CPUTime()
		time.Sleep(window)
		if used := d.CPUTime() - before; used > window/100 {
			t.Errorf("the idle daemon ran for %s of %s, which is over 1%% of a core", used, window)
		}
		events := r.Counters().CompletionEvents
		r.Ping(r.Far, rig.TAPIPv6)
		if r.Counters().CompletionEvents == events {
			t.Error("frames arrived without an interrupt")
		}
	})
}

func TestDefaults(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{MTU: 4000})
	r.IP(r.Host, "link add rdmatap0 type veth peer name other")
	var macs []string
	for range 2 {
		d := r.Launch("rdmatap1", r.Command("up", simctl.HostLink))
		s := d.Status()
		if s.Mode != "dv" || s.MTU != 4000 || !s.Up || rig.MAC(s.MAC)[0]&3 != 2 {
			t.Errorf("want dv mode, the parent's MTU and a local unicast MAC, got %+v", s)
		}
		macs = append(macs, r.LinkAttribute(r.Host, "rdmatap1", "address"))
		d.Stop()
	}
	if other := r.UpNamed("another").Status().MAC; macs[0] != macs[1] || macs[0] == other {
		t.Errorf("one name got the MACs %v, and another %s", macs, other)
	}
}

func TestRefusalsNameCauseAndCure(t *testing.T) {
	t.Parallel()
	withCard, without := rig.Options{}, rig.Options{Card: simctl.Config{NoDevice: true}}
	for _, c := range []struct {
		name    string
		options rig.Options
		prefix  []string
		args    string
		code    int
		want    []string
	}{
		{"no such interface", withCard, nil, "eth9", 1, []string{"no such interface", `"eth9"`, `"mlx0"`}},
		{"no verbs device behind it", withCard, nil, "veth0", 1, []string{"no verbs device behind", "macvlan", "make demo"}},
		{"no verbs devices", without, nil, "mlx0", 1, []string{"no verbs devices", "mlx5_ib"}},
		{"no CAP_NET_ADMIN", withCard, dropping("net_admin"), "mlx0", 1, []string{"CAP_NET_ADMIN", "root"}},
		{"no CAP_NET_RAW", withCard, dropping("net_raw"), "mlx0", 1, []string{"CAP_NET_RAW", "root"}},
		{"ring size not a power of two", withCard, nil, "mlx0 --rx-queue-size 1000", 2, []string{"1000", "power of two", "32768"}},
		{"ring size too small", withCard, nil, "mlx0 --tx-queue-size 128", 2, []string{"128", "256"}},
		{"MTU above the parent's", withCard, nil, "mlx0 --mtu 1501", 1, []string{"1501", "1500", "raise the parent's"}},
		{"multicast MAC", withCard, nil, "mlx0 --mac 01:00:5e:00:00:01", 2, []string{"multicast", "unicast"}},
		{"the parent's MAC", withCard, nil, "mlx0 --mac " + simctl.HostMAC, 1, []string{"parent's own MAC", "choose another"}},
		{"name too long", withCard, nil, "mlx0 --name sixteen-letters-", 2, []string{"sixteen-letters-", "15"}},
		{"name with a slash", withCard, nil, "mlx0 --name ../x", 2, []string{"../x"}},
		{"name taken", withCard, nil, "mlx0 --name veth0", 1, []string{"taken", "choose another name"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, c.options)
			r.IP(r.Host, "link add veth0 type veth peer name veth1")
			links := r.IP(r.Host, "-brief link")
			result := r.Finish(r.CommandThrough(c.prefix, append([]string{"up"}, strings.Fields(c.args)...)...))
			for _, want := range c.want {
				if !strings.Contains(result.Stderr, want) {
					t.Errorf("the message lacks %q", want)
				}
			}
			if t.Failed() || result.Code != c.code || strings.Contains(result.Stderr, "goroutine") {
				t.Errorf("want exit code %d and a plain message, got %+v", c.code, result)
			}
			r.AssertNothingLeft()
			if now := r.IP(r.Host, "-brief link"); strings.Count(now, "\n") != strings.Count(links, "\n") {
				t.Errorf("a link is left:\n%s", now)
			}
		})
	}
}

func dropping(capability string) []string {
	return []string{"setpriv", "--bounding-set", "-" + capability}
}
