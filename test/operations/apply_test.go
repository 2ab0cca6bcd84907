package operations

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/test/rig"
)

// declaredExample is the manual's file, for the simulator's port.
func declaredExample(t *testing.T) string {
	t.Helper()
	_, example, _ := strings.Cut(rig.ReadFile(t, root+"/docs/declared.md"), "```toml\n")
	example, _, _ = strings.Cut(example, "```")
	return strings.ReplaceAll(example, "eth0", parent)
}

func TestDeclaredNICsOfTheManual(t *testing.T) {
	r := busyRig(t)
	text := declaredExample(t)
	path := r.WriteFile("nics.toml", text, 0o600)
	edit := func(pairs ...string) {
		text = strings.NewReplacer(pairs...).Replace(text)
		r.Must(os.WriteFile(path, []byte(text), 0o600))
	}
	applies := func(want string, args ...string) {
		t.Helper()
		if result := r.CLI(append([]string{"apply"}, args...)...); result != (rig.Result{Stdout: want}) {
			t.Errorf("got %+v, want %q", result, want)
		}
	}
	r.Expect(r.CLI("apply", path), 1, "has no mistake", "is not running")
	serve := r.Serve("--config", path)
	r.Ping(r.Far, "192.0.2.10")
	r.Shell(r.Host, "ip netns exec web ping -c 1 127.0.0.1 && ip -n web route | grep 'default via 192.0.2.2'")
	applies("nothing to do\n")

	// The same port and namespace, by other names.
	pings := r.KeepPinging(r.Far, "192.0.2.10")
	edit(`"`+parent+`"`, `"mlx5_0"`, `"web"`, `"/var/run/netns/web"`, "100mbit", "1gbit")
	applies("change web0: max_rate_out 100mbit -> 1gbit\n")
	pings.Finish()

	// Each NIC has to give its address up before the other can have it.
	edit("vlan = 10", "netns = 'db'\naddr = '192.0.2.11/24'")
	applies("would replace lan10: addr (default) -> 192.0.2.11/24; netns (default) -> db; vlan 10 -> (default)\n", "--dry-run")
	r.Shell(r.Host, "! test -e /run/netns/db")
	r.MustCLI("apply")
	edit("2.10/", "2.11/", "2.11/", "2.10/")
	r.MustCLI("apply")
	r.Shell(r.Host, "ip -n web route get 192.0.2.2 | grep 192.0.2.11 && ip netns exec db ping -c 1 -I 192.0.2.10 192.0.2.11")

	// That holds for a start too.
	stop(t, serve)
	edit("2.10/", "2.11/", "2.11/", "2.10/")
	serve = r.Serve("--config", path)
	applies("nothing to do\n")
	// The file gives web0's address away, and the one in its place is in use.
	edit("2.10/", "2.2/", "2.11/", "2.10/")
	r.Expect(r.CLI("apply"), 1, "change lan10", "192.0.2.2 is in use", "of its former addresses it has only []")
	edit("2.2/", "2.11/")

	r.Shell(r.Host, "ip netns delete web")
	r.MustCLI("apply")
	r.Shell(r.Host, "ip netns exec web ping -c 1 192.0.2.2")
	r.Expect(r.CLI("set", "web0", "--vlan", "5"), 0, "is declared", "undoes this")

	edit("netns = 'db'", "netns = 'never'\nvlna = 10")
	r.Expect(r.CLI("apply"), 2, path+`:12: NIC "lan10": unknown key "vlna"`, "nothing has been changed")
	edit("vlna = 10", "mtu = 9000")
	r.Expect(r.CLI("apply"), 2, path+`:12: NIC "lan10": mtu: `, "nothing has been changed")
	r.Shell(r.Host, "! test -e /run/netns/never")

	// A NIC that the file has lost while no daemon ran is removed with its TAP.
	stop(t, serve)
	r.Must(os.WriteFile(path, []byte("[nic.late0]\nparent = 'mlx9'\n"), 0o600))
	serve = r.Serve("--config", path)
	awaitStates(t, r, "late0 stopped")
	r.Shell(r.Host, "! ip -n web link show web0")
	r.Expect(r.CLI("show", "late0"), 1, "its port is missing", "it is declared")
	r.Expect(r.CLI("apply", r.WriteFile("empty.toml", "", 0o600)), 0, "remove late0", "applies "+path+" in place of this file")
	stop(t, serve)
	r.AssertAllGone()
}

func TestReplacementKeepsTheFile(t *testing.T) {
	r := quietRig(t)
	path := r.WriteFile("nics.toml", "", 0o600)
	declare := func(name string) {
		r.Must(os.WriteFile(path, fmt.Appendf(nil, "[nic.%s]\nparent = %q\n", name, parent), 0o600))
	}
	r.Serve("--config", path)
	declare("web0")
	r.MustCLI("serve", "--replace", "--detach")
	declare("web1")
	r.MustCLI("serve", "--replace", "--detach", "--config", "off")
	awaitStates(t, r, "web0 up")
}

