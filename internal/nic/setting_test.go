package nic

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// samples has values of each setting as people type them. The first is in the form that Format writes.
var samples = map[Key][]string{
	"name": {"web0"}, "ifname": {"eth0"}, "netns": {"web", "/run/netns/a b"},
	"mac":        {"02:00:5e:10:00:01", "0200.5E10.0001", "Parent"},
	"addr":       {"192.0.2.10/24,2001:db8::10/64", " 192.0.2.10/31 , 2001:DB8::1/128"},
	"gateway":    {"192.0.2.1,fe80::1"},
	"known_addr": {"192.0.2.11/24"}, "known_gateway": {"192.0.2.2,192.0.2.3"},
	"allow": {"192.0.2.9,2001:db8::/64,00:00:5e:00:01:07,vlan:10,vlan:0-20,router,dhcp-server,switch", "Router, VLAN:7-7", "192.0.2.9/32,0000.5E00.0107"},
	"mtu":   {"9000", "68"}, "vlan": {"10", "4094"}, "trust": {"off", "ON", "auto"},
	"max_rate_in": {"100mbit", "1", "1.5G", "1kibit", "1000tbit"}, "max_rate_out": {"1500kbit", "3mbps"},
	"mode": {"ibv", "auto"}, "queues": {"4"}, "rx_queue_size": {"512"}, "tx_queue_size": {"32768"},
	"rss": {"ipv4,inner"}, "max_pktlen": {"2000"}, "cpus": {"3,1,2", "0", "0-1023"},
	"metrics": {"[::1]:9477", ":9477"}, "log_level": {"debug"}, "log_format": {"json"},
	"vhost_user": {"/run/vm0.sock", "vm 0.sock"}, "vhost_user_owner": {"qemu:kvm", "107", ":kvm"},
}

func samplesOf(t *testing.T, s Setting) []string {
	if s.IsSwitch() {
		return []string{"true", "on"}
	} else if samples[s.Key] == nil {
		t.Fatalf("add %s to samples", s.Key)
	}
	return samples[s.Key]
}

// specOf reads settings in the form "key=value".
func specOf(t *testing.T, settings ...string) (s Spec) {
	t.Helper()
	for _, text := range settings {
		key, value, _ := strings.Cut(text, "=")
		setting, _ := Lookup(Key(key))
		if err := setting.Parse(&s, value); err != nil {
			t.Fatalf("%s: %v", text, err)
		}
	}
	return s
}

// only is a Spec that has nothing but one setting.
func only(t *testing.T, s Setting) Spec { return specOf(t, string(s.Key)+"="+samplesOf(t, s)[0]) }

func allKeys() (keys []Key) {
	for _, s := range Settings {
		keys = append(keys, s.Key)
	}
	return keys
}

func everything(t *testing.T) (all Spec) {
	for _, s := range Settings {
		all = all.With(only(t, s), []Key{s.Key})
	}
	return all
}

func TestEachFieldHasOneRow(t *testing.T) {
	var fields []Key
	for field := range reflect.TypeFor[Spec]().Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); Key(key) != KeyParent {
			fields = append(fields, Key(key))
		}
	}
	if rows := allKeys(); !slices.Equal(slices.Sorted(slices.Values(rows)), slices.Sorted(slices.Values(fields))) {
		t.Errorf("rows %v\nfields %v", rows, fields)
	}
}

func TestEachRowSetsTheFieldOfItsKey(t *testing.T) {
	for _, s := range Settings {
		var set map[Key]any
		text, _ := json.Marshal(only(t, s))
		if err := json.Unmarshal(text, &set); err != nil {
			t.Fatal(err)
		}
		if delete(set, KeyParent); !slices.Equal(slices.Collect(maps.Keys(set)), []Key{s.Key}) {
			t.Errorf("%s sets %s", s.Key, text)
		}
	}
}

