package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
)

var dawn = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// reading is of a NIC that began some seconds after dawn, and has received frames of 1,000 bytes.
func reading(name string, began int, frames uint64, busy float64) control.NamedStats {
	return control.NamedStats{Name: name, Stats: nic.Stats{
		Since:  dawn.Add(time.Duration(began) * time.Second),
		Queues: []nic.QueueStats{{Rx: nic.DirectionStats{Frames: frames, Bytes: 1000 * frames}}}, Workers: []nic.WorkerStats{{}, {BusySeconds: busy}},
	}}
}

func TestTheBoardFollowsNICsAndDaemons(t *testing.T) {
	w := newWatcher("")
	w.daemons["up0"] = new(watched)
	limited := reading("a", 0, 1_000_100, 10.5)
	limited.HeldBack.OutSeconds, limited.OutOfBuffer = 0.25, 7
	for second, c := range []struct {
		what string
		nics []control.NamedStats
		err  error
		want string
	}{
		{"the first reading", []control.NamedStats{reading("a", 0, 1e6, 10), reading("b", 0, 50, 10)}, nil, "a - - - - - - - -, b - - - - - - - -"},
		{"traffic", []control.NamedStats{limited, reading("b", 0, 1050, 10.5)}, nil, "b - 1000 8.00 0 0.00 0% 50% 0, a - 100 0.80 0 0.00 25% 50% 7 (out_of_buffer=7)"},
		{"a late answer", nil, nil, "b - 1000 8.00 0 0.00 0% 50% 0, a - 100 0.80 0 0.00 25% 50% 7 (out_of_buffer=7)"},
		{"a hang", nil, nil, "a - - - - - - - no answer, b - - - - - - - no answer"},
		{"its end, with one NIC for another", []control.NamedStats{reading("b", 0, 4050, 11.25), reading("c", 0, 1e9, 11.25)}, nil, "b - 1000 8.00 0 0.00 0% 25% 0, c - - - - - - - -"},
		{"a restart, and a counter that has fallen", []control.NamedStats{reading("b", 4, 5000, 0), reading("c", 0, 1e9-1, 0)}, nil, "b - 5000 40.00 0 0.00 0% 0% 0, c - 0 0.00 0 0.00 0% 0% 0"},
		{"the daemon's end", nil, control.ErrNoDaemon, ""},
	} {
		if c.nics != nil || c.err != nil {
			w.take(answer{daemon: "up0", nics: c.nics, err: c.err, time: dawn.Add(time.Duration(second) * time.Second)})
		}
		var rows []string
		for _, row := range regexp.MustCompile(`(?m)^\d\d:\d\d:\d\d +([a-c] .*)`).FindAllStringSubmatch(w.round().inFull(), -1) {
			rows = append(rows, strings.Join(strings.Fields(row[1]), " "))
		}
		if got := strings.Join(rows, ", "); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.what, got, c.want)
		}
	}
}

func TestTheBoardFitsATerminal(t *testing.T) {
	before, after := answer{time: dawn}, answer{time: dawn.Add(time.Second)}
	for i := range 250 {
		name := fmt.Sprintf("cni%012d", i)
		stats := reading(name, 0, uint64(i)*10_000, 0)
		stats.Owner = control.Owner{PodNamespace: "a-long-namespace", PodName: fmt.Sprint("checkout-7d9f8b6c5d-\x1b", i)}
		before.nics, after.nics = append(before.nics, reading(name, 0, 0, 0)), append(after.nics, stats)
	}
	w := newWatcher("")
	w.daemons[""] = &watched{shown: before, latest: after, fresh: true}
	b := w.round()
	if rows := strings.Count(b.inFull(), " cni0"); rows != 250 {
		t.Errorf("a pipe gets %d NICs", rows)
	}
	for _, size := range []screen{{24, 80}, {300, 200}, {3, 20}, {1, 1}} {
		text := regexp.MustCompile("\x1b\\[[HKJ]").ReplaceAllString(b.onScreen(size, false), "")
		lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
		if len(lines) > max(size.rows-1, 1) || strings.Contains(text, "\x1b") || regexp.MustCompile(fmt.Sprintf(".{%d}", size.columns)).MatchString(text) {
			t.Errorf("on %v:\n%s", size, text)
		}
		if size.rows >= 24 && (!strings.HasSuffix(lines[2], "DROPS") || !strings.Contains(lines[3], `5d-\x1b249  2490000`)) ||
			size.rows == 24 && !strings.HasPrefix(lines[22], "and 231 more") || size.rows == 300 && len(lines) != 253 {
			t.Errorf("on %v:\n%s", size, text)
		}
	}
}
