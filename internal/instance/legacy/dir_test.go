package control

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rdmatap/rdmatap/bridge"
)

func TestNamesStayInTheDirectory(t *testing.T) {
	root := t.TempDir()
	dir := Dir(filepath.Join(root, "run"))
	for _, name := range []string{"../x", "/x", "..", ".", "", "a\x00"} {
		if _, err := dir.Claim(name); err == nil {
			t.Errorf("claimed %q", name)
		}
		if _, err := dir.Status(t.Context(), name); err == nil || errors.Is(err, ErrNotRunning) {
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
	if _, err := Dir(dir).Claim(name); err == nil || !strings.Contains(err.Error(), DirVariable) {
		t.Errorf("got %v", err)
	}
}

func TestOneClaimAtATime(t *testing.T) {
	dir := Dir(t.TempDir())
	var holders, wins atomic.Int32
	var rivals sync.WaitGroup
	for range 4 {
		rivals.Go(func() {
			for wins.Load() < 2000 && !t.Failed() {
				claim, err := dir.Claim(name)
				if errors.Is(err, ErrRunning) {
					continue
				} else if err != nil {
					t.Error(err)
					return
				}
				wins.Add(1)
				rival := holders.Add(1) != 1
				if _, err := os.Stat(claim.stem + lockSuffix); rival || err != nil {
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
	if names, err := Dir(dir).Names(); err != nil || !slices.Equal(names, []string{"a.b", "tap2", "tap10"}) {
		t.Errorf("got %v, %v", names, err)
	}
}

func TestRecordsAreReadTolerantly(t *testing.T) {
	dir := Dir(t.TempDir())
	claim, err := dir.Claim(name)
	must(t, err)
	want := RecordOf(bridge.Status{Parent: "mlx0", Link: "eth0", MAC: "02:00:00:00:00:09", Namespace: 12})
	must(t, claim.Remember(want))
	if got, ok := dir.Record(name); !ok || got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	for text, valid := range map[string]bool{
		`{"version":1,"link":"eth0","later":[1]}`: true,
		`{"version":2,"link":"eth0"}`:             false,
		`{"version":1,"link":"../eth0"}`:          false,
		`{"version":1,"li`:                        false,
	} {
		must(t, os.WriteFile(claim.stem+recordSuffix, []byte(text), 0o600))
		if _, ok := dir.Record(name); ok != valid {
			t.Errorf("%s: valid is %v", text, ok)
		}
	}
}

func TestWhichTAPIsTheRecordedOne(t *testing.T) {
	record := Record{Link: "eth0", Namespace: 1, MAC: "a"}
	same, renamedAndMoved := Whereabouts{"eth0", Place{ID: 1}, "a"}, Whereabouts{"net1", Place{ID: 2}, "a"}
	newMAC, namesake := Whereabouts{"eth0", Place{ID: 1}, "b"}, Whereabouts{"eth0", Place{ID: 2}, "b"}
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