func TestParseReadsWhatFormatWrites(t *testing.T) {
	for _, s := range Settings {
		if zero, first := s.Format(Spec{}), s.Format(only(t, s)); zero != "" || first != samplesOf(t, s)[0] {
			t.Errorf("%s is written as %q, and as %q when it is zero", s.Key, first, zero)
		}
		for _, typed := range slices.Concat(samplesOf(t, s), s.Words) {
			spec := specOf(t, string(s.Key)+"="+typed)
			if again := specOf(t, string(s.Key)+"="+s.Format(spec)); !reflect.DeepEqual(again, spec) {
				t.Errorf("%s %q has become %q", s.Key, typed, s.Format(again))
			}
		}
	}
}

func TestWithTakesOnlyWhatIsNamed(t *testing.T) {
	all := everything(t)
	for _, s := range Settings {
		named := []Key{s.Key}
		if got := (Spec{}).With(all, named); !reflect.DeepEqual(got, only(t, s)) {
			t.Errorf("taking %s gives %v", s.Key, got.Flags())
		}
		// A zero value counts too.
		if got := all.With(Spec{}, named); s.Format(got) != "" || !slices.Equal(all.Differences(got), named) {
			t.Errorf("clearing %s changes %v", s.Key, all.Differences(got))
		}
	}
	if got := (Spec{Parent: "eth0"}).With(Spec{Parent: "eth1"}, []Key{KeyParent, "unknown"}); got.Parent != "eth0" {
		t.Error("the parent has changed")
	}
}

func TestDifferences(t *testing.T) {
	for _, c := range []struct {
		name string
		a, b Spec
		want []Key
	}{
		{"a clone", everything(t), everything(t).Clone(), nil},
		{"all", everything(t), Spec{}, allKeys()},
		{"the parent", Spec{Parent: "eth0", MTU: 1400}, Spec{Parent: "eth1"}, []Key{KeyParent, KeyMTU}},
		{"an empty list", Spec{RSS: []string{}}, Spec{}, nil},
		{"the order of CPUs", specOf(t, "cpus=1,2"), specOf(t, "cpus=2,1"), []Key{KeyCPUs}},
	} {
		if got := c.a.Differences(c.b); !slices.Equal(got, c.want) {
			t.Errorf("%s: %v", c.name, got)
		}
	}
}

func TestCloneSharesNoList(t *testing.T) {
	all := everything(t)
	original, clone := reflect.ValueOf(all), reflect.ValueOf(all.Clone())
	for i := range original.NumField() {
		if field := original.Field(i); field.Kind() == reflect.Slice && field.Pointer() == clone.Field(i).Pointer() {
			t.Errorf("%s is shared", original.Type().Field(i).Name)
		}
	}
}

func TestConfinedAs(t *testing.T) {
	const limits = "vlan=10 trust=off max_rate_in=1mbit max_rate_out=2mbit"
	for _, c := range []struct {
		name, former, now string
		named             []Key
		want, kept        string
	}{
		{"silence keeps all limits, and nothing else", limits + " mtu=1400 queues=4", "queues=1", nil, limits + " queues=1", limits},
		{"a named zero loosens only itself", "vlan=10 trust=off", "", []Key{KeyVLAN}, "trust=off", "trust=off"},
		{"another value wins, named or not", "vlan=10 trust=off", "vlan=20 trust=auto", nil, "vlan=20 trust=auto", ""},
		{"full trust is no limit", "trust=on", "", nil, "", ""},
		{"a new limit joins the old", "vlan=10", "trust=off", []Key{KeyTrust}, "vlan=10 trust=off", "vlan=10"},
	} {
		read := func(text string) Spec { return specOf(t, strings.Fields(text)...) }
		got, kept := read(c.now).ConfinedAs(read(c.former), c.named)
		if !reflect.DeepEqual(got, read(c.want)) || !reflect.DeepEqual(kept, read(c.kept)) {
			t.Errorf("%s: got %v, of which %v is kept", c.name, got.Flags(), kept.Flags())
		}
	}
}
