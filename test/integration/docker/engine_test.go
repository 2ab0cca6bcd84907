package docker

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/internal/container/docker"
	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

// The far end is the router of both subnets.
const (
	subnet4 = `"IPv4Data": [{"AddressSpace": "LocalDefault", "Gateway": "192.0.2.2/24", "Pool": "192.0.2.0/24"}]`
	subnet6 = `"IPv6Data": [{"AddressSpace": "LocalDefault", "Gateway": "2001:db8::2/64", "Pool": "2001:db8::/64"}]`

	webIP, webIPv6 = "192.0.2.10", "2001:db8::10"
	address4       = `"Address": "` + webIP + `/24"`
	address6       = `"AddressIPv6": "` + webIPv6 + `/64"`
	onPort         = `"parent": "mlx0"`
)

// engine is a host with the driver, on which the test is dockerd.
type engine struct {
	*rig.Rig
	t        *testing.T
	stateDir string
	driver   *rig.Process
}

// newEngine starts no daemon.
func newEngine(t *testing.T, flags ...string) *engine {
	t.Parallel()
	e := &engine{Rig: rig.New(t, rig.Options{}), t: t, stateDir: filepath.Join(t.TempDir(), "state")}
	e.startDriver(flags...)
	return e
}

// startDriver uses the default socket, in the host's private /run.
func (e *engine) startDriver(flags ...string) {
	cmd := e.Host.Command(simtest.Binary(e.t, "rdmatap-cni"), append([]string{"docker", "--state-dir", e.stateDir}, flags...)...)
	cmd.Env = append(cmd.Env, "RDMATAP_RUN_DIR="+e.RunDir)
	e.driver = e.Spawn(cmd)
	e.driver.AwaitOutput("serving Docker")
}

// reply has the fields of all answers.
type reply struct {
	Err                   string
	Implements            []string
	Interface             *struct{ MacAddress string }
	InterfaceName         struct{ SrcName, DstPrefix string }
	Gateway, GatewayIPv6  string
	DisableGatewayService bool
}

// post may be called from any goroutine.
func (e *engine) post(method string, body io.Reader) (r reply) {
	client := http.Client{Timeout: simtest.Patience, Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", e.Host.File(docker.DefaultSocket))
	}}}
	response, err := client.Post("http://plugin.moby.localhost/"+method, "", body)
	if err == nil {
		defer response.Body.Close()
		err = json.NewDecoder(response.Body).Decode(&r)
	}
	if err != nil {
		r.Err = "no answer: " + err.Error()
	}
	return r
}

func (e *engine) call(method, format string, args ...any) reply {
	return e.post("NetworkDriver."+method, strings.NewReader("{"+fmt.Sprintf(format, args...)+"}"))
}

func (e *engine) accepted(r reply) reply {
	e.t.Helper()
	if r.Err != "" {
		e.t.Fatal(r.Err)
	}
	return r
}

func (e *engine) createNetwork(id, options, subnets string) reply {
	return e.call("CreateNetwork", `"NetworkID": %q, "Options": {"com.docker.network.enable_ipv6": false, "com.docker.network.generic": {%s}}, %s`, id, options, subnets)
}

// createEndpoint adds what every engine does to the options of --driver-opt.
func (e *engine) createEndpoint(network, id, link string, options ...string) reply {
	options = append(options, `"com.docker.network.endpoint.exposedports": [{"Proto": 6, "Port": 80}], "com.docker.network.portmap": null`)
	return e.call("CreateEndpoint", `"NetworkID": %q, "EndpointID": %q, "Interface": {%s}, "Options": {%s}`, network, id, link, strings.Join(options, ","))
}

func (e *engine) onEndpoint(method, network, id string) reply {
	e.t.Helper()
	return e.accepted(e.call(method, `"NetworkID": %q, "EndpointID": %q`, network, id))
}

// moveIn does to a link what libnetwork's AddInterface does, with the addresses of "web".
func (e *engine) moveIn(joined reply) *lab.Namespace {
	e.t.Helper()
	box := e.Container()
	e.IP(e.Host, "link set "+joined.InterfaceName.SrcName+" netns "+rig.PID(box))
	e.IPBatch(box, "link set "+joined.InterfaceName.SrcName+" down name eth0",
		"address add "+webIP+"/24 dev eth0", "address add "+webIPv6+"/64 dev eth0 nodad", "link set eth0 up")
	return box
}

// remove does what Docker does when a container stops.
func (e *engine) remove(network, id string, joined reply, box *lab.Namespace) {
	e.t.Helper()
	e.onEndpoint("Leave", network, id)
	e.IPBatch(box, "link set eth0 down", "link set eth0 name "+joined.InterfaceName.SrcName, "link set "+joined.InterfaceName.SrcName+" netns "+rig.PID(e.Host))
	e.onEndpoint("DeleteEndpoint", network, id)
}

// leftovers lists the TAPs at home, and the records and reserved MACs.
func (e *engine) leftovers() []string {
	files, _ := filepath.Glob(string(e.ControlDir()) + "/*.*")
	left := rig.LinesWith(e.IP(e.Host, "-brief link"), "cni")
	for _, file := range files {
		if !strings.HasPrefix(filepath.Base(file), "serve.") {
			left = append(left, filepath.Base(file))
		}
	}
	return left
}

func (e *engine) assertNoNIC() {
	e.t.Helper()
	if left := e.leftovers(); len(left) != 0 {
		e.t.Errorf("left behind: %q", left)
	}
}

func (e *engine) assertNoNetwork() {
	e.t.Helper()
	if files, _ := os.ReadDir(e.stateDir); len(files) != 0 {
		e.t.Errorf("left behind: %v", files)
	}
}

func (e *engine) equal(what string, got any, want string) {
	e.t.Helper()
	if fmt.Sprint(got) != want {
		e.t.Errorf("%s: got %v, want %s", what, got, want)
	}
}
