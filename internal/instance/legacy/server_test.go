package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rdmatap/rdmatap/bridge"
)

const (
	name     = "tap0"
	longWait = 20 * time.Second
)

// instance traces as many frames as it has, and then waits.
type instance struct {
	frames        int
	downs, traces atomic.Int32
}

func (*instance) Status() Status      { return Status{PID: 7} }
func (*instance) Stats() bridge.Stats { return bridge.Stats{OutOfBuffer: 9} }
func (i *instance) Down() error       { i.downs.Add(1); return nil }

func (i *instance) Trace(ctx context.Context, count int, each func(bridge.TraceRecord) error) error {
	i.traces.Add(1)
	defer i.traces.Add(-1)
	for n := range count {
		if n == i.frames {
			<-ctx.Done()
			return ctx.Err()
		}
		if err := each(bridge.TraceRecord{Length: n}); err != nil {
			return err
		}
	}
	return nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(time.Millisecond) {
		if time.Since(start) > longWait {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func serve(t testing.TB, dir Dir, patience time.Duration, i Instance) *Server {
	t.Helper()
	claim, err := dir.Claim(name)
	must(t, err)
	s := &Server{owner: uint32(os.Geteuid()), patience: patience}
	must(t, s.start(claim.stem+socketSuffix, i))
	t.Cleanup(func() {
		s.Close()
		must(t, claim.Release())
	})
	return s
}

func connect(t *testing.T, dir Dir, text string) *net.UnixConn {
	t.Helper()
	conn, err := dir.dial(name)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(longWait)))
	_, _ = io.WriteString(conn, text) // the server may have had enough already
	return conn
}

func firstReply(t *testing.T, conn net.Conn) (r reply) {
	t.Helper()
	must(t, json.NewDecoder(conn).Decode(&r))
	return r
}

func TestEveryRequestInADeepDirectory(t *testing.T) {
	dir, i := Dir(filepath.Join(t.TempDir(), strings.Repeat("deep/", 60))), &instance{frames: 5}
	serve(t, dir, longWait, i)
	if status, err := dir.Status(t.Context(), name); err != nil || status.PID != 7 {
		t.Errorf("status: %+v, %v", status, err)
	}
	if stats, err := dir.Stats(t.Context(), name); err != nil || stats.OutOfBuffer != 9 {
		t.Errorf("stats: %+v, %v", stats, err)
	}
	lengths := 0
	must(t, dir.Trace(t.Context(), name, 4, func(r bridge.TraceRecord) error { lengths += r.Length; return nil }))
	must(t, dir.Down(t.Context(), name))
	if lengths != 0+1+2+3 || i.downs.Load() != 1 {
		t.Errorf("traced lengths of %d, and went down %d times", lengths, i.downs.Load())
	}
	if _, err := dir.Status(t.Context(), "tap1"); !errors.Is(err, ErrNotRunning) {
		t.Errorf("another name: %v", err)
	}
}

func TestBadRequestsAreAnsweredAndDoNothing(t *testing.T) {
	dir, i := Dir(t.TempDir()), &instance{}
	serve(t, dir, longWait, i)
	for text, want := range map[string]string{
		`{"verb":"down"` + strings.Repeat(" ", maxRequest) + "}\n": "longer than 1024 bytes",
		"down\n":                  "malformed",
		`{"verb":"down"}x` + "\n": "malformed",
		`{"verb":"dawn"}` + "\n":  "show, stats, trace and down",
	} {
		if got := firstReply(t, connect(t, dir, text)); !strings.Contains(got.Error, want) {
			t.Errorf("%.20q: got %+v, want %q", text, got, want)
		}
	}
	if i.downs.Load() != 0 {
		t.Error("the instance went down")
	}
}

func TestSilentClientsAreSentAway(t *testing.T) {
	dir := Dir(t.TempDir())
	serve(t, dir, 300*time.Millisecond, &instance{})
	var silent []net.Conn
	for range maxClients + 8 {
		silent = append(silent, connect(t, dir, `{"verb":`))
	}
	for _, conn := range silent {
		_, err := io.ReadAll(conn)
		must(t, err)
	}
	eventually(t, "an answer", func() bool { _, err := dir.Status(t.Context(), name); return err == nil })
}

func TestClientsBeyondTheLimitWait(t *testing.T) {
	dir, i := Dir(t.TempDir()), &instance{}
	serve(t, dir, longWait, i)
	var first net.Conn
	for range maxClients {
		first = connect(t, dir, `{"verb":"trace","count":1}`+"\n")
	}
	eventually(t, "all traces", func() bool { return i.traces.Load() == maxClients })
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := dir.Status(ctx, name); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("one more client got %v", err)
	}
	first.Close()
	_, err := dir.Status(t.Context(), name)
	must(t, err)
}

func TestCloseWaitsForNoClient(t *testing.T) {
	dir, i := Dir(t.TempDir()), &instance{frames: bridge.MaxTrace}
	s := serve(t, dir, longWait, i)
	connect(t, dir, "")
	firstReply(t, connect(t, dir, `{"verb":"trace","count":65536}`+"\n"))
	start := time.Now()
	if s.Close(); time.Since(start) > longWait/2 {
		t.Errorf("Close took %v", time.Since(start))
	}
}

func FuzzServer(f *testing.F) {
	for _, seed := range []string{"", "\n", "null\n", `{"verb":"show"}`, `{"verb":"stats"}`, `{"verb":"down"}`, `{"verb":"trace","count":3}`, `{"verb":"trace","count":-1e99}`} {
		f.Add([]byte(seed + "\n"))
	}
	f.Add(bytes.Repeat([]byte("["), 2*maxRequest))
	dir, i := Dir(f.TempDir()), &instance{frames: 8}
	serve(f, dir, longWait, i)
	f.Fuzz(func(t *testing.T, text []byte) {
		downs := i.downs.Load()
		conn := connect(t, dir, string(text))
		_ = conn.CloseWrite()
		for decoder := json.NewDecoder(conn); ; {
			var r reply
			if must(t, decoder.Decode(&r)); r.Frame == nil {
				break
			}
		}
		if i.downs.Load() != downs && !bytes.Contains(text, []byte("down")) && !bytes.Contains(text, []byte(`\u`)) {
			t.Error("the instance went down unasked")
		}
		if status, err := dir.Status(t.Context(), name); err != nil || status.PID != 7 {
			t.Errorf("afterwards: %+v, %v", status, err)
		}
	})
}
