package main

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/packaging/image/oci"
	"github.com/rdmatap/rdmatap/sim/simtest"
)

// plugin runs the binary with no daemon, and returns its output and exit code.
func plugin(t *testing.T, stdin io.Reader, env []string, args ...string) (string, int) {
	t.Helper()
	cmd := exec.Command(simtest.Binary(t, "rdmatap-cni"), args...)
	cmd.Stdin, cmd.Env = stdin, append(env, "RDMATAP_RUN_DIR="+t.TempDir())
	output, err := cmd.Output()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return string(output), cmd.ProcessState.ExitCode()
}

func cniEnv(verb string) []string {
	return []string{"CNI_COMMAND=" + verb, "CNI_CONTAINERID=id", "CNI_IFNAME=net1", "CNI_NETNS=/nowhere", "CNI_PATH=/nowhere"}
}

// endless is an input of white space that never ends.
type endless struct{}

func (endless) Read(buffer []byte) (int, error) {
	return copy(buffer, strings.Repeat(" ", len(buffer))), nil
}

func TestOversizedInputIsRefused(t *testing.T) {
	for _, verb := range []string{"ADD", "CHECK", "STATUS", "GC"} {
		output, code := plugin(t, endless{}, cniEnv(verb))
		var failure struct{ CNIVersion, Msg string }
		if json.Unmarshal([]byte(output), &failure) != nil || code != 1 || failure.CNIVersion == "" || !strings.Contains(failure.Msg, "too large") {
			t.Errorf("%s exited with %d: %s", verb, code, output)
		}
	}
	for _, verb := range []string{"create", "setup", "teardown"} {
		output, code := plugin(t, endless{}, nil, verb, "/nowhere")
		if code != 1 || !strings.HasPrefix(output, `{"error":"the configuration is too large`) {
			t.Errorf("%s exited with %d: %s", verb, code, output)
		}
	}
}

func TestDelAndGCAcceptWhatAddRefused(t *testing.T) {
	succeeds := func(config io.Reader, what string, env ...string) {
		if output, code := plugin(t, config, env); code != 0 || output != "" {
			t.Errorf("%s of %q: exit code %d: %s", env[0], what, code, output)
		}
	}
	for _, fields := range []string{
		`"vlan": "x"`, `"ipam": 1`, `"ipam": {"type": "nope"}`, `"ipam": {"type": "nope"}, "prevResult": {"ips": [{"address": "192.0.2.1/24"}]}`,
		`"runDir": 1`, `"runDir": "/dev/null/run"`, `"runDir": "run"`, `"runDir": "/` + strings.Repeat("long", 70) + `"`, `"runDir": "/\u0000"`,
		`"prevResult": 1`, `"vlna": 1`, `"mtu": 1, "mtu": 2`, `"master": []`,
	} {
		for _, version := range []string{`""`, `"0.2.0"`, `"0.3.1"`, `"1.1.0"`, `"9.9.9"`, `"1.0"`, `1`} {
			config := `{"cniVersion": ` + version + `, "name": "fast", "type": "rdmatap", ` + fields + `}`
			if succeeds(strings.NewReader(config), config, cniEnv("DEL")...); version == `"1.1.0"` {
				succeeds(strings.NewReader(config), config, cniEnv("GC")...)
			}
		}
	}
	for _, config := range []string{"", "{", "[]", "null", "{}", `{"name": 1}`, `{"name": "a b"}`, "\xff\xfe{\x00}\x00"} {
		succeeds(strings.NewReader(config), config, cniEnv("DEL")...)
	}
	succeeds(endless{}, "too much", cniEnv("DEL")...)
	succeeds(strings.NewReader(`{"name": "fast"}`), "bad names", append(cniEnv("DEL"), "CNI_IFNAME=much/too/long/a/name", "CNI_CONTAINERID=../x")...)
}

func TestCreate(t *testing.T) {
	create := func(fields string) (string, int) {
		return plugin(t, strings.NewReader(`{"name": "fast", "id": "1", "dns_enabled": true, "future": [1], "subnets": [{"subnet": "192.0.2.0/24"}], `+fields+`}`), nil, "create")
	}
	const want = `{"dns_enabled":false,"future":[1],"id":"1","name":"fast","options":{"parent":"eth0"},"subnets":[{"subnet":"192.0.2.0/24"}]}` + "\n"
	if output, code := create(`"options": {"parent": "eth0"}`); code != 0 || output != want {
		t.Errorf("exit code %d: %s", code, output)
	}
	for fields, want := range map[string]string{
		`"options": {"parent": 1}`:                   `field \"options`,
		`"options": {"vlna": "10"}`:                  `option \"vlna\": there is no such`,
		`"options": {"mtu": "big"}`:                  `option \"mtu\"`,
		`"options": {"run_dir": "run"}`:              `option \"run_dir\"`,
		`"options": {"parent": "a", "vlan": "4095"}`: `option \"vlan\"`,
		`"ipam_options": {"driver": "dhcp"}`:         "--ipam-driver",
	} {
		if output, code := create(fields); code != 1 || !strings.Contains(output, want) {
			t.Errorf("%s: exit code %d: %s", fields, code, output)
		}
	}
}

func TestInstallReplacesARunningPlugin(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	plugin(t, nil, nil, "install", dir)
	running := exec.Command(filepath.Join(dir, "rdmatap"), "create")
	stdin, err := running.StdinPipe()
	if err == nil {
		err = running.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	_, code := plugin(t, nil, nil, "install", dir)
	stdin.Close()
	_ = running.Wait() // It got no input.
	if files, _ := os.ReadDir(dir); code != 0 || len(files) != 1 {
		t.Errorf("exit code %d, and the files %v", code, files)
	}
}

// The plugin runs on nodes whose libraries nobody knows.
func TestThePluginIsStatic(t *testing.T) {
	libraries, err := oci.Libraries(simtest.Binary(t, "rdmatap-cni"))
	if err != nil || len(libraries) > 0 {
		t.Errorf("it needs %v: %v", libraries, err)
	}
}

func TestUsage(t *testing.T) {
	for _, args := range [][]string{nil, {"nope"}, {"install"}, {"supervise"}, {"ready", "now"}, {"docker", "now"}, {"docker", "--abandon-after=0"}} {
		if _, code := plugin(t, nil, nil, args...); code != 2 {
			t.Errorf("%q exited with %d", args, code)
		}
	}
	for _, args := range [][]string{{"help"}, {"--help"}, {"docker", "--help"}, {"ports", "-h"}} {
		if output, code := plugin(t, nil, nil, args...); code != 0 || !slices.Contains(strings.Fields(output), "install") {
			t.Errorf("%q exited with %d: %s", args, code, output)
		}
	}
}
