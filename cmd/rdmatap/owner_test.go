package main

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/nic"
)

func TestAnOwnerNamesItsNIC(t *testing.T) {
	const longID, longPod = "0123456789abcdef0123456789abcdef", "checkout-7d9f8b6c5d-x2x4z"
	dir := control.Dir(t.TempDir())
	t.Setenv(control.DirVariable, string(dir))
	for name, owner := range map[string]control.Owner{
		"plain": {},
		"cni1":  {ContainerID: "a1", PodName: "web", PodNamespace: "shop", IfName: "net1", Network: "fast"},
		"cni2":  {ContainerID: "a2", PodName: "web", PodNamespace: "test", IfName: "net1", Network: "fast\n"},
		"cni3":  {ContainerID: longID},
		"cni4":  {ContainerID: "a4", PodName: "plain"},
		"cni5":  {ContainerID: "a5", PodName: "db", IfName: "eth0"},
		"cni6":  {ContainerID: "a5", PodName: "db", IfName: "eth1"},
		"cni7":  {ContainerID: "a7", PodName: longPod, PodNamespace: "shop"},
		"cni8":  {ContainerID: "a8", PodName: "cache"},
	} {
		if err := store.Write(dir, store.Record{Name: name, Served: true, Owner: owner, Settings: nic.Spec{Parent: "eth0"}}); err != nil {
			t.Fatal(err)
		}
	}
	for word, want := range map[string]string{
		"cni2": "cni2", "shop/web": "cni1", "a2": "cni2", longID: "cni3", longID[:12]: "cni3", "plain": "plain", "a4": "cni4",
		longPod: "cni7", "shop/" + longPod: "cni7", "cache": "cni8",
		// These mean no NIC.
		"shop": "shop", "-": "-", "0123": "0123",
	} {
		if got, err := nicNamed(dir, word); got != want || err != nil {
			t.Errorf("%q means %q, want %q: %v", word, got, want, err)
		}
	}
	for _, command := range []string{"show", "stats", "trace", "set --vlan 5", "down"} {
		for word, wanted := range map[string][]string{
			"web": {"cni1: net1 of shop/web", "cni2: net1 of test/web", `fast\n`},
			"a5":  {"cni5: eth0 of db", "cni6: eth1 of db"},
		} {
			var out bytes.Buffer
			code := run(append(strings.Fields(command), word), &out, &out)
			if code != exitFailure || slices.ContainsFunc(wanted, func(text string) bool { return !strings.Contains(out.String(), text) }) {
				t.Errorf("%s %s: exit %d after\n%s", command, word, code, &out)
			}
		}
	}
	offered, _ := completeNIC(nil, nil, "")
	want := []string{"shop/web", "a1", "test/web", "a2", longID[:12], "a4", "shop/" + longPod, longPod, "a7", "cache", "a8"}
	if len(offered) < 9 || !slices.Equal(offered[9:], want) {
		t.Errorf("the shell is offered %q", offered)
	}
}
