package daemon_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"testing"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/internal/endpoint"
	"github.com/rdmatap/rdmatap/internal/linux/namespace"
	"github.com/rdmatap/rdmatap/internal/nic"
	"github.com/rdmatap/rdmatap/test/fake"
)

const lastRelease, goldenMetrics = "3fcff7e", "127.0.0.1:9477"

// goldenNIC says in plain what the golden lines have of a NIC.
type goldenNIC struct {
	settings, mac string
	owner         control.Owner
	mark          endpoint.Mark
	mtu, queues   int
	// These are the frames in and out, as of the offer and as of the end.
	offered, final [2]uint64
}

func (h *host) goldenNICs() []goldenNIC {
	if !h.serves {
		return []goldenNIC{{
			settings: "name=web0 ifname=eth0 mtu=1400 addr=192.0.2.10/24 gateway=192.0.2.2 netns=web trust=off max_rate_in=100mbit persist=on",
			mac:      "da:90:c1:01:31:fa", mark: 2098791554, mtu: 1400, queues: 2, offered: [2]uint64{4, 8}, final: [2]uint64{4, 8},
		}}
	}
	return []goldenNIC{{
		settings: "name=cnid5504f0011ef ifname=net1 mtu=1400 netns=/run/netns/pod vlan=10 trust=off max_rate_in=100mbit max_rate_out=200mbit persist=on",
		owner:    control.Owner{Network: "fast", ContainerID: "id-pod", IfName: "net1", PodName: "pod", PodNamespace: "default"},
		mac:      "1a:c4:b3:9a:cd:ea", mark: 1887225989, mtu: 1400, queues: 1, offered: [2]uint64{0, 1}, final: [2]uint64{0, 2},
	}, {
		settings: "name=db0 addr=192.0.2.11/24 gateway=192.0.2.2 netns=db persist=on",
		mac:      "8e:1a:13:62:68:de", mark: 2017709804, mtu: 1500, queues: 1, offered: [2]uint64{4, 8}, final: [2]uint64{5, 8},
	}}
}

// goldenLines returns what the "old" or the "new" process of the last release has sent.
func (h *host) goldenLines(side string) (lines []line) {
	role := map[bool]string{false: "up", true: "serve"}[h.serves]
	text, err := os.ReadFile("testdata/" + lastRelease + "-" + role + "-" + side + ".jsonl")
	h.must(err)
	for text := range bytes.Lines(text) {
		l, _ := parseLine(bytes.TrimSpace(text)) // A leading space is the byte that carried descriptors.
		lines = append(lines, l)
	}
	return lines
}

// impersonate has a process hold what the last release's daemon held, with the parent's
// MTU forced on its TAPs. It returns the files for the process's message and each NIC's.
func (h *host) impersonate(old *fake.Process, mtu int, metrics *net.TCPListener) (files [][]*os.File) {
	seat := store.SeatOf(h.Dir, "web0")
	if h.serves {
		seat = store.SeatOfServe(h.Dir)
	}
	claim, err := seat.Claim()
	h.must(err)
	socket, err := claim.Listen()
	h.must(err)
	metricsSocket, err := metrics.File()
	h.must(err)
	files = append(files, []*os.File{claim.Lock(), socket, metricsSocket})

	h.SetParentMTU(mtu)
	port, err := old.Find(fake.Parent)
	h.must(err)
	parent, err := old.OpenParent(port, func() {})
	h.must(err)
	for _, n := range h.goldenNICs() {
		s := h.wish(n.settings).Spec
		mac, _ := nic.Spec{MAC: n.mac}.OwnMAC()
		// The user has removed the addresses, so it shows if they are given again.
		h.AddTAP(fake.TAP{Name: s.Link(), Namespace: s.Namespace, MAC: mac, MTU: mtu, Up: true, Ours: true, Mark: n.mark})
		tap, err := old.OpenTAP(endpoint.Config{Name: s.Link(), Namespace: namespace.Given(s.Namespace), Queues: n.queues, Offload: true})
		h.must(err)
		h.t.Cleanup(func() { _ = tap.Close(endpoint.LeftToAnother) })
		h.must(tap.SetCarrier(true))
		h.must(parent.Claim(mac))
		_, queues, err := tap.Export()
		h.must(err)
		files = append(files, queues)
	}
	return files
}

func TestTakingOverFromTheLastRelease(t *testing.T) {
	inBothRoles(t, func(h *host) {
		h.run("to the end", func(h *host) { h.takeOverFromGolden(true) })
		h.run("which dies before it retires", func(h *host) { h.takeOverFromGolden(false) })
	})
}

