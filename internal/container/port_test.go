package container

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/linux/connectx"
)

var (
	first  = connectx.Port{Interface: "ens1f0", Names: []string{"ens1f0", "enp59s0f0", "mlx5_0"}, Functions: []string{"0000:3b:00.0"}, Cabled: true}
	second = connectx.Port{Interface: "ens1f1", Names: []string{"ens1f1", "mlx5_1"}, Functions: []string{"0000:3b:00.1"}, Cabled: true}
	unused = connectx.Port{Interface: "ens2f0", Names: []string{"ens2f0"}, Functions: []string{"0000:5e:00.0"}}
	vf     = connectx.Port{Interface: "ens1f0v0", Names: []string{"ens1f0v0"}, Functions: []string{"0000:3b:00.2"}, Owner: "0000:3b:00.0", Cabled: true}
	bond   = connectx.Port{Interface: "bond0", Names: []string{"bond0", "ens1f0", "ens1f1"}, Functions: []string{"0000:3b:00.0", "0000:3b:00.1"}}
)

// nodeWith has a default route through the ports in routed.
func nodeWith(routed string, ports ...connectx.Port) func() (connectx.Node, error) {
	return func() (connectx.Node, error) {
		return connectx.Node{Ports: ports, HasDefaultRoute: func(p connectx.Port) (bool, error) {
			return slices.Contains(strings.Fields(routed), p.Interface), nil
		}, DefaultVLAN: func(connectx.Port) (int, error) { return 0, nil }}, nil
	}
}

func TestChoosePort(t *testing.T) {
	both := nodeWith("", first, second)
	for name, c := range map[string]struct {
		node          func() (connectx.Node, error)
		entries       []string
		want, refusal string
	}{
		"the only port":             {node: nodeWith("", unused), want: "ens2f0"},
		"an empty text":             {node: nodeWith("", first), entries: []string{""}, want: "ens1f0"},
		"the only cabled one":       {node: nodeWith("", unused, second), want: "ens1f1"},
		"the default route":         {node: nodeWith("ens1f1", first, second), want: "ens1f1"},
		"the route before a cable":  {node: nodeWith("ens2f0", first, unused), want: "ens2f0"},
		"a VF beside its owner":     {node: nodeWith("", vf, first), entries: []string{"ens1f0*"}, want: "ens1f0"},
		"a VF that is asked for":    {node: nodeWith("", first, vf), entries: []string{"*v0"}, want: "ens1f0v0"},
		"a bond by its members":     {node: nodeWith("", bond, vf), entries: []string{"ens1f?"}, want: "bond0"},
		"the first that is there":   {node: both, entries: []string{"eth0", "ens1f1", "ens1f0"}, want: "ens1f1"},
		"commas":                    {node: both, entries: []string{"eth0, mlx5_1,ens1f0"}, want: "ens1f1"},
		"an altname":                {node: both, entries: []string{"enp*"}, want: "ens1f0"},
		"a short PCI address":       {node: both, entries: []string{"eth0", "3B:00.1"}, want: "ens1f1"},
		"a negated class":           {node: both, entries: []string{"ens1f[!0]"}, want: "ens1f1"},
		"two cabled ports":          {node: nodeWith("", first, second, unused), refusal: `name one of "ens1f0" (0000:3b:00.0), "ens1f1" (0000:3b:00.1), or`},
		"two default routes":        {node: nodeWith("ens1f0 ens1f1", first, second), refusal: "none is the obvious one"},
		"a vague pattern is no gap": {node: both, entries: []string{"ens*", "ens1f0"}, refusal: "none is the obvious one"},
		"no match":                  {node: both, entries: []string{"eth*"}, refusal: `no ConnectX port that matches "eth*": add one of "ens1f0"`},
		"no card":                   {node: nodeWith(""), refusal: "no ConnectX port: run the container on a node that has one"},
		"a broken pattern":          {node: both, entries: []string{"ens1f0", "ens1f[0,1]"}, refusal: "commas only between ports"},
		"an empty entry":            {node: both, entries: []string{"ens1f0,"}, refusal: "empty entry"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := findPort(c.node, DaemonAt(t.TempDir()), c.entries, 0)
			if got != c.want || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("got %q, %v; want %q, %s", got, err, c.want, c.refusal)
			}
			if errors.Is(err, ErrNoPort) != strings.HasPrefix(c.refusal, "no ConnectX port") {
				t.Errorf("%v is of the wrong kind", err)
			}
		})
	}
}

func TestAPortThatIsLeftOutDoesNotLeaveTheDefaultRoutesVLAN(t *testing.T) {
	survey := func() (connectx.Node, error) {
		node, err := nodeWith("ens1f1", first, second)()
		node.DefaultVLAN = func(connectx.Port) (int, error) { return 10, nil }
		return node, err
	}
	d := DaemonAt(t.TempDir())
	for range 2 { // The second time the port is remembered.
		if _, err := findPort(survey, d, nil, 0); err == nil || !strings.Contains(err.Error(), `VLAN 10 of "ens1f1": set vlan to 10`) {
			t.Errorf("got %v", err)
		}
	}
	for entry, vlan := range map[string]int{"": 20, "*": 0} {
		if got, err := findPort(survey, d, []string{entry}, vlan); got != "ens1f1" || err != nil {
			t.Errorf("%q in VLAN %d: got %q, %v", entry, vlan, got, err)
		}
	}
}

func TestOneNameIsLeftToTheDaemon(t *testing.T) {
	d := DaemonAt(t.TempDir())
	if got, err := ChoosePort(d, []string{"absent0"}, 0); got != "absent0" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := FindPort(d, []string{"absent0"}, 0); !errors.Is(err, ErrNoPort) {
		t.Errorf("the check gave %v", err)
	}
}

func TestChoiceOfPortLasts(t *testing.T) {
	d := DaemonAt(t.TempDir())
	expect := func(when string, node func() (connectx.Node, error), want string) {
		t.Helper()
		if got, err := findPort(node, d, nil, 0); got != want {
			t.Fatalf("%s: got %q, %v; want %q", when, got, err, want)
		}
	}
	expect("at first", nodeWith("ens1f0", first, second), "ens1f0")
	expect("after the route has moved", nodeWith("ens1f1", first, second), "ens1f0")
	expect("in a bond", nodeWith("", unused, bond), "bond0")

	memory := string(portMemoryOf(d, nil))
	_, err := findPort(nodeWith("", second), d, nil, 0)
	if !errors.Is(err, ErrUnavailable) || !errors.Is(err, ErrNoPort) || !strings.Contains(err.Error(), "remove "+memory) {
		t.Fatalf("while the port is being reset: %v", err)
	}
	if err := os.Remove(memory); err != nil {
		t.Fatal(err)
	}
	expect("after the cure", nodeWith("", second), "ens1f1")
}

func TestSpaceAroundOnePortIsDropped(t *testing.T) {
	if port, err := ChoosePort(Daemon{}, []string{" eth0\u00a0"}, 0); port != "eth0" || err != nil {
		t.Errorf("got %q, %v", port, err)
	}
}
