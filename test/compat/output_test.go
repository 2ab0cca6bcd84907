//go:build compat

package compat

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simtest"
	"github.com/rdmatap/rdmatap/test/rig"
)

const metricsAddress = "127.0.0.1:9477"

// jsonFields lists the path and type of all that is in a series of JSON values.
func jsonFields(t *testing.T, text string) (fields []string) {
	t.Helper()
	var walk func(path string, value any)
	walk = func(path string, value any) {
		fields = append(fields, fmt.Sprintf("%s (%T)", path, value))
		switch value := value.(type) {
		case map[string]any:
			for key, field := range value {
				walk(path+"."+key, field)
			}
		case []any:
			for _, element := range value {
				walk(path+"[]", element)
			}
		}
	}
	for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
		var value any
		if err := decoder.Decode(&value); err != nil {
			t.Fatalf("%v in:\n%s", err, text)
		}
		walk("$", value)
	}
	return fields
}

// queries returns the JSON fields of what this version's commands say of the running rig.TAP.
func (v version) queries(r *rig.Rig) map[string][]string {
	v.t.Helper()
	defer r.KeepPinging(r.Far, rig.TAPIP).Stop()
	fields := map[string][]string{}
	for _, line := range []string{"show --json", "show tap0 --json", "stats tap0 --json"} {
		fields[line] = jsonFields(v.t, v.expect(r, line, 0))
	}
	// A frame's fields depend on its kind, so one kind is compared: a ping that comes in.
	const trace = "trace tap0 --json"
	r.Eventually("the trace of "+v.name+" to show a ping", func() bool {
		for record := range strings.Lines(r.Finish(v.command(r, trace)).Stdout) {
			if strings.Contains(record, `"direction":"rx"`) && strings.Contains(record, `"ether_type":2048`) {
				fields[trace] = jsonFields(v.t, record)
			}
		}
		return fields[trace] != nil
	})
	return fields
}

// ownLabels have values that may differ between two runs.
var ownLabels = regexp.MustCompile(`\b(version)="[^"]*"`)

// metrics lists the type of each metric, and each series with its labels.
func metrics(t *testing.T, r *rig.Rig) (facts []string) {
	t.Helper()
	var conn net.Conn
	r.Must(r.Host.Do(func() (err error) {
		conn, err = net.DialTimeout("tcp", metricsAddress, simtest.Patience)
		return err
	}))
	defer conn.Close()
	_, err := io.WriteString(conn, "GET /metrics HTTP/1.0\r\n\r\n")
	r.Must(err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	r.Must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	r.Must(err)
	for line := range strings.Lines(ownLabels.ReplaceAllString(string(body), "$1")) {
		if strings.HasPrefix(line, "# TYPE") {
			facts = append(facts, strings.TrimSpace(line))
		} else if !strings.HasPrefix(line, "#") {
			facts = append(facts, line[:strings.LastIndex(line, " ")])
		}
	}
	return facts
}

// outputs returns all that a program can read from this version, by its source.
func (v version) outputs() map[string][]string {
	v.t.Helper()
	r := newRig(v.t)
	d := v.up(r, "--persist --addr "+rig.TAPIP+"/24 --mac "+rig.TAPMAC+" --metrics "+metricsAddress)
	r.AwaitCarrier(r.Host, rig.TAP, true)
	outputs := v.queries(r)
	outputs["metrics"] = metrics(v.t, r)
	if code := d.Stop(); code != 0 {
		v.t.Errorf("%s exits with %d at SIGTERM", v.name, code)
	}
	outputs["show --json, of a stopped NIC"] = jsonFields(v.t, v.expect(r, "show --json", 0, `"stopped"`))
	return outputs
}

func TestJSONAndMetrics(t *testing.T) {
	eachRelease(t, func(t *testing.T, release, today version) {
		now := today.outputs()
		for source, released := range release.outputs() {
			assertKept(t, source, released, now[source])
		}
	})
}

// documentedNames lists the JSON fields, drop reasons and metrics in the reference's tables.
func (v version) documentedNames() (names []string) {
	wanted, code := regexp.MustCompile(`^(Fields of \w+|Drop reasons|Metrics)$`), regexp.MustCompile("`[^`]+`")
	heading := ""
	var manual strings.Builder
	pages, _ := filepath.Glob(filepath.Join(v.source, "docs/*.md"))
	for _, page := range pages {
		manual.WriteString(rig.ReadFile(v.t, page))
	}
	for line := range strings.Lines(manual.String()) {
		if strings.HasPrefix(line, "#") {
			heading = strings.Trim(line, "# \n")
		} else if strings.HasPrefix(line, "|") && wanted.MatchString(heading) {
			for _, name := range code.FindAllString(strings.Split(line, "|")[1], -1) {
				names = append(names, name+" under "+heading)
			}
		}
	}
	return names
}

// Some fields appear only after a fault or a drop. `make test` holds the reference
// to the code, so comparing the references covers those too.
func TestDocumentedNames(t *testing.T) {
	eachRelease(t, func(t *testing.T, release, today version) {
		assertKept(t, "the manual", release.documentedNames(), today.documentedNames())
	})
}