func (h *host) takeOverFromGolden(retires bool) {
	const lowMTU = 1300
	metrics, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	h.must(err)
	defer metrics.Close()
	address, old, ends := metrics.Addr().String(), h.NewProcess(), h.socketPair()
	defer old.Kill()
	defer ends[1].Close()
	files, nics := h.impersonate(old, lowMTU, metrics), h.goldenNICs()
	successor := h.spawn(h.wish(nics[0].settings+" metrics="+address), dialOnce(ends[0]))

	olds, news := h.goldenLines("old"), h.goldenLines("new")
	for _, step := range slices.Concat(stepsBefore("joined", len(nics)), []string{"ready", "retired", "committed", "done"}) {
		if step == "retired" && !retires {
			break
		}
		if len(news) != 0 && step == news[0].step {
			got, err := readLine(ends[1])
			// It ignores the kill switch.
			if got.closeFiles(); err != nil || !bytes.Equal(bytes.Replace(got.text, []byte(`,"files":1`), nil, 1), news[0].text) {
				h.t.Fatalf("we say %s (%v) in place of %s", got.text, err, news[0].text)
			}
			news = news[1:]
			continue
		}
		l := olds[0]
		if olds = olds[1:]; len(files) != 0 {
			l.files, files = files[0], files[1:]
		}
		h.must(control.Send(ends[1], json.RawMessage(bytes.ReplaceAll(l.text, []byte(goldenMetrics), []byte(address))), l.files...))
		l.closeFiles()
	}
	old.Kill()
	ends[1].Close()
	h.must(successor.started())

	for _, n := range nics {
		want, frames := h.wish(n.settings).Spec, n.offered
		if retires {
			frames = n.final
		}
		if !h.serves {
			want.Metrics = address
		}
		record := h.record(want.Name)
		h.equal("the record", []any{record.Settings, record.Owner, record.Mark, record.Link, record.MAC, record.Reservation, record.Served, record.Transient},
			[]any{want, n.owner, n.mark, want.Link(), n.mac, store.Reservation{MAC: n.mac, Port: "0000:7f:00.0+1"}, h.serves, false})
		h.equal("the frames in and out", h.frames(want.Name), frames)
		h.equal("the changes to the TAP, after the old process's one", h.History(want.Link()), []string{"SetCarrier true"})
	}
	h.SetParentMTU(9000)
	for _, n := range nics {
		s := h.wish(n.settings).Spec
		h.works(s.Name)
		h.equal("the MTU that the old process wanted", h.TAPs()[s.Link()].MTU, n.mtu)
	}
	h.equal("the log's word of a new carrier", successor.log.FilterMessageSnippet("carrier").Len(), 0)
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + address + "/metrics")
	h.must(err)
	response.Body.Close()
	h.equal("the status of the metrics", response.StatusCode, http.StatusOK)
}

// addKeys adds the paths of all keys in a value, also those inside an encoded state.
func addKeys(keys map[string]bool, path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			if path == "retired.final" {
				key = "NAME"
			}
			keys[path+"."+key] = true
			addKeys(keys, path+"."+key, inner)
		}
	case []any:
		for _, inner := range value {
			addKeys(keys, path, inner)
		}
	case string:
		var state any
		if text, _ := base64.StdEncoding.DecodeString(value); path == "nic.nic.state" && json.Unmarshal(text, &state) == nil {
			addKeys(keys, path, state)
		}
	}
}

func (h *host) keysOf(lines []line) map[string]bool {
	keys := map[string]bool{}
	for _, l := range lines {
		var value any
		h.must(json.Unmarshal(l.text, &value))
		addKeys(keys, l.step, value)
	}
	return keys
}

// A key that changes its name in both processes would pass every other test.
func TestWeSendTheKeysOfTheLastRelease(t *testing.T) {
	left := []string{
		// The record has these, and the last release need not take over from this one.
		"nic.nic.state.nic.name", "nic.nic.state.nic.given", "nic.nic.state.nic.given.mtu", "nic.nic.state.nic.given.addresses", "nic.nic.state.nic.given.gateways",
		// These need a real namespace, or a fixed port.
		"nic.nic.record.settings.netns", "nic.nic.record.settings.metrics", "process.process.metrics",
	}
	inBothRoles(t, func(h *host) {
		const settings = web0 + " ifname=eth0 trust=off max_rate_in=1gbit max_rate_out=1gbit"
		if h.ensureServe(); h.serves {
			_, err := h.Dir.Add(h.t.Context(), h.wish(settings), h.goldenNICs()[0].owner)
			h.must(err)
		} else {
			h.start(settings)
		}
		missing := h.keysOf(slices.Concat(h.goldenLines("old"), h.goldenLines("new")))
		ours := h.keysOf(h.beginHandOver(settings).pass(steps(1)...))
		maps.DeleteFunc(missing, func(key string, _ bool) bool { return ours[key] || slices.Contains(left, key) })
		h.equal("the keys that we lack", slices.Sorted(maps.Keys(missing)), []string(nil))
	})
}