// A mount there would leave the host an empty file in place of a namespace.
func TestDaemonWithMountsOfItsOwnWaitsForTheNamespace(t *testing.T) {
	r := quietRig(t)
	path := r.WriteFile("nics.toml", declaredExample(t), 0o600)
	r.Shell(r.Host, "mount --make-shared /run")
	serve := r.Spawn(r.CommandThrough([]string{"unshare", "--mount", "--propagation", "slave"}, "serve", "--config", path, "--metrics", metricsAddress))
	serve.AwaitOutput("serving")
	rig.AssertContains(t, serve.Output(), "mounts do not reach the host")
	r.Shell(r.Host, "! test -e /run/netns/web")
	awaitStates(t, r, "lan10 up, web0 stopped")
	hasMetric(t, r, `rdmatap_stopped_info{cause="no_namespace",name="web0"} 1`)
	r.Expect(r.CLI("apply"), 0, "web0")
	awaitStates(t, r, "lan10 up, web0 up")
}

func hasMetric(t *testing.T, r *rig.Rig, line string) {
	t.Helper()
	text, err := scrape(r)
	r.Must(err)
	rig.AssertContains(t, text, "\n"+line+"\n")
}

func TestBadFileIsAMetric(t *testing.T) {
	r := quietRig(t)
	path := r.WriteFile("nics.toml", "[nic.web0]\n", 0o600)
	r.Serve("--config", path, "--metrics", metricsAddress)
	hasMetric(t, r, "rdmatap_config_applied 0")
	r.Must(os.WriteFile(path, nil, 0o600))
	r.MustCLI("apply")
	hasMetric(t, r, "rdmatap_config_applied 1")
	r.Must(os.WriteFile(path, []byte("vlna = 10"), 0o600))
	hasMetric(t, r, "rdmatap_config_applied 0")
}

func TestAMissingFileAndAWaitingNICGetTheirCure(t *testing.T) {
	r := quietRig(t)
	path := r.WriteFile("nics.toml", "[nic.late]\nparent = 'absent0'\n", 0o600)
	serve := r.Serve("--config", path)
	r.Expect(r.CLI("show", "late"), 1, "absent0", "the running `rdmatap serve` starts it")
	r.Must(os.Remove(path))
	r.Expect(r.CLI("apply"), 2, path, "write that file, or name another")
	r.Expect(r.CLI("serve", "--replace"), 1, path, "the running daemon's --config: give another, or --config off")
	stop(t, serve)
	r.Expect(r.CLI("show", "late"), 1, "`rdmatap serve` makes it")
}

func TestDefaultFileUnderNotepadsNameIsAMistake(t *testing.T) {
	r := quietRig(t)
	etc := t.TempDir()
	r.Shell(r.Host, "cp -r /etc/libibverbs.d /etc/ld.so.cache %[1]s && mount --bind %[1]s /etc && mkdir /etc/rdmatap && : >/etc/rdmatap/nics.toml.txt", etc)
	serve := r.Serve("--metrics", metricsAddress)
	rig.AssertContains(t, serve.Output(), `nics.toml.txt" is not read`)
	hasMetric(t, r, "rdmatap_config_applied 0")
}

func TestTheMetricFollowsTheNICsAndTheirFile(t *testing.T) {
	r := quietRig(t)
	const asDeclared, differing = "rdmatap_config_applied 1", "rdmatap_config_applied 0"
	text := fmt.Sprintf("[nic.late]\nparent = 'absent0'\n[nic.web0]\nparent = %q\n", parent)
	path := r.WriteFile("nics.toml", text, 0o600)
	r.Shell(r.Host, "ip tuntap add web0 mode tun")
	r.Serve("--config", path, "--metrics", metricsAddress)
	hasMetric(t, r, differing)
	r.Shell(r.Host, "ip link delete web0")
	awaitStates(t, r, "web0 up, late stopped")
	hasMetric(t, r, asDeclared)
	for _, drift := range []func(){
		func() { r.MustCLI("set", "web0", "--max-rate-in", "1gbit") },
		func() { r.MustCLI("down", "web0") },
		func() { r.Must(os.WriteFile(path, []byte(text+"vlan = 10"), 0o600)) },
		func() { r.Must(os.WriteFile(path, nil, 0o600)) },
	} {
		drift()
		hasMetric(t, r, differing)
		r.MustCLI("apply")
		hasMetric(t, r, asDeclared)
	}
}

func TestDeclaredNICFollowsTheNewNameOfItsNamespace(t *testing.T) {
	r := quietRig(t)
	file := func(name string) string {
		return r.WriteFile("nics.toml", fmt.Sprintf("[nic.web0]\nparent = %q\nnetns = %q\n", parent, name), 0o600)
	}
	r.Serve()
	r.MustCLI("apply", file("old"))
	r.Shell(r.Host, "touch /run/netns/new && mount --bind /run/netns/old /run/netns/new")
	r.Expect(r.CLI("apply", file("new")), 0, "nothing to do")
	r.Shell(r.Host, "ip netns delete old && ip netns add old && ip -n new link delete web0")
	r.Eventually("a new TAP", func() bool { return strings.Contains(r.Shell(r.Host, "ip -n old link; ip -n new link"), "web0") })
	r.Shell(r.Host, "ip -n new link show web0")
}
