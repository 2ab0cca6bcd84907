package store

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/nic"
)

const name = "tap0"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestNamesStayInTheDirectory(t *testing.T) {
	root := t.TempDir()
	dir := control.Dir(filepath.Join(root, "run"))
	for _, name := range []string{"../x", "/x", "..", ".", "a\x00"} {
		if _, err := SeatOf(dir, name).Claim(); err == nil {
			t.Errorf("claimed %q", name)
		}
		if _, err := dir.Show(t.Context(), name); err == nil || errors.Is(err, control.ErrNotRunning) {
			t.Errorf("looked for %q: %v", name, err)
		}
	}
	if made, _ := os.ReadDir(root); len(made) != 0 {
		t.Errorf("made %v", made)
	}
}

func TestDirectoryThatAnyoneMayWriteIsRefused(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o777))
	if _, err := SeatOf(control.Dir(dir), name).Claim(); err == nil || !strings.Contains(err.Error(), control.DirVariable) {
		t.Errorf("got %v", err)
	}
}

func TestOneClaimAtATime(t *testing.T) {
	dir := control.Dir(t.TempDir())
	var holders, wins atomic.Int32
	var rivals sync.WaitGroup
	for range 4 {
		rivals.Go(func() {
			for wins.Load() < 2000 && !t.Failed() {
				claim, err := SeatOf(dir, name).Claim()
				if errors.Is(err, ErrRunning) {
					continue
				} else if err != nil {
					t.Error(err)
					return
				}
				wins.Add(1)
				rival := holders.Add(1) != 1
				if _, err := os.Stat(claim.path); rival || err != nil {
					t.Errorf("the claim is not the only one: %v", err)
				}
				holders.Add(-1)
				if err := claim.Release(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	rivals.Wait()
	if left, _ := os.ReadDir(string(dir)); len(left) != 0 {
		t.Errorf("left %v", left)
	}
}

func TestNamesAreInNumericOrder(t *testing.T) {
	dir := t.TempDir()
	for _, file := range []string{"tap10.sock", "tap2.sock", "tap2.json", "a.b.json", "tap3.lock", ".sock", "notes"} {
		must(t, os.WriteFile(filepath.Join(dir, file), nil, 0o600))
	}
	if names, err := Names(control.Dir(dir)); err != nil || !slices.Equal(names, []string{"a.b", "tap2", "tap10"}) {
		t.Errorf("got %v, %v", names, err)
	}
}

func TestRecordsAreReadTolerantly(t *testing.T) {
	dir := control.Dir(t.TempDir())
	want := Record{Name: name, Version: 1, Parent: "mlx0", Link: "eth0", Mark: 7, Served: true, Settings: nic.Spec{Parent: "mlx5_0", CPUs: []int{1}}, Applied: new(nic.Applied)}
	must(t, Write(dir, want))
	if got, err := Read(dir, name); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for text, link := range map[string]string{
		// This one is of format 1.
		`{"version":1,"parent":"mlx0","link":"eth0","mac":"02:00:00:00:01:00","namespace":4026532301,"home":4026532301}`: "eth0",
		`{"version":1,"link":"eth0","later":[1]}`: "eth0",
		`{"version":1,"link":"../eth0"}`:          "",
		`{"version":2,"link":["eth0"]}`:           "later release",
		`{"version":1,"served":true}`:             "no settings",
		`{"version":1,"li`:                        "unexpected end",
		`null`:                                    "no version",
	} {
		must(t, os.WriteFile(filepath.Join(string(dir), name+recordSuffix), []byte(text), 0o600))
		if got, err := Read(dir, name); err == nil && got.Link != link || err != nil && (len(link) < 5 || !strings.Contains(err.Error(), link)) {
			t.Errorf("%s: %+v, %v", text, got, err)
		}
	}
}

func TestReservationLastsWhileItsNICExists(t *testing.T) {
	dir, r := control.Dir(t.TempDir()), Reservation{MAC: "02:00:00:00:00:09", Port: "a/b"}
	claim, err := SeatOf(dir, name).Claim()
	must(t, err)
	must(t, r.Take(dir, name, NewFinder(dir).Locate))
	must(t, Reservation{MAC: r.MAC, Port: "other"}.Take(dir, "tap1", NewFinder(dir).Locate))
	must(t, r.Free(dir, "tap1"))
	if err := r.Take(dir, "tap1", NewFinder(dir).Locate); err == nil || r.Holder(dir) != name {
		t.Errorf("another took it: %v", err)
	}
	must(t, Write(dir, Record{Name: name, Reservation: r, Settings: nic.Spec{Parent: "mlx0"}}))
	must(t, claim.Leave()) // as kill -9 does
	if r.Holder(dir) != name {
		t.Error("a stopped NIC has lost it")
	}
	must(t, removeRecord(dir, name))
	if r.Holder(dir) != "" {
		t.Error("a dead NIC has kept it")
	}
	claim, err = SeatOf(dir, name).Claim()
	must(t, err)
	if r.Holder(dir) != "" {
		t.Error("a new NIC of that name has inherited it")
	}
	must(t, claim.Release())
}

func TestMarkDecidesWhichTAPIsTheRecordedOne(t *testing.T) {
	record := Record{Link: "eth0", Namespace: 1, MAC: "a", Mark: 7, Marked: true}
	imitation, changed := Whereabouts{"eth0", Place{ID: 2}, 0, "a"}, Whereabouts{"net1", Place{ID: 3}, 7, "b"}
	taps := []Whereabouts{imitation, {"eth0", Place{ID: 1}, 0, "a"}, changed}
	if got := record.pick(taps, nil); got != &taps[2] {
		t.Errorf("picked %+v", got)
	}
	if got := record.pick(taps[:1], nil); got != nil {
		t.Errorf("picked another tenant's: %+v", got)
	}
	if got := record.pick([]Whereabouts{{"eth0", Place{ID: 1}, 8, "a"}}, nil); got != nil {
		t.Errorf("picked one with another NIC's mark: %+v", got)
	}
}

func TestWhichTAPIsTheRecordedOne(t *testing.T) {
	record := Record{Link: "eth0", Namespace: 1, MAC: "a"}
	same, renamedAndMoved := Whereabouts{"eth0", Place{ID: 1}, 0, "a"}, Whereabouts{"net1", Place{ID: 2}, 0, "a"}
	newMAC, namesake := Whereabouts{"eth0", Place{ID: 1}, 0, "b"}, Whereabouts{"eth0", Place{ID: 2}, 0, "b"}
	for what, c := range map[string]struct {
		taps   []Whereabouts
		others []Record
		want   int
	}{
		"as it was":             {[]Whereabouts{renamedAndMoved, same, newMAC}, []Record{record}, 1},
		"renamed and moved":     {[]Whereabouts{namesake, renamedAndMoved}, nil, 1},
		"with a new MAC":        {[]Whereabouts{namesake, newMAC}, nil, 1},
		"only a namesake":       {[]Whereabouts{namesake}, nil, -1},
		"another's, same place": {[]Whereabouts{newMAC}, []Record{{Link: "eth0", Namespace: 1, MAC: "b"}}, -1},
		"another's, same MAC":   {[]Whereabouts{renamedAndMoved}, []Record{{Link: "net1", Namespace: 2, MAC: "a"}}, -1},
	} {
		if got := record.pick(c.taps, c.others); c.want < 0 && got != nil || c.want >= 0 && got != &c.taps[c.want] {
			t.Errorf("%s: picked %+v", what, got)
		}
	}
}
