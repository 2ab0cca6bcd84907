package main

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/container"
	"github.com/rdmatap/rdmatap/internal/container/cni"
	"github.com/rdmatap/rdmatap/internal/container/netavark"
	"github.com/rdmatap/rdmatap/test/manpage"
)

func renderedPage(t *testing.T) manpage.Text {
	t.Helper()
	page, code := plugin(t, nil, nil, "manual")
	if code != 0 {
		t.Fatalf("exit code %d", code)
	}
	return manpage.Render(t, page)
}

func TestManualPageDescribesEachKey(t *testing.T) {
	page := renderedPage(t)
	for heading, list := range map[string]struct {
		keys []string
		help map[string]string
	}{
		"CNI FIELDS":                {cni.Fields(), fieldHelp},
		"CNI CAPABILITIES":          {cni.Capabilities(), capabilityHelp},
		"PODMAN AND DOCKER OPTIONS": {netavark.Options(), optionHelp},
	} {
		page.Below(t, heading).AssertDescribes(t, list.keys...)
		if described := slices.Sorted(maps.Keys(list.help)); !slices.Equal(described, slices.Sorted(slices.Values(list.keys))) {
			t.Errorf("%s are %v, and there is help for %v", heading, list.keys, described)
		}
	}
	for _, key := range container.Options() {
		page.Below(t, "SETTINGS").AssertDescribes(t, string(key))
	}
}

func TestManualPageHasEachCommand(t *testing.T) {
	commands := string(renderedPage(t).Below(t, "COMMANDS"))
	words := slices.Clone(netavark.Verbs)
	for _, found := range regexp.MustCompile(`(?m)(?:^  rdmatap-cni |\[)([a-z-]+)`).FindAllStringSubmatch(usage, -1) {
		words = append(words, found[1])
	}
	for _, word := range words {
		if !regexp.MustCompile(`(?m)^ +(\w+, )*` + word + `\b`).MatchString(commands) {
			t.Errorf("%s is not among:\n%s", word, commands)
		}
	}
}

func TestManualPagesNetworkForCNIIsAccepted(t *testing.T) {
	var list struct {
		Name    string
		Plugins []map[string]any
	}
	example := renderedPage(t).Below(t, "With CNI, in /etc/cni/net.d/fast.conflist:")
	if err := json.Unmarshal([]byte(example), &list); err != nil {
		t.Fatalf("%v in:\n%s", err, example)
	}
	// STATUS checks the configuration before it looks for the daemon, and came with 1.1.0.
	list.Plugins[0]["cniVersion"], list.Plugins[0]["name"] = "1.1.0", list.Name
	config, _ := json.Marshal(list.Plugins[0])
	if output, _ := plugin(t, strings.NewReader(string(config)), cniEnv("STATUS")); !strings.Contains(output, container.ErrNoDaemon.Error()) {
		t.Errorf("%s gives %s", config, output)
	}
}

func TestManualPagesNetworkForPodmanIsAccepted(t *testing.T) {
	example := string(renderedPage(t).Below(t, "With podman 5, or with docker in place of podman:"))
	options := map[string]string{}
	for _, found := range regexp.MustCompile(`-o (\S+)=(\S+)`).FindAllStringSubmatch(example, -1) {
		options[found[1]] = found[2]
	}
	_, rest, _ := strings.Cut(example, "--subnet ")
	subnet, _, _ := strings.Cut(rest, " ")
	network, _ := json.Marshal(map[string]any{"options": options, "subnets": []any{map[string]string{"subnet": subnet}}})
	if output, code := plugin(t, strings.NewReader(string(network)), nil, "create"); code != 0 || len(options) == 0 {
		t.Errorf("%s gives %s", network, output)
	}
}
